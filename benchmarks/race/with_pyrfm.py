"""pyrfm: random features on a partition into cells, marched in time, by its dense QR."""

from functools import partial

import pyrfm
import torch

from race.collocation import Rung, System
from race.equations import EQUATIONS, TRIVIAL


def _about(middle, *distances):
    """Cuts at a place and at these distances on both sides of it."""
    return tuple(sorted({middle + sign * each for each in (0, *distances) for sign in (-1, 1)}))


def _marched(features, scale, cuts, windows, tolerance):
    """A heavy start keeps errors from building up over the windows."""
    return Rung(features, scale, (1, cuts), windows, weight=10, tolerance=tolerance)


def _plane(features, scale, cuts, **options):
    return Rung(features, scale, (cuts, cuts), **options)


# pyrfm does not adapt, so its cells are put where each solution is known to be steep. Sines gave
# smaller errors than its default tanh in all trials but one. The scales were searched against the
# true error. A ladder ends where it reaches 1e-9, or where a rung takes seconds.
LADDERS = {
    "heat": [Rung(count, 2.0, weight=10) for count in (34, 60, 100)],
    "convection": [Rung(count, 2.0, (1, 2), 16) for count in (36, 80, 120)],
    "allen_cahn_case2": [
        _marched(60, (1, 2), _about(0, 0.4, 0.5, 0.6, 0.9), 4, 3e-2),
        _marched(60, (1, 2), _about(0, 0.1, 0.42, 0.5, 0.58, 0.92), 5, 1e-2),
        _marched(90, (1, 3), _about(0, 0.08, 0.3, 0.44, 0.5, 0.56, 0.7, 0.9, 0.98), 6, 1e-3),
    ],
    "schrodinger": [
        _marched(40, (1.5, 2), _about(0, 1), 5, 3e-2),
        _marched(84, (1.5, 3), _about(0, 1), 8, 1e-3),
        _marched(150, (2, 5), _about(0, 1), 14, 1e-4),
    ],
    "kuramoto_sivashinsky": [
        _marched(76, (1, 3), (10, 17, 21, 24, 27, 31, 40, 70), 8, 1e-2),
        _marched(90, (1, 3), (8, 14, 18, 21, 23.5, 26, 28.5, 31, 35, 42, 55, 80), 10, 1e-3),
    ],
    "burgers_1d": [
        _marched(50, (1, 1.5), _about(0, 0.012, 0.06, 0.3), 7, 3e-2),
        _marched(80, (1.5, 2), _about(0, 0.007, 0.02, 0.06, 0.2, 0.5), 14, 1e-3),
        _marched(110, (1.5, 2.5), _about(0, 0.007, 0.02, 0.06, 0.2, 0.5), 20, 1e-4),
    ],
    "nist_analytic": [Rung(n, scale) for n, scale in ((200, 10.0), (400, 15.0), (700, 20.0))],
    "nist_peak": [
        _plane(120, 4.5, _about(0.5, 0.11)),
        _plane(115, 4.0, _about(0.5, 0.06, 0.14)),
    ],
    "nist_wave_front": [_plane(300, 10.0, 2), _plane(400, 12.0, 3), _plane(300, 9.0, 4)],
    "nist_oscillatory": [_plane(90, 3.0, (0.002, 0.01, 0.03, 0.08, 0.25))],
    "nist_corner": [_plane(count, count / 50, 2, weight=0.1) for count in (150, 200, 250, 700)],
    "nist_boundary_layer": [
        _plane(70, 2.1, (0.5, 0.97, 0.994), weight=10),
        _plane(120, 4.0, (0, 0.96, 0.988, 0.997), weight=10),
        _plane(190, 4.8, (0, 0.96, 0.988, 0.997), weight=10),
    ],
    "four_holes": [
        _plane(count, scale, cuts, points=3)
        for count, scale, cuts in ((240, 9, 2), (350, 11, 2), (750, 17, 2), (260, 8, 4))
    ],
    "ns_2d_c": [Rung(90, 3.0, ((0.15, 0.85), (0.5, 0.88)), tolerance=3e-2)],
    "boundary_layer": [Rung(count, count / 3.5, ((0.8, 0.95, 0.985),)) for count in (10, 16, 28)],
    "inverse_heat": [
        Rung(count, scale, weight=10, tolerance=tolerance)
        for count, scale, tolerance in ((45, 2.8, 1e-4), (80, 2.8, 1e-6), (150, 4.0, 1e-10))
    ],
}
_MOST_STEPS = 15  # Newton's method takes under half as many where it converges


def _model(equation, rung):
    """pyrfm draws weights from ±1 in units of a cell's radius, so that radius sets the scale."""
    cells = torch.from_numpy(rung.cells(equation))
    return pyrfm.RFMBase(
        dim=len(equation.box),
        n_hidden=rung.features,
        domain=[end for span in equation.box for end in span],
        n_subdomains=[len(cells)],
        rf=pyrfm.RFSin,
        pou=pyrfm.PsiA,
        centers=cells.mean(dim=2),
        radii=cells.diff()[..., 0] / 2 / torch.tensor(rung.scale),
    )


def _features(model, cell, points):
    """A cell's features at its own points alone, which is quicker than the model's tables."""
    features = model.submodels.flat_data[cell]

    def table(orders):
        axes = [axis for axis, order in enumerate(orders) for _ in range(order)]
        if len(axes) > 2:
            return features.higher_order_derivative(points, list(orders))
        by_order = (features.forward, features.first_derivative, features.second_derivative)
        return by_order[len(axes)](points, *axes)

    return table


def _step(model, residual):
    return model.solve(-residual).T.reshape(-1, 1)


def _factorised(model, jacobian):
    return model.compute(jacobian, verbose=False, rescaling_mode=None)


def _linear(model, system):
    """One factorisation serves every window."""
    _factorised(model, system.linearised(system.first_guess())[0])
    return lambda _: _step(model, system.residual(system.first_guess()))


def _newton(model, system, rung, weights):
    """Whole steps, since pyrfm's own loop adds a line search and a last, unused factorisation."""
    for _ in range(_MOST_STEPS):
        jacobian, residual = system.linearised(weights)
        step = _step(_factorised(model, jacobian), residual)
        weights = weights + step
        if system.field(step).norm() < rung.tolerance * system.field(weights).norm():
            break
    return weights


def _fit(system, rung, weights):
    """pyrfm's own loop, since its model's QR has no room for an unknown's column."""
    tolerances = dict.fromkeys(("ftol", "xtol", "gtol"), rung.tolerance)
    return pyrfm.nonlinear_least_square(
        system.residual,
        weights,
        lambda weights: system.linearised(weights)[0],
        method="newton",
        damp=1e-14,  # since the unknown's column is zero at first
        maxfev=100 * _MOST_STEPS,  # a step's line search takes up to a hundred
        **tolerances,
    )[0]


def solve(equation, rung):
    model = _model(equation, rung)
    system = System(equation, rung, partial(_features, model))
    if equation.guesses:
        return system.march(partial(_fit, system, rung))
    step = _linear(model, system) if equation.linear else partial(_newton, model, system, rung)
    return system.march(step)


def warm_up():
    solve(TRIVIAL, Rung(50, cuts=(2, 1)))


def run(problem, log):
    log.climb(partial(solve, EQUATIONS[problem]), LADDERS[problem])
