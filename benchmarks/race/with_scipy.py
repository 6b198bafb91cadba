"""SciPy: `solve_ivp` on a spectral method of lines, and `solve_bvp` on a line."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.integrate import solve_bvp, solve_ivp
from scipy.optimize import least_squares

from race.equations import EQUATIONS
from race.lines import Chebyshev, Fourier
from race.log import with_unknowns


@dataclass(frozen=True)
class Rung:
    """A discretisation of space with so many `points`, and the integrator's settings."""

    space: Callable
    points: int
    tolerance: float
    method: str = "LSODA"


def _ladder(space, points, tolerances=(1e-4, 1e-7, 1e-10), method="LSODA"):
    """A rung for each level, and after each a safer one, in case it falls just short."""
    return [
        Rung(space, round(count * more), tolerance / tighter, method)
        for count, tolerance in zip(points, tolerances, strict=True)
        for more, tighter in ((1, 1), (1.2, 5))
    ]


# Of LSODA, BDF and DOP853, and of the two kinds of points, these were the quickest in trials.
LADDERS = {
    "heat": _ladder(Chebyshev, (5, 8, 11)),
    "convection": _ladder(Fourier, (4, 4, 4), method="DOP853"),
    "allen_cahn_case2": _ladder(Chebyshev, (128, 256, 400), (1e-4, 1e-7, 1e-11)),
    "schrodinger": _ladder(Fourier, (24, 40, 60), method="DOP853"),
    "kuramoto_sivashinsky": _ladder(Fourier, (100, 160, 256), (1e-5, 1e-8, 1e-11)),
    # The shock is about 0.01 wide.
    "burgers_1d": _ladder(partial(Chebyshev, width=0.01), (56, 80, 128), (1e-4, 1e-7, 1e-11)),
    "boundary_layer": [10.0**-digits for digits in range(1, 8)],
    "inverse_heat": _ladder(Chebyshev, (5, 8, 11)),
}
_COMPLEX_STEP = 1e-30  # small enough that a derivative by complex step is exact


def _integrated(equation, rung, space, *unknowns):
    """The fields as a function of points. Each residual is its field's rate less the rest."""
    indices = [index for index in equation.derivatives if not index[1]]

    def derivatives(state):
        fields = state.reshape(equation.fields, -1)
        return {(f, 0, order): space.derivative(fields[f], order) for f, _, order in indices}

    def rates(known):
        return -np.concatenate(equation.residuals(lambda *i: known.get(i, 0), None, *unknowns))

    def jacobian(_, state):
        known = derivatives(state)
        blocks = np.zeros((equation.fields, equation.fields, *space.matrix(0).shape))
        for index in indices:
            slopes = rates(known | {index: known[index] + 1j * _COMPLEX_STEP}).imag / _COMPLEX_STEP
            blocks[:, index[0]] += slopes.reshape(equation.fields, -1, 1) * space.matrix(index[2])
        return blocks.swapaxes(1, 2).reshape(len(state), -1)

    options = {"method": rung.method, "rtol": rung.tolerance, "atol": rung.tolerance}
    if rung.method != "DOP853":
        options["jac"] = jacobian
    start = np.concatenate(equation.start(np, space.nodes))
    path = solve_ivp(
        lambda _, state: rates(derivatives(state)),
        equation.box[0],
        start,
        dense_output=True,
        **options,
    ).sol

    def fields(points):
        states = path(points[:, 0]).reshape(equation.fields, -1, len(points))
        return np.einsum("pn,fnp->pf", space.interpolation(points[:, 1]), states)

    return fields


def _evolved(equation, rung):
    """Unknowns are fitted by `least_squares`, which integrates anew for each trial."""
    integrated = partial(_integrated, equation, rung, rung.space(equation, rung.points))
    if not equation.guesses:
        return integrated()
    places, values = equation.sensors()
    unknowns = least_squares(
        lambda logs: integrated(*np.exp(logs))(places)[:, 0] - values,
        np.log(equation.guesses),
        # A difference quotient needs a step well over the integrator's noise.
        diff_step=rung.tolerance**0.5,
        xtol=rung.tolerance**0.5,
        gtol=None,
    ).x
    fields = integrated(*np.exp(unknowns))
    return lambda points: with_unknowns(fields(points), np.exp(unknowns))


def _boundary_value(equation, tolerance):
    """The equation is linear in u_xx, so two trials of that give it from u and u_x."""

    def slopes(x, state):
        def residual(curvature):
            known = (*state, curvature)
            return equation.residuals(lambda _, order: known[order], lambda f: f(np, x))[0]

        return np.stack([state[1], residual(0) / (residual(0) - residual(1))])

    (walls,) = equation.walls(np, np.array(equation.box[0]))
    nodes = np.linspace(*equation.box[0], 32)
    result = solve_bvp(
        slopes,
        lambda left, right: np.array([left[0], right[0]]) - walls,
        nodes,
        np.zeros((2, len(nodes))),
        tol=tolerance,
        max_nodes=10**5,
    )
    return lambda points: result.sol(points[:, 0])[:1].T


def solve(equation, rung):
    return (_evolved if equation.start else _boundary_value)(equation, rung)


def warm_up():
    """Two loose solves over a short span load the integrators and LAPACK."""
    solve(replace(EQUATIONS["heat"], box=((0, 0.01), (0, 1))), Rung(Chebyshev, 4, 0.1))
    solve(replace(EQUATIONS["boundary_layer"], box=((0, 0.01),)), 0.1)


def run(problem, log):
    log.climb(partial(solve, EQUATIONS[problem]), LADDERS[problem])
