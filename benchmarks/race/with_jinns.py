"""jinns: natural gradients with a line search."""

from functools import cache
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import jinns
import optax
from jax.experimental import io_callback
from jinns.validation import AbstractValidationModule

from race.equations import EQUATIONS
from race.setup import Setup

SETUPS = {
    "heat": Setup((14,) * 3, hard=True, points=1024, options={"gram_reg": 1e-14}),
    "convection": Setup((24, 24), pace=30, points=1024, weight=1000, options={"gram_reg": 1e-7}),
    "allen_cahn_case2": Setup((16,) * 4, "tanh", zoom=3, points=3072, options={"gram_reg": 1e-8}),
    "schrodinger": Setup((16,) * 3, points=1024, options={"gram_reg": 1e-8}),
    "kuramoto_sivashinsky": Setup(
        (16,) * 4, pace=2, zoom=5, hard=True, options={"gram_reg": 1e-10}
    ),
}


def _dynamics(equation):
    class Dynamics(jinns.loss.PDENonStatio):
        def equation(self, point, u, params):
            @cache
            def derivative(by_t, by_x):
                if not by_t and not by_x:
                    return lambda at: u(at, params)
                lower = derivative(by_t, by_x - 1) if by_x else derivative(by_t - 1, 0)
                return lambda at: jax.jvp(lower, (at,), (jnp.eye(2)[min(by_x, 1)],))[1]

            return jnp.stack(equation.residuals(lambda i, *orders: derivative(*orders)(point)[i]))

    return Dynamics()


def _looking(u, log):
    """jinns compiles its whole loop, and a validation module is its way in."""
    predict = jax.jit(jax.vmap(u, (0, None)))

    def look(params):
        log.look(lambda points: predict(points, params))

    class Looking(AbstractValidationModule):
        call_every: int = eqx.field(kw_only=True, default=1)

        def __call__(self, params):
            io_callback(look, None, params)
            return self, False, jnp.zeros(()), False

    return Looking()


def run(problem, log):
    jax.config.update("jax_enable_x64", True)
    equation, setup = EQUATIONS[problem], SETUPS[problem]
    for_weights, for_points = jax.random.split(jax.random.PRNGKey(0))
    bend = (getattr(jnp, setup.activation),)
    layers = [
        part for pair in pairwise(setup.sizes(equation)) for part in ((eqx.nn.Linear, *pair), bend)
    ]
    u, weights = jinns.nn.PINN_MLP.create(
        key=for_weights,
        eqx_list=tuple(layers[:-1]),
        eq_type="PDENonStatio",
        input_transform=lambda at, _: setup.features(equation, jnp, at),
        output_transform=lambda at, y, _: setup.fields(equation, jnp, at, jnp.atleast_1d(y)),
    )
    params = jinns.parameters.Params(nn_params=weights, eq_params={})
    data = jinns.data.CubicMeshPDENonStatio(
        key=for_points,
        n=64 * setup.points,
        domain_batch_size=setup.points,
        ni=8 * setup.points,
        initial_batch_size=setup.points // 8,
        dim=1,
        min_pts=equation.span[:1],
        max_pts=equation.span[1:],
        tmin=0,
        tmax=equation.end,
    )
    loss = jinns.loss.LossPDENonStatio(
        u=u,
        dynamic_loss=_dynamics(equation),
        initial_condition_fun=None
        if setup.hard
        else lambda x: jnp.stack(equation.start(jnp, x[0])),
        loss_weights=jinns.loss.LossWeightsPDENonStatio(
            dyn_loss=1.0, initial_condition=None if setup.hard else setup.weight
        ),
        params=params,
    )
    search = optax.scale_by_backtracking_linesearch(15, decrease_factor=0.5, increase_factor=4)
    jinns.solve(
        n_iter=100_000,
        init_params=params,
        data=data,
        loss=loss,
        optimizer=jinns.optimizers.vanilla_ngd(linesearch=search, **setup.options),
        validation=_looking(u, log),
        verbose=False,
    )
