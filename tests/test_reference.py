import dataclasses
import math

import numpy as np
import pytest
import torch
from support import PI, points_in

import flowpinn as fp
from flowpinn.reference import SpectralSolution
from flowpinn.reference.etdrk4 import ETDRK4, phi


def breather(**options):
    return SpectralSolution(
        time=(0, 2),
        space=[(-PI, PI)],
        initial=lambda x: [2 / (2 - 2**0.5 * np.cos(x)) - 1],
        linear=lambda k: [-1j * k**2],
        nonlinear=lambda h: [1j * abs(h) ** 2 * h],
        complex_valued=True,
        **options,
    )


def breather_error(solver):
    problem = fp.catalog.schrodinger()
    points = points_in(problem, 256)
    exact = problem.reference_values(points)
    return abs(solver(*points.T)[0] - (exact["u"] + 1j * exact["v"]).numpy()).max()


def solver_of(problem):
    return problem.reference.solver


def distance(first, second):
    return np.linalg.norm(first - second) / np.linalg.norm(second)


def test_the_phi_functions_match_their_integrals():
    z = np.array([0, 1e-9, 0.999j, -1.001, 3 - 4j, -60])
    s, weights = np.polynomial.legendre.leggauss(60)
    s = (s + 1) / 2
    for order in (1, 2, 3):
        integrand = np.exp(np.outer(z, 1 - s)) * s ** (order - 1) / math.factorial(order - 1)
        np.testing.assert_allclose(phi(order, z), integrand @ weights / 2, rtol=1e-12)


def test_a_step_has_order_four():
    def error(steps):
        step, v = ETDRK4(np.array([3.0]), lambda v: -3 * v**2, 1 / steps), np.array([0.1])
        for _ in range(steps):
            v = step(v)
        return abs(v[0] - 1 / (1 + 9 * math.exp(-3)))

    assert math.log2(error(128) / error(256)) == pytest.approx(4, abs=0.1)


def test_the_solver_converges_at_order_four_to_the_breather_between_its_nodes():
    coarse, fine = (breather_error(breather(points=96, steps=steps)) for steps in (1000, 2000))
    assert math.log2(coarse / fine) == pytest.approx(4, abs=0.1)
    assert fine < 1e-9


@pytest.mark.parametrize("points", [8, 9])
def test_a_system_on_an_oblong_matches_its_closed_form(points):
    solver = SpectralSolution(
        time=(1, 2),
        space=[(-1, 1), (0, 2 * PI)],
        initial=lambda x, y: [np.sin(PI * x + 2 * y), 0],
        linear=lambda kx, ky: [-0.1 * kx**2 - 0.3j * ky] * 2,
        nonlinear=lambda u, v: [-v, u],
        points=points,
        steps=128,
    )
    t, x, y = np.random.default_rng(0).uniform((1, -3, -9), (2, 3, 9), (50, 3)).T
    wave = np.exp(-0.1 * PI**2 * (t - 1)) * np.sin(PI * x + 2 * (y - 0.3 * (t - 1)))
    np.testing.assert_allclose(
        solver(t, x, y), [wave * np.cos(t - 1), wave * np.sin(t - 1)], atol=1e-9
    )


SPECTRAL = [
    "kdv",
    "allen_cahn_case1",
    "allen_cahn_case2",
    "allen_cahn_2d",
    "cahn_hilliard",
    "kuramoto_sivashinsky",
    "gray_scott",
]


