"""jinns: natural gradients with a line search."""

from functools import cache, partial
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import jinns
import numpy as np
import optax
from jax.experimental import io_callback
from jinns.validation import AbstractValidationModule

from race.equations import EQUATIONS, lowered
from race.jax_warm_up import warm_up as warm_up
from race.log import with_unknowns
from race.setup import Setup
from race.shapes import contains

_DAMPING = "gram_reg"
# The first five come from up to ten short trials each, and the rest from one to four.
SETUPS = {
    "heat": Setup((14,) * 3, hard=True, points=1024, options={_DAMPING: 1e-14}),
    "convection": Setup((24, 24), pace=30, points=1024, weight=1000, options={_DAMPING: 1e-7}),
    "allen_cahn_case2": Setup((16,) * 4, "tanh", zoom=3, points=3072, options={_DAMPING: 1e-8}),
    "schrodinger": Setup((16,) * 3, points=1024, options={_DAMPING: 1e-8}),
    "kuramoto_sivashinsky": Setup((16,) * 4, pace=2, zoom=5, hard=True, options={_DAMPING: 1e-10}),
    "burgers_1d": Setup((16,) * 4, "tanh", zoom=3, hard=True, options={_DAMPING: 1e-4}),
    "nist_analytic": Setup((16,) * 3, zoom=3, hard=True, points=1024, options={_DAMPING: 1e-9}),
    "nist_peak": Setup((16,) * 3, "tanh", zoom=5, hard=True, points=3072, options={_DAMPING: 1e-4}),
    "nist_wave_front": Setup((16,) * 3, "tanh", zoom=2, hard=True, options={_DAMPING: 1e-5}),
    "nist_oscillatory": Setup((16,) * 4, "tanh", zoom=3, weight=1e6, options={_DAMPING: 1e3}),
    "nist_corner": Setup((16,) * 3, "tanh", weight=1000, options={_DAMPING: 1e-5}),
    "nist_boundary_layer": Setup((16,) * 3, "tanh", weight=1, options={_DAMPING: 1e-5}),
    "four_holes": Setup((16,) * 3, zoom=2, points=1024, weight=1000, options={_DAMPING: 1e-3}),
    "ns_2d_c": Setup((16,) * 3, "tanh", zoom=2, hard=True, points=1024, options={_DAMPING: 1e-4}),
    "boundary_layer": Setup((16, 16), "tanh", hard=True, options={_DAMPING: 1e-4}),
    "inverse_heat": Setup((14,) * 3, hard=True, points=1024, weight=100, options={_DAMPING: 1e-6}),
}
jax.config.update("jax_enable_x64", True)


def _unknowns(equation, u, params):
    """Each is a further output of the network at one fixed point.

    jinns's natural gradient leaves its `eq_params` to plain gradient steps, which are far slower.
    """
    if not equation.guesses:
        return []
    return jnp.array(equation.guesses) + u(jnp.zeros(len(equation.box)), params)[equation.fields :]


def _dynamics(stated):
    class Dynamics(jinns.loss.PDENonStatio if stated.start else jinns.loss.PDEStatio):
        def equation(self, point, u, params):
            @cache
            def derivative(*orders):
                if not any(orders):
                    return lambda at: u(at, params)
                axis, lower = lowered(orders)
                along = jnp.eye(len(orders))[axis]
                return lambda at: jax.jvp(derivative(*lower), (at,), (along,))[1]

            residuals = stated.residuals(
                lambda field, *orders: derivative(*orders)(point)[field],
                lambda function: function(jnp, *point),
                *_unknowns(stated, u, params),
            )
            return jnp.stack(residuals)

    return Dynamics()


