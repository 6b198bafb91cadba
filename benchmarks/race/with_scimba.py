"""scimba on JAX, with its energy natural gradient."""

from functools import partial

import jax
import jax.numpy as jnp
from scimba_jax.domains.meshless_domains.domains_1d import Segment1D
from scimba_jax.nonlinear_approximation.approximation_spaces.approximation_spaces import (
    ApproximationSpace,
)
from scimba_jax.nonlinear_approximation.integration.monte_carlo import (
    DomainSampler,
    TensorizedSampler,
)
from scimba_jax.nonlinear_approximation.integration.monte_carlo_time import UniformTimeSampler
from scimba_jax.nonlinear_approximation.model_class.funcparam_vectorial import ParamVecFunction
from scimba_jax.nonlinear_approximation.networks.mlp import MLP
from scimba_jax.nonlinear_approximation.numerical_solvers.projectors import Projector
from scimba_jax.physical_models.abstract_physical_model import AbstractPhysicalModel
from scimba_jax.physical_models.abstract_residuals import InteriorResidual
from scimba_jax.physical_models.initial_residuals import ProjectionResidual

from race.equations import EQUATIONS
from race.setup import Setup

_DAMPING = "matrix_regularization"
SETUPS = {
    "heat": Setup((14,) * 3, hard=True, points=1024, options={_DAMPING: 1e-14}),
    "convection": Setup((24, 24), pace=30, points=1024, weight=1000, options={_DAMPING: 1e-7}),
    "allen_cahn_case2": Setup((16,) * 4, "tanh", zoom=3, options={_DAMPING: 1e-8}),
    "schrodinger": Setup((16,) * 3, points=1024, options={_DAMPING: 1e-8}),
    "kuramoto_sivashinsky": Setup((16,) * 4, zoom=3, hard=True, options={_DAMPING: 1e-9}),
}


def _model(equation, setup, segment):
    class Dynamics(InteriorResidual):
        def construct_residual(self, u):
            def d(field, by_t, by_x):
                part = u.component(field) if equation.fields > 1 else u
                for _ in range(by_x):
                    part = part.partial_derivative("x", 0)
                return part.d_t() if by_t else part

            residuals = equation.residuals(d)
            return ParamVecFunction.cat(residuals) if equation.fields > 1 else residuals[0]

    times, shared = (0.0, equation.end), {"size": equation.fields, "model_type": "t_x"}
    model = AbstractPhysicalModel(segment, times)
    model.physical_residuals[segment.get_label()] = Dynamics(segment, time_domain=times, **shared)
    if not setup.hard:
        model.add_initial_condition(
            ProjectionResidual, f_rhs=lambda x: jnp.stack(equation.start(jnp, x[0])), **shared
        )
    return model


def _predict(projector, space, points):
    return projector.evaluator.evaluate_variables(space, points[:, :1], points[:, 1:])


def run(problem, log):
    equation, setup = EQUATIONS[problem], SETUPS[problem]
    for_weights, key = jax.random.split(jax.random.PRNGKey(0))
    inputs, *hidden, outputs = setup.sizes(equation)
    activation = {"sin": "sine"}.get(setup.activation, setup.activation)
    network = MLP(inputs, outputs, hidden, activation, key=for_weights)
    space = ApproximationSpace(
        {"x": 1},
        [(network, "vec" if outputs > 1 else "scalar", outputs)],
        model_type="t_x",
        pre_processing=lambda t, x: (setup.features(equation, jnp, jnp.r_[t, x]),),
        post_processing=lambda y, t, x: setup.fields(equation, jnp, jnp.r_[t, x], y),
    )
    segment = Segment1D(equation.span, is_main_domain=True)
    model = _model(equation, setup, segment)
    samplers = [UniformTimeSampler((0.0, equation.end)), DomainSampler(segment)]
    sampler = TensorizedSampler(samplers, model_type="t_x", bc=False, ic=not setup.hard)
    weights = {
        label: [1.0 if label == segment.get_label() else setup.weight] * outputs
        for label in model.physical_residuals
    }
    projector = Projector(model, space, sampler, weights=weights, **setup.options)
    step = projector.build_one_step_optim(setup.points, n_ic_colloc=setup.points // 8)
    optimizer = projector.optimizer
    while True:
        _, space, key, optimizer = jax.block_until_ready(step(space, key, optimizer))
        log.look(partial(_predict, projector, space))
