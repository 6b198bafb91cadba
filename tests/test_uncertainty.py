"""Bands, covariances and samples, against linear regression and shooting."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from scipy.optimize import least_squares
from support import PI, readings, stated
from torch import exp, sin

import flowpinn as fp
from flowpinn.solution.archive import SOLUTION, read_archive, write_archive
from own import fits

T = np.linspace(0, 2, 9)


def falling(rows=30, noise=0.05, is_stated=True):
    """u'' = g with no start, so that the fit is a quadratic regression. Also that regression."""
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 2, rows)
    u = rng.normal(1 + 2 * t - 1.5 * t**2, noise)
    problem = stated(
        fp.Box(t=(0, 2)),
        ["u"],
        [
            fp.Equation(lambda g, u_tt: u_tt - g),
            fp.Data({"t": t, "u": u}, noise=noise if is_stated else None),
        ],
        unknowns={"g": fp.Unknown(1.0)},
        derived={"area": fp.Integral("u"), "speed": lambda u_t: u_t},
    )
    coefficients, unscaled = np.polyfit(t, u, 2, cov="unscaled")
    return (
        problem,
        coefficients,
        noise**2 * unscaled if is_stated else np.polyfit(t, u, 2, cov=True)[1],
    )


def deviations(rows, covariance):
    return np.sqrt(np.einsum("ni,ij,nj->n", rows := np.atleast_2d(rows), covariance, rows))


def small_flow(problem, make=fp.ResPINN):
    return fp.solve(problem, make(problem, width=8), fp.GaussNewton(40, points=96))


@pytest.fixture(scope="module", params=["patches", "flow", "stand-in"])
def fitted(request):
    problem, _, covariance = falling()
    if request.param == "patches":
        return fp.solve(problem), covariance, 1e-3
    solution = small_flow(problem, fp.ResPINN if request.param == "flow" else fp.OPINN)
    return solution, covariance, 0.03


def test_fields_slopes_and_integrals_have_the_deviations_of_a_regression(fitted):
    solution, covariance, within = fitted
    found = solution.std(t=T)
    assert found["u"] == pytest.approx(deviations(np.vander(T, 3), covariance), rel=within)
    slopes = np.c_[2 * T, 1 + 0 * T, 0 * T]
    assert found["speed"] == pytest.approx(deviations(slopes, covariance), rel=within)
    area = deviations([8 / 3, 2, 2], covariance).item()
    assert solution.std() == {"area": pytest.approx(area, rel=within)}
    assert solution.std(fp.Integral(lambda u: 2 * u)) == pytest.approx(2 * area, rel=within)
    assert solution.covariance.item() == pytest.approx(4 * covariance[0, 0], rel=2 * within)
    assert solution.covariance.item() == pytest.approx(solution.standard_errors["g"] ** 2)


def test_a_field_and_an_unknown_vary_together(fitted):
    solution, covariance, within = fitted
    line = solution.std(lambda t, u, g: u - g * t**2 / 2, t=T)
    assert line == pytest.approx(deviations(np.c_[0 * T, T, 1 + 0 * T], covariance), rel=within)


def test_samples_have_that_covariance_and_belong_together(fitted):
    solution, covariance, _ = fitted
    draws = solution.samples(4000, t=[0, 2])
    rows = np.array([[0, 0, 1], [4, 2, 1], [2, 0, 0]])
    found = np.cov([*draws["u"].T, draws["g"]])
    assert found == pytest.approx(rows @ covariance @ rows.T, rel=0.2)
    assert solution.samples(4000, "u", t=2) == pytest.approx(draws["u"][:, 1])
    assert (solution.samples(4000, "u", t=2, seed=1) != draws["u"][:, 1]).all()


def test_bands_are_saved_and_pickled(fitted, tmp_path):
    solution = fitted[0]
    solution.save(tmp_path / "fit")
    for again in fp.load(tmp_path / "fit", solution.problem), pickle.loads(pickle.dumps(solution)):
        assert again.verdict.variations is not None
        assert again.std("u", t=T) == pytest.approx(solution.std("u", t=T), rel=1e-9)


def test_an_older_file_finds_its_bands_again(fitted, tmp_path):
    solution, path = fitted[0], tmp_path / "fit"
    solution.save(path)
    _, description, tensors = read_archive(path, SOLUTION)
    del description["variations"], description["spans"]
    write_archive(path, SOLUTION._replace(version=4), description, tensors)
    again = fp.load(path, solution.problem)
    assert again.std("u", t=T) == pytest.approx(solution.std("u", t=T), rel=0.01)


def test_a_band_is_shaped_like_a_value(fitted):
    solution = fitted[0]
    found = solution.std(lambda u, u_t: {"a": u, "b": u_t}, t=torch.tensor([[1.0, 3.0]]))
    assert found["b"].shape == (1, 2)
    assert found["a"].isnan().tolist() == [[False, True]]


@pytest.mark.parametrize("rows", [8, 30])
def test_noise_that_is_not_stated_loses_a_degree_of_freedom_to_each_unknown(rows):
    problem, _, covariance = falling(rows, is_stated=False)
    start = {"start": fp.Initial(u=lambda a: a, u_t=lambda b: b)}
    unknowns = dict.fromkeys("gab", fp.Unknown(1.0))
    found = fp.solve(replace(problem, conditions=problem.conditions | start, unknowns=unknowns))
    expected = covariance[np.ix_([0, 2, 1], [0, 2, 1])] * np.outer([2, 1, 1], [2, 1, 1])
    assert found.covariance == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("on_flow", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_row_of_a_large_table_counts(on_flow):
    problem, coefficients, covariance = falling(rows=200_000, noise=0.2)
    solution = fp.solve(problem, fp.ResPINN(problem, width=8) if on_flow else None)
    error = 2 * covariance[0, 0] ** 0.5
    assert solution.converged
    assert solution.standard_errors["g"] == pytest.approx(error, rel=0.03)
    # A random 8,192 of the rows would be some five standard errors off.
    assert solution.unknowns["g"] == pytest.approx(2 * coefficients[0], abs=0.1 * error)
    assert solution.verdict.noise == {"c1": pytest.approx(0.2)}


def test_a_large_table_of_exact_values_loses_no_digits():
    solution = fp.solve(fits.rod(0, rows=30_000, noise=0))
    assert solution.unknowns["k"] == pytest.approx(fits.DIFFUSIVITY, rel=1e-8)


def test_a_short_table_counts_for_less_than_a_long_one_of_the_same_noise():
    few, many = ({"t": np.linspace(0, 1, rows), "u": u} for rows, u in [(10, 1.01), (90, 1.0)])
    conditions = [fp.Equation(lambda u_t: u_t), *(fp.Data(t, noise=0.02) for t in (few, many))]
    solution = fp.solve(stated(fp.Box(t=(0, 1)), ["u"], conditions))
    assert solution(t=0.5)["u"] == pytest.approx(1.001, abs=2e-5)
    assert solution.std("u", t=0.5) == pytest.approx(0.002, rel=1e-3)


@pytest.mark.parametrize(
    ("rates", "exact", "start", "end"),
    [
        (lambda a, b, x, y: (a * x - b * x * y, x * y - 3 * y), [1.5, 1], [1, 1], 7),
        (lambda a, b, x, y: (y, -a * x - b * y), [9, 0.3], [1, 0], 10),
        (lambda a, b, x, y: (a + 0 * x, b * x), [1, 2], [1, 0], 1),
    ],
    ids=["orbits", "oscillator", "polynomials"],
)
def test_a_start_that_is_not_stated_is_as_uncertain_as_in_shooting(rates, exact, start, end):
    t = np.linspace(0, end, 40)

    def shot(numbers):
        return fits.trajectory(lambda *fields: rates(*numbers[:2], *fields), numbers[2:], t)

    def residuals(a, b, x, y, x_t, y_t):
        first, second = rates(a, b, x, y)
        return x_t - first, y_t - second

    x, y = seen = fits.noisy(shot([*exact, *start]), 0.05, 0)
    best = least_squares(lambda each: (shot(each) - seen).ravel() / 0.05, [*exact, *start])
    errors = np.linalg.inv(best.jac.T @ best.jac).diagonal() ** 0.5
    conditions = [fp.Equation(residuals), fp.Data({"t": t, "x": x, "y": y}, noise=0.05)]
    unknowns = {"a": fp.Unknown(2.0), "b": fp.Unknown(0.5)}
    found = fp.solve(stated(fp.Box(t=(0, end)), ["x", "y"], conditions, unknowns=unknowns))
    assert [*found.standard_errors.values()] == pytest.approx(errors[:2], rel=0.02)
    assert found.std("x", t=0.0) == pytest.approx(errors[2], rel=0.02)


def test_a_corner_that_is_smooth_for_one_diffusivity_does_not_decide_it():
    """At any other, the start and the walls disagree in u_t, and the cells have a larger error."""

    def exact(t, x):
        return x**2 + 0.6 * t

    seen = readings(exact, 100, 0.02, t=(0, 1), x=(0, 1))
    conditions = [fp.Equation(lambda k, u_t, u_xx: u_t - k * u_xx), seen]
    conditions += [fp.Initial(u=exact), fp.Dirichlet("boundary", u=exact)]
    unknowns = {"k": fp.Unknown(1.0, positive=True)}
    problem = stated(fp.Box(t=(0, 1), x=(0, 1)), ["u"], conditions, unknowns=unknowns)
    (t, x), n = problem.observed[0].observations.points.T, PI * torch.arange(1, 400, 2)[:, None]
    slopes = (8 / n * -torch.expm1(-0.3 * n**2 * t) / (0.3 * n**2) * sin(n * x)).sum(dim=0)
    assert fp.solve(problem).standard_errors["k"] == pytest.approx(
        0.02 / slopes.norm().item(), rel=0.05
    )


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("rate", [2, 20])
def test_an_amplitude_that_turns_out_to_be_zero_keeps_its_standard_error(rate, noise):
    """The solution then needs none of the cells that its response to that amplitude does."""
    t = np.linspace(0, 10, 500)
    wave = (0.1 * np.sin(rate * t) - rate * np.cos(rate * t) + rate * np.exp(-t / 10)) / (
        rate**2 + 0.01
    )
    forced = fp.Equation(lambda t, q, u, u_t: u_t + u / 10 - q * sin(rate * t))
    seen = fp.Data({"t": t, "u": fits.noisy(np.exp(-t / 10), noise, 0)}, noise=0.01)
    conditions = [forced, fp.Initial(u=1), seen]
    solution = fp.solve(stated(fp.Box(t=(0, 10)), ["u"], conditions, unknowns={"q": fp.Unknown(0)}))
    assert solution.standard_errors["q"] == pytest.approx(0.01 / np.linalg.norm(wave), rel=0.02)


def test_the_band_is_wide_where_data_leave_a_field_open():
    def exact(x, y):
        return exp(3 * x) * sin(3 * y)

    seen = readings(exact, 300, 0.01, x=(0, 0.5), y=(0, 1))
    square = fp.Box(x=(0, 1), y=(0, 1))
    solution = fp.solve(stated(square, ["u"], [fp.Equation(lambda lap_u: lap_u), seen]))
    x, y = torch.tensor([0.25, 0.5, 0.75, 1]).double(), torch.tensor(0.5).double()
    band = solution.std("u", x=x, y=y)
    assert band[0] < 0.002 < 0.2 < band[-1]
    assert ((solution(x=x, y=y)["u"] - exact(x, y)).abs() < 3 * band).all()
    assert solution.verdict.reason is fp.Reason.NOISE


def test_a_constant_that_nothing_fixes_has_a_wide_band():
    seen = fp.Data({"t": np.linspace(0, 1, 30), "u_t": np.linspace(0, 1, 30)}, noise=0.01)
    solution = fp.solve(stated(fp.Box(t=(0, 1)), ["u"], [fp.Equation(lambda u_tt: u_tt - 1), seen]))
    assert not solution.converged
    assert solution.std("u_t", t=0.5) < 0.01 < 0.5 < solution.std("u", t=0.5)


def test_plots_draw_the_band_and_the_data():
    solution = fp.solve(falling()[0])
    ax = np.ravel(fp.plot.field(solution))[0]
    nodes, edges = ax.collections[0].get_paths()[0].vertices.T
    assert abs(edges - solution(t=nodes)["u"]) == pytest.approx(1.96 * solution.std("u", t=nodes))
    assert len(ax.lines[1].get_xdata()) == 30
    line = np.ravel(fp.plot.std(solution, "speed"))[0].lines[0]
    assert line.get_ydata() == pytest.approx(solution.std("speed", t=line.get_xdata()))
    ax = fp.plot.slices(fp.solve(fits.rod(0, rows=500)), [0.2, 0.5])
    assert len(ax.collections) == 2
    assert 0 < sum(len(line.get_xdata()) for line in ax.lines if line.get_marker() == ".") < 50
    pyplot.close("all")


def test_mistakes_are_named(solved_heat):
    with pytest.raises(fp.ProblemError, match="no data"):
        solved_heat.std(t=0, x=0)
    with pytest.raises(ValueError, match="Only a fit"):
        fp.plot.std(solved_heat)
    solution = fp.solve(falling()[0])
    with pytest.raises(fp.ProblemError, match="coordinates t and no other"):
        solution.std(x=1)
    with pytest.raises(fp.ProblemError, match="too many at once"):
        solution.samples(10**7, t=np.zeros(100))