def _looking(equation, u, log):
    """jinns compiles its whole loop, and a validation module is its way in."""
    outputs = jax.jit(jax.vmap(u, (0, None)))

    def predict(params, points):
        fields = outputs(points, params)[:, : equation.fields]
        return with_unknowns(fields, _unknowns(equation, u, params))

    class Looking(AbstractValidationModule):
        call_every: int = eqx.field(kw_only=True, default=1)

        def __call__(self, params):
            io_callback(lambda params: log.look(partial(predict, params)), None, params)
            return self, False, jnp.zeros(()), False

    return Looking()


def _network(equation, setup, key):
    *sizes, fields = setup.sizes(equation)
    pairs = pairwise([*sizes, fields + len(equation.guesses)])
    bend = (getattr(jnp, setup.activation),)
    layers = [part for pair in pairs for part in ((eqx.nn.Linear, *pair), bend)]

    def transform(at, outputs, _):
        own, unknowns = jnp.split(jnp.atleast_1d(outputs), [fields])
        return jnp.concatenate([setup.fields(equation, jnp, at, own), unknowns])

    return jinns.nn.PINN_MLP.create(
        key=key,
        eqx_list=tuple(layers[:-1]),
        eq_type="PDENonStatio" if equation.start else "PDEStatio",
        input_transform=lambda at, _: setup.features(equation, jnp, at),
        output_transform=transform,
    )


def _points(equation, setup, key):
    """Batches from a pool of 64 times their size. jinns has boxes only, so we sift its pool."""
    lows, highs = zip(*equation.box, strict=True)
    pool = {"key": key, "n": 64 * setup.points}
    if equation.start:
        return jinns.data.CubicMeshPDENonStatio(
            **pool,
            domain_batch_size=setup.points,
            ni=8 * setup.points,
            initial_batch_size=setup.points // 8,
            dim=1,
            min_pts=lows[1:],
            max_pts=highs[1:],
            tmin=lows[0],
            tmax=highs[0],
        )
    data = jinns.data.CubicMeshPDEStatio(
        **pool, omega_batch_size=setup.points, dim=len(lows), min_pts=lows, max_pts=highs
    )
    drawn = np.asarray(data.omega)
    sifted = np.resize(drawn[contains(equation, drawn)], drawn.shape)
    return eqx.tree_at(lambda data: data.omega, data, jnp.asarray(sifted))


def _loss(equation, setup, u, params):
    shared = {"u": u, "dynamic_loss": _dynamics(equation), "params": params}
    weights = {"dyn_loss": 1.0}
    if setup.data(equation):
        shared["obs_slice"], weights["observations"] = jnp.s_[:1], setup.weight
    if not equation.start:
        weights = jinns.loss.LossWeightsPDEStatio(**weights)
        return jinns.loss.LossPDEStatio(loss_weights=weights, **shared)
    if not setup.hard:
        shared["initial_condition_fun"] = lambda x: jnp.stack(equation.start(jnp, x[0]))
        weights["initial_condition"] = setup.weight
    weights = jinns.loss.LossWeightsPDENonStatio(**weights)
    return jinns.loss.LossPDENonStatio(loss_weights=weights, **shared)


def run(problem, log):
    equation, setup = EQUATIONS[problem], SETUPS[problem]
    for_weights, for_points = jax.random.split(jax.random.PRNGKey(0))
    u, weights = _network(equation, setup, for_weights)
    params = jinns.parameters.Params(nn_params=weights, eq_params={})
    observations = None
    if known := setup.data(equation):
        points, values = map(jnp.asarray, known)
        observations = jinns.data.DataGeneratorObservations(
            key=for_points, observed_pinn_in=points, observed_values=values
        )
    search = optax.scale_by_backtracking_linesearch(15, decrease_factor=0.5, increase_factor=4)
    jinns.solve(
        n_iter=100_000,
        init_params=params,
        data=_points(equation, setup, for_points),
        obs_data=observations,
        loss=_loss(equation, setup, u, params),
        optimizer=jinns.optimizers.vanilla_ngd(linesearch=search, **setup.options),
        validation=_looking(equation, u, log),
        verbose=False,
    )
