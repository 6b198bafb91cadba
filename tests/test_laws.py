"""Unknown functions: their series, their recovery, and their bands."""

import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from support import autograd_derivative, readings, stated
from torch import cos, exp, sin

import flowpinn as fp
from flowpinn.joint.gaussian import Gaussian
from flowpinn.problem.series import SeriesSum, frequencies, terms
from own import fits


@pytest.mark.parametrize("index", [(1,), (3,), (1, 0), (1, 2)])
def test_the_derivatives_of_the_series_are_those_of_plain_autograd(index):
    rng, none = np.random.default_rng(0), (0,) * len(index)
    places = torch.from_numpy(rng.uniform(-1, 1, (7, len(index))))
    coefficients = torch.from_numpy(rng.normal(size=len(index) + len(frequencies(len(index)))))
    plain, own = (
        autograd_derivative(lambda x, f=f: f(x)[:, None], places, index)
        for f in (
            lambda x: terms(x, none) @ coefficients,
            lambda x: SeriesSum.apply(x, coefficients, none),
        )
    )
    assert torch.allclose(own, plain)


def test_every_term_has_a_mean_of_zero():
    nodes, weights = map(torch.from_numpy, np.polynomial.legendre.leggauss(60))
    assert (weights @ terms(nodes[:, None], (0,))).abs().max() < 1e-12


def test_a_marginal_has_the_moments_of_the_whole():
    rows = np.random.default_rng(0).normal(size=(9, 5)) * np.logspace(-3, 3, 9)[:, None]
    mean, root = Gaussian(torch.from_numpy(rows)).moments([3, 1])
    inverse = np.linalg.pinv(rows[:, :4])[[3, 1]]
    assert mean.numpy() == pytest.approx(inverse @ rows[:, 4])
    assert (root @ root.T).numpy() == pytest.approx(inverse @ inverse.T)


@pytest.fixture(scope="module")
def clean():
    return fp.solve(fits.nonlinear_heat(0, noise=0))


U = torch.linspace(0.05, 1.1, 30, dtype=torch.float64)


def test_a_conductivity_comes_from_clean_data_with_its_slope(clean):
    assert clean.converged
    assert torch.allclose(clean.unknowns["k"](u=U), fits.conductivity(U), rtol=1e-7, atol=0)
    u, slope = clean.evaluate(lambda u, k_u: (u, k_u), t=0.5, x=U / 2)
    assert torch.allclose(slope, 0.4 * u + 0.2 * cos(4 * u), atol=1e-5)
    assert "k = a function of u from" in repr(clean)


def test_a_law_is_saved_and_pickled_with_its_span_and_band(clean, tmp_path):
    clean.save(tmp_path / "law")
    law = clean.unknowns["k"]
    loaded = fp.load(tmp_path / "law", fits.nonlinear_heat(0, noise=0))
    for again in loaded.unknowns["k"], pickle.loads(pickle.dumps(law)):
        assert torch.equal(again(U), law(U))
        assert torch.equal(again.std(U), law.std(U))
    assert loaded.converged


def test_a_law_serves_in_another_problem_and_as_a_start(clean):
    law = clean.unknowns["k"]
    forward = {name: each for name, each in clean.problem.conditions.items() if name != "seen"}
    again = replace(clean.problem, conditions=forward, unknowns={}, derived={"k": lambda u: law(u)})
    assert fp.solve(again).errors()["u"].l2 < 1e-7
    warm = fp.solve(fits.nonlinear_heat(1, noise=0), start=clean)
    assert len(warm.history.records) < len(clean.history.records)
    assert torch.allclose(warm.unknowns["k"](U), law(U), rtol=1e-6)


def test_a_law_is_nan_far_from_its_span_and_names_its_arguments(clean):
    law = clean.unknowns["k"]
    assert np.isnan(law([0.5, 5])).tolist() == [False, True]
    with pytest.raises(fp.ProblemError, match="takes u, and nothing else"):
        law(x=1)


