"""fastlsq: one global basis of random sines, by least squares or by its Newton solvers."""

import math
from functools import partial
from types import SimpleNamespace

import fastlsq
import numpy as np
import torch
from fastlsq.newton import newton_solve

from race.collocation import Rung, System
from race.equations import EQUATIONS, TRIVIAL
from race.shapes import grid, wall_points


def _sizes(counts, scale, **options):
    """Rungs whose bandwidth is `scale` at 1,000 features, and grows to keep their density."""
    return [Rung(count, scale * math.sqrt(count / 1000), **options) for count in counts]


def _periodic(waves, each, pace, windows, tolerance):
    """`each` features for every number of waves, on a grid that resolves their products."""
    options = {"points": 2.5, "tolerance": tolerance, "aspect": 5 * waves / each**1.3, "even": True}
    return Rung((waves + 1) * each, (pace, waves), windows=windows, **options)


# The scales were searched against the true error, as fastlsq's `auto_select_scale` does, and so
# were the weights and the points. That search is not timed. A ladder ends where it reaches 1e-9, or
# where a rung takes seconds.
LADDERS = {
    "heat": [Rung(count, (1.75, 4.2), weight=10) for count in (40, 70, 100, 150)],
    "convection": [Rung(count, (45, 1), aspect=0.05) for count in (140, 170, 230)],
    "allen_cahn_case2": [
        _periodic(47, 6, 2, 4, 3e-2),
        _periodic(63, 8, 2, 5, 1e-2),
        _periodic(111, 8, 2, 6, 1e-3),
    ],
    "schrodinger": [
        _periodic(13, 12, 3, 8, 1e-2),
        _periodic(19, 12, 3, 8, 1e-3),
        _periodic(25, 12, 3, 14, 1e-4),
    ],
    "kuramoto_sivashinsky": [_periodic(79, 8, 0.3, 10, 1e-2)],
    "burgers_1d": [Rung(800, (3, 150), windows=5, tolerance=3e-2, aspect=50, even=True)],
    "nist_analytic": _sizes((240, 450, 800), 23),
    "nist_peak": _sizes((1200, 3200), 46, even=True),
    "nist_wave_front": _sizes((700, 1000, 1400, 3200), 42),
    "nist_oscillatory": _sizes((1000, 3000), 35),
    "nist_corner": _sizes((400, 2400), 23, points=3, weight=1e-3),
    "nist_boundary_layer": _sizes((600, 2400), 26),
    "four_holes": _sizes((550, 800, 2400), 31, points=4.5, weight=0.1),
    "ns_2d_c": _sizes((600, 1200), 26, weight=100),
    "boundary_layer": [Rung(n, 1.1 * n, points=3) for n in (160, 260, 320, 600)],
    "inverse_heat": [
        Rung(count, (scale, 1.5 * scale), weight=0.1, tolerance=1e-7)
        for count, scale in ((60, 2.5), (100, 4), (150, 5.5))
    ],
}
# The default ridges, 1e-10 for Newton's method and 1e-12 for flows, cost digits. These cost none,
# and still let the solver take QR or Cholesky, which are quicker than its SVD.
_RIDGE, _FLOW_RIDGE = 1e-26, 1e-15
_MOST_STEPS = 15  # Newton's method takes under half as many where it converges


def _basis(equation, rung):
    """Gaussian frequencies, whose deviation along each axis is the rung's scale.

    Along a periodic axis they are whole waves instead, equally many of each number up to the scale.
    """
    scales = np.broadcast_to(rung.scale, len(equation.box)).tolist()
    basis = fastlsq.SinusoidalBasis.random_anisotropic(len(scales), rung.features, scales)
    if equation.walls:
        return basis
    waves = torch.arange(rung.features) % (round(scales[1]) + 1)
    frequencies = torch.stack([basis.W[0], 2 * math.pi / np.ptp(equation.box[1]) * waves])
    return fastlsq.SinusoidalBasis(frequencies, basis.b)


def _once(system, weights):
    jacobian, residual = system.linearised(weights)
    return weights - fastlsq.solve_lstsq(jacobian, residual, mu=_RIDGE, method="qr")


def _newton(system, rung, weights):
    """fastlsq's solver sees all fields and unknowns as the weights of one scalar problem."""

    class Values:
        def __matmul__(self, weights):
            return system.field(weights)

    def linearised(solver, *_):
        jacobian, residual = system.linearised(solver.beta)
        return jacobian, -residual

    basis = SimpleNamespace(evaluate=lambda _: Values())
    solver = SimpleNamespace(n_features=system.size, beta=weights, basis=basis)
    problem = SimpleNamespace(build_newton_step=linearised)
    options = {"max_iter": _MOST_STEPS, "tol_du": rung.tolerance, "mu": _RIDGE, "verbose": False}
    newton_solve(solver, problem, None, None, None, **options)
    return solver.beta


def _flow(equation, rung):
    """fastlsq's own solver for flows, whose features are free of divergence.

    As in its documentation, the pressure has half as many features as the velocity.
    """
    velocity = fastlsq.DivergenceFreeBasis.random(2, rung.features, sigma=rung.scale)
    pressure = fastlsq.SinusoidalBasis.random(2, rung.features // 2, sigma=np.mean(rung.scale))
    flow = fastlsq.IncompressibleFlow(velocity, pressure, nu=equation.viscosity)
    nodes = [places for places, _ in rung.rules(equation)]
    inner, walls = map(torch.from_numpy, (grid(nodes), wall_points(equation, nodes)))
    conditions = [
        fastlsq.Dirichlet(walls, torch.stack(equation.walls(torch, *walls.T), 1), rung.weight),
        fastlsq.PressurePoint(inner.mean(dim=0, keepdim=True)),
    ]
    result = fastlsq.solve_navier_stokes(
        flow, inner, conditions, tol=rung.tolerance, mu=_FLOW_RIDGE
    )

    def predict(points):
        speeds, _, pressures = flow.evaluate(torch.from_numpy(points), result.theta)
        return torch.column_stack([speeds, pressures])

    return predict


def solve(equation, rung):
    torch.manual_seed(0)
    if equation.viscosity:
        return _flow(equation, rung)
    basis = _basis(equation, rung)

    def features(_, points):
        return partial(basis.derivative, points, cache=basis.cache(points))

    system = System(equation, rung, features, periodic=True)
    step = partial(_once, system) if equation.linear else partial(_newton, system, rung)
    return system.march(step)


def warm_up():
    solve(TRIVIAL, Rung(100))


def run(problem, log):
    log.climb(partial(solve, EQUATIONS[problem]), LADDERS[problem])