@pytest.mark.parametrize("name", SPECTRAL)
def test_each_reference_is_converged(name):
    problem = getattr(fp.catalog, name)()
    solver, points = solver_of(problem), points_in(problem, 512).T
    finer = dataclasses.replace(solver, points=solver.points * 5 // 4, steps=solver.steps * 3 // 2)
    for field, refined in zip(solver(*points), finer(*points), strict=True):
        assert distance(field, refined) < 2e-8


@pytest.mark.parametrize("name", SPECTRAL)
def test_each_reference_satisfies_its_problem_by_finite_differences(name):
    problem = getattr(fp.catalog, name)()
    equation, start = problem.constraints[:2]
    steps, sample = 3e-4 * problem.domain.half_widths, points_in(problem, 32)
    sample[:, 0] = sample[:, 0].clamp(0.05 * steps[0] / 3e-4, 1.95 * steps[0] / 3e-4)

    def derivative(points, index):
        if not any(index):
            return torch.stack([*problem.reference_values(points).values()], dim=1)
        lower, axis = fp.derivatives.derivative_set.step_down(index)
        shift = steps * torch.eye(len(index))[axis]
        ahead, behind = derivative(torch.cat([points + shift, points - shift]), lower).chunk(2)
        return (ahead - behind) / (2 * steps[axis])

    def linearised(constraint, points):
        stack = torch.stack(
            [derivative(points, index) for index in constraint.derivative_set.indices]
        )
        state = fp.problem.State(
            fp.geometry.Sample.inside(points), constraint.derivative_set, stack
        )
        return stack, constraint.linearise(state).values()

    stack, terms = linearised(equation, sample)
    for residual, partials in terms:
        assert residual.norm() < 2e-3 * (partials * stack).norm()
    sample[:, 0] = 1e-9
    assert all(residual.abs().max() < 1e-5 for residual, _ in linearised(start, sample)[1])


def test_the_check_values_of_allen_cahn():
    benchmark = solver_of(fp.catalog.allen_cahn())
    np.testing.assert_allclose(
        benchmark(1, [0, 0.25, 0.5])[0], [0.02958, 0.98847, -0.06408], atol=2e-5
    )
    t, x = np.random.default_rng(0).uniform((0, -1), (1, 1), (8000, 2)).T
    for make, gap in ((fp.catalog.allen_cahn_case1, 0.047), (fp.catalog.allen_cahn_case2, 0.064)):
        assert distance(solver_of(make(1e-4))(t, x), solver_of(make())(t, x)) == pytest.approx(
            gap, rel=0.1
        )


def test_the_check_values_of_the_other_equations():
    x = np.linspace(0, 32 * PI, 512, endpoint=False)
    flame = solver_of(fp.catalog.kuramoto_sivashinsky())(20, x)[0]
    assert flame.mean() == pytest.approx(-math.sin(1 / 16) / 2, abs=1e-12)
    assert x[abs(np.diff(flame)).argmax()] == pytest.approx(25, abs=3)

    x = np.linspace(-1, 1, 513)  # the check value is a difference quotient on 512 cells
    slopes = np.gradient(solver_of(fp.catalog.cahn_hilliard())([[0], [1]], x)[0], x, axis=1)
    assert slopes.max(axis=1) == pytest.approx([2 * PI, 67], abs=0.6)

    t, x = np.random.default_rng(0).uniform((0, -50), (20, 50), (4000, 2)).T
    ours, other = (solver_of(fp.catalog.gray_scott(kill=k))(t, x)[1] for k in (0.0562, 0.0662))
    assert distance(other, ours) == pytest.approx(0.17, abs=0.01)


def test_a_corner_in_the_start_costs_no_order():
    solver = SpectralSolution(
        time=(0, 1),
        space=[(-1, 1)],
        initial=lambda x: [x**2],
        linear=lambda k: [-0.01 * k**2],
        nonlinear=lambda u: [0],
        points=256,
        steps=32,
        halvings=6,
    )
    t, x, n = np.array([[0.02], [0.3]]), np.linspace(-1, 1, 41), np.arange(1, 400)[:, None, None]
    modes = 4 * (-1) ** n / (PI * n) ** 2 * np.exp(-0.01 * (PI * n) ** 2 * t) * np.cos(PI * n * x)
    np.testing.assert_allclose(solver(t, x)[0], 1 / 3 + modes.sum(axis=0), atol=1e-9)
    np.testing.assert_allclose(solver(0, x)[0], x**2, atol=1e-15)


def test_results_are_cached_by_content_and_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWPINN_CACHE", str(tmp_path))
    first = breather(points=16, steps=64)
    value = first(1, 0)
    (path,) = tmp_path.iterdir()
    with monkeypatch.context() as patch:
        patch.setattr("flowpinn.reference.spectral._march", lambda *_: pytest.fail("recomputed"))
        assert breather(points=16, steps=64)(1, 0) == value
    path.write_bytes(path.read_bytes()[:-100])
    assert breather(points=16, steps=64)(1, 0) == value
    assert dataclasses.replace(first, nonlinear=lambda h: [1j * abs(h) * h])(1, 0) != value
    monkeypatch.setenv("FLOWPINN_CACHE", str(path))  # a file, so nothing can be written under it
    assert breather(points=16, steps=64)(1, 0) == value


def test_equations_that_agree_at_first_do_not_share_a_cached_result():
    def growth(cap):
        options = {"initial": lambda x: [0.1], "linear": lambda k: [0], "points": 4, "steps": 64}
        nonlinear = lambda u: [5 * np.minimum(u, cap)]  # noqa: E731
        return SpectralSolution(time=(0, 1), space=[(0, 1)], nonlinear=nonlinear, **options)(1, 0)

    assert growth(4) < 10
    assert growth(100) == pytest.approx(0.1 * math.exp(5), rel=1e-5)


def test_misuse_is_explained():
    solver = breather(points=16, steps=16)
    with pytest.raises(ValueError, match="only for times"):
        solver(3, 0)
    with pytest.raises(ArithmeticError, match="more steps"):
        dataclasses.replace(solver, nonlinear=lambda h: [100 * h**3])(1, 0)
    for part in ({"linear": lambda k: [-(k**2)]}, {"nonlinear": lambda h: [h]}):
        with pytest.raises(ValueError, match="complex_valued=True"):
            dataclasses.replace(solver, complex_valued=False, **part)(1, 0)
    with pytest.raises(TypeError, match="one entry per field"):
        dataclasses.replace(solver, linear=lambda k: -(k**2))(1, 0)
    with pytest.raises(ValueError, match="over the limit"):
        breather(points=10**6, steps=10**4)