def test_the_band_holds_the_law_and_narrows_with_the_noise():
    u, widths, hits = np.linspace(0.06, 0.92, 40), [], []
    for seed, noise in enumerate([1e-2, 1e-2, 1e-3, 1e-3]):
        solution = fp.solve(fits.growth(seed, noise))
        law = solution.unknowns["f"]
        assert solution.converged
        widths.append(law.std(u).mean())
        hits.append(abs(law(u) - fits.growth_rate(u)) < 1.96 * law.std(u))
    assert np.mean(hits) > 0.85
    assert 3 * widths[3] < widths[0] < 0.015
    state = solution(t=2.0)["u"]
    assert solution.std(t=2.0)["f"] == pytest.approx(law.std(state), rel=0.5)
    nodes, edges = fp.plot.unknown(solution).collections[0].get_paths()[0].vertices.T
    assert abs(edges - law(nodes)) == pytest.approx(1.96 * solution.standard_errors["f"](nodes))
    pyplot.close("all")


def forced(force, noise, **options):
    """u' = f(t), of which `force` is the integral."""
    t = np.linspace(0, 1, 200)
    conditions = [fp.Equation(lambda f, u_t: u_t - f), fp.Initial(u=0)]
    conditions.append(fp.Data({"t": t, "u": fits.noisy(force(t), noise, 0)}))
    unknowns = {"f": fp.UnknownFunction(0.0, of="t")}
    solution = fp.solve(stated(fp.Box(t=(0, 1)), ["u"], conditions, unknowns=unknowns), **options)
    return solution.unknowns["f"]


def test_the_smoothness_follows_the_data():
    """No one smoothness could leave the line so straight, and yet follow the waves."""
    t = np.linspace(0.05, 0.95, 50)
    assert abs(forced(lambda t: t**2, 0.003)(t) - 2 * t).max() < 0.03
    assert abs(forced(lambda t: np.sin(30 * t) / 30, 0.003)(t) - np.cos(30 * t)).max() < 0.15


def test_a_pulse_that_the_series_cannot_follow_is_not_converged():
    t = np.linspace(0, 1, 300)
    seen = fp.Data({"t": t, "u": fits.noisy(np.tanh((t - 0.4) / 0.02), 0.03, 0)})
    conditions = [fp.Equation(lambda f, u_t: u_t - f), fp.Initial(u=-1), seen]
    unknowns = {"f": fp.UnknownFunction(0.0, of="t")}
    solution = fp.solve(stated(fp.Box(t=(0, 1)), ["u"], conditions, unknowns=unknowns))
    assert solution.verdict.reason is fp.Reason.SHARP_LAW


def test_an_unfinished_fit_of_a_flux_gets_the_advice_on_shocks():
    conditions = [fp.Equation(lambda c, u_t, u_x: u_t + c * u_x), fp.Initial(u=lambda x: sin(x))]
    conditions.append(readings(lambda t, x: sin(x - t), 50, 1, t=(0, 1), x=(0, 3)))
    unknowns = {"c": fp.UnknownFunction(lambda u: u, of="u")}
    problem = stated(fp.Box(t=(0, 1), x=(0, 3)), ["u"], conditions, unknowns=unknowns)
    solution = fp.solve(problem, partial(fp.ResPINN, width=4), fp.Adam(1, points=32))
    assert "if a shock forms" in solution.verdict.doubt
    assert solution.scalars.keys() == problem.scalars.keys()


def test_a_flow_finds_a_law_too():
    options = {"model": partial(fp.ResPINN, width=8), "stages": fp.GaussNewton(25, points=128)}
    law, t = forced(lambda t: np.sin(3 * t), 0.003, **options), np.linspace(0, 1, 20)
    assert (abs(law(t) - 3 * np.cos(3 * t)) < 3 * law.std(t)).all()
    assert law.std(t).mean() < 0.05


