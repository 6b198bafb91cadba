"""scimba on JAX, with its energy natural gradient."""

from functools import partial

import jax
import jax.numpy as jnp
from scimba_jax.domains.meshless_domains.domains_1d import Segment1D
from scimba_jax.domains.meshless_domains.domains_2d import Disk2D, Square2D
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
from scimba_jax.nonlinear_approximation.networks.scalar_param import ScalarParam
from scimba_jax.nonlinear_approximation.numerical_solvers.projectors import Projector
from scimba_jax.physical_models.abstract_physical_model import AbstractPhysicalModel
from scimba_jax.physical_models.abstract_residuals import InteriorResidual
from scimba_jax.physical_models.data_residuals import CollocDataResidual
from scimba_jax.physical_models.initial_residuals import ProjectionResidual

from race.equations import EQUATIONS
from race.jax_warm_up import warm_up as warm_up
from race.setup import Setup

_DAMPING = "matrix_regularization"
# The first five come from up to ten short trials each, and the rest from one to four.
SETUPS = {
    "heat": Setup((14,) * 3, hard=True, points=1024, options={_DAMPING: 1e-14}),
    "convection": Setup((24, 24), pace=30, points=1024, weight=1000, options={_DAMPING: 1e-7}),
    "allen_cahn_case2": Setup((16,) * 4, "tanh", zoom=3, options={_DAMPING: 1e-8}),
    "schrodinger": Setup((16,) * 3, points=1024, options={_DAMPING: 1e-8}),
    "kuramoto_sivashinsky": Setup((16,) * 4, zoom=3, hard=True, options={_DAMPING: 1e-9}),
    "burgers_1d": Setup((16,) * 4, "tanh", zoom=3, hard=True, options={_DAMPING: 1e-4}),
    "nist_analytic": Setup((16,) * 3, zoom=3, hard=True, points=1024, options={_DAMPING: 1e-5}),
    "nist_peak": Setup((16,) * 3, "tanh", zoom=5, hard=True, points=3072, options={_DAMPING: 1e-4}),
    "nist_wave_front": Setup((16,) * 3, "tanh", zoom=2, hard=True, options={_DAMPING: 1e-5}),
    "nist_oscillatory": Setup((16,) * 4, "tanh", zoom=3, weight=1e6, options={_DAMPING: 1e3}),
    "nist_corner": Setup((16,) * 3, "tanh", weight=1000, options={_DAMPING: 1e-3}),
    "nist_boundary_layer": Setup((16,) * 3, "tanh", weight=1, options={_DAMPING: 1e-5}),
    "four_holes": Setup((16,) * 3, zoom=2, points=1024, weight=1000, options={_DAMPING: 1e-3}),
    "ns_2d_c": Setup((16,) * 3, "tanh", zoom=2, hard=True, points=1024, options={_DAMPING: 1e-4}),
    "boundary_layer": Setup((16, 16), "tanh", hard=True, options={_DAMPING: 1e-4}),
    "inverse_heat": Setup((14,) * 3, hard=True, points=1024, weight=100, options={_DAMPING: 1e-6}),
}


def _kind(equation):
    return "t_x" if equation.start else "x"


def _arguments(equation, points):
    """scimba takes time apart from space."""
    return (points[:, :1], points[:, 1:]) if equation.start else (points,)


def _domain(equation):
    if equation.start or len(equation.box) == 1:
        return Segment1D(equation.box[-1], is_main_domain=True)
    domain = Square2D(list(equation.box), is_main_domain=True)
    if equation.notch:
        (left, right), (low, high) = equation.box
        domain.add_hole(Square2D([((left + right) / 2, right), (low, (low + high) / 2)]))
    for at, (centre, radius) in enumerate(equation.holes):
        domain.add_hole(Disk2D(centre, radius, label_str="hole", label_idx=at))
    return domain


def _model(equation, setup, domain):
    class Dynamics(InteriorResidual):
        def construct_residual(self, u, *unknowns):
            def d(field, *orders):
                part = u.component(field) if equation.fields > 1 else u
                by_t, *in_space = orders if equation.start else (0, *orders)
                for axis, order in enumerate(in_space):
                    for _ in range(order):
                        part = part.partial_derivative("x", axis)
                return part.d_t() if by_t else part

            def given(function):
                return lambda x: function(jnp, *x)

            residuals = equation.residuals(d, given, *unknowns)
            return ParamVecFunction.cat(residuals) if equation.fields > 1 else residuals[0]

    times = equation.box[0] if equation.start else None
    shared = {"size": equation.fields, "model_type": _kind(equation)}
    model = AbstractPhysicalModel(domain, times)
    model.physical_residuals[domain.get_label()] = Dynamics(domain, time_domain=times, **shared)
    if equation.start and not setup.hard:
        model.add_initial_condition(
            ProjectionResidual, f_rhs=lambda x: jnp.stack(equation.start(jnp, x[0])), **shared
        )
    if known := setup.data(equation):
        data = (*_arguments(equation, known[0]), jnp.asarray(known[1]))
        model.add_data_residual("data", CollocDataResidual(data=data, **shared))
    return model


def _space(equation, setup, key):
    """The network, and after it a model of one number for each unknown."""
    inputs, *hidden, outputs = setup.sizes(equation)
    activation = {"sin": "sine"}.get(setup.activation, setup.activation)
    network = MLP(inputs, outputs, hidden, activation, key=key)
    unknowns = [(ScalarParam(guess), "scalar", 1) for guess in equation.guesses]

    def before(*at):
        return (setup.features(equation, jnp, jnp.concatenate(at)),)

    def after(outputs, *at):
        return setup.fields(equation, jnp, jnp.concatenate(at), outputs)

    return ApproximationSpace(
        {"x": len(equation.box) - bool(equation.start)},
        [(network, "vec" if outputs > 1 else "scalar", outputs), *unknowns],
        model_type=_kind(equation),
        pre_processing=before,
        post_processing=[after, *[lambda value, *_: value] * len(unknowns)],
    )


def _predict(equation, projector, space, points):
    return projector.evaluator.evaluate_variables(space, *_arguments(equation, points))


def run(problem, log):
    equation, setup = EQUATIONS[problem], SETUPS[problem]
    for_weights, key = jax.random.split(jax.random.PRNGKey(0))
    space, domain = _space(equation, setup, for_weights), _domain(equation)
    model = _model(equation, setup, domain)
    in_time = [UniformTimeSampler(equation.box[0])] if equation.start else []
    sampler = TensorizedSampler(
        [*in_time, DomainSampler(domain)],
        model_type=_kind(equation),
        bc=False,
        ic=not setup.hard,
        data_samplers=model.data_residuals,
    )
    weights = {
        label: [1.0 if label == domain.get_label() else setup.weight] * equation.fields
        for label in model.physical_residuals | model.data_residuals
    }
    projector = Projector(model, space, sampler, weights=weights, **setup.options)
    data = sum(len(each.data_vals[0]) for each in model.data_residuals.values())
    step = projector.build_one_step_optim(
        setup.points, n_ic_colloc=setup.points // 8, n_dl_colloc=data
    )
    optimizer = projector.optimizer
    while True:
        _, space, key, optimizer = jax.block_until_ready(step(space, key, optimizer))
        log.look(partial(_predict, equation, projector, space))