@pytest.mark.parametrize("anchor", [fp.Dirichlet("x_min", k=2), fp.Data({"x": 0, "k": 2})])
def test_a_law_of_a_coordinate_may_be_given_a_value(anchor):
    def source(x):
        return (3 * cos(3 * x) + 2 + sin(3 * x)) * exp(x)

    x = torch.linspace(0, 1, 60, dtype=torch.float64)
    conditions = [fp.Equation(lambda x, k, k_x, u_x, u_xx: k_x * u_x + k * u_xx - source(x))]
    conditions += [anchor, fp.Data({"x": x, "u": exp(x)})]
    unknowns = {"k": fp.UnknownFunction(lambda x: 1 + x, of="x", positive=True)}
    solution = fp.solve(stated(fp.Box(x=(0, 1)), ["u"], conditions, unknowns=unknowns))
    assert solution.converged
    assert torch.allclose(solution.unknowns["k"](x), 2 + sin(3 * x), rtol=1e-5)


def swing(amplitude, seed):
    """The force of a pendulum, as a law of an angle of which only the rate is seen."""
    t = np.linspace(0, 4, 80)
    rate = fits.trajectory(lambda a, w: (w, -np.sin(a)), [amplitude, 0], t)[1]
    conditions = [fp.Equation(lambda f, a_tt: a_tt + f), fp.Initial(a=amplitude, a_t=0)]
    conditions.append(fp.Data({"t": t, "a_t": fits.noisy(rate, 1e-3, seed)}, noise=1e-3))
    unknowns = {"f": fp.UnknownFunction(lambda a: a, of="a")}
    return stated(fp.Box(t=(0, 4)), ["a"], conditions, unknowns=unknowns)


def test_experiments_share_a_law_over_a_span_that_only_solving_shows():
    small, large = fp.solve([swing(0.5, 0), swing(1.5, 1)], shared="f")
    law, angles = small.unknowns["f"], np.linspace(-1.45, 1.45, 21)
    assert small.converged
    assert large.converged
    assert law.span[0] == pytest.approx((-1.5, 1.5), abs=0.45)
    assert (abs(law(angles) - np.sin(angles)) < np.minimum(4 * law.std(angles), 3e-3)).all()


@pytest.mark.slow
def test_a_law_of_two_coordinates():
    x, y = torch.from_numpy(np.random.default_rng(0).uniform(0, 1, (2, 300)))
    conditions = [fp.Equation(lambda f, lap_u: lap_u + f), fp.Dirichlet("boundary", u=0)]
    shape = sin(np.pi * x) * sin(np.pi * y)
    conditions.append(fp.Data({"x": x, "y": y, "u": fits.noisy(shape.numpy(), 1e-3, 0)}))
    unknowns = {"f": fp.UnknownFunction(0.0, of=["x", "y"])}
    law = fp.solve(
        stated(fp.Box(x=(0, 1), y=(0, 1)), ["u"], conditions, unknowns=unknowns)
    ).unknowns["f"]
    gaps = (law(x, y) - 2 * np.pi**2 * shape).abs()
    assert gaps.mean() < 0.2
    assert (gaps < 1.96 * law.std(x, y)).double().mean() > 0.85


def with_law(law, conditions=None, **options):
    problem = fits.growth(0)
    return replace(
        problem, conditions=conditions or problem.conditions, unknowns={"f": law}, **options
    )


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: fp.UnknownFunction(1.0, of=["t", "x", "y"]), "one or two names"),
        (lambda: fp.UnknownFunction("one", of="u"), "a number or a function"),
        (lambda: fp.UnknownFunction(-1.0, of="u", positive=True), "strictly between 0"),
        (lambda: with_law(fp.UnknownFunction(1.0, of="v")), "unknown name 'v'"),
        (lambda: with_law(fp.UnknownFunction(1.0, of="f")), "defined by itself"),
        (lambda: with_law(fp.UnknownFunction(1.0, of="u"), derived={"f": 1}), "names two"),
        (
            lambda: with_law(
                fp.UnknownFunction(1.0, of="u"),
                {"rate": fp.Equation(lambda f, u_t: u_t - f), "start": fp.Initial(u=1)},
            ),
            "needs fp.Data",
        ),
        (
            lambda: with_law(
                fp.UnknownFunction(1.0, of="u"),
                {"rate": fp.Equation(lambda u_t: u_t), "start": fp.Initial(u=1)},
            ),
            "No condition uses the unknown 'f'",
        ),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(fp.ProblemError, match=words):
        make()
