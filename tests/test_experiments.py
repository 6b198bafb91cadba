"""Several experiments with unknowns in common."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy.optimize import least_squares
from support import stated

import flowpinn as fp
from own import fits


def test_three_outbreaks_have_the_estimates_and_the_covariance_of_shooting():
    tables = fits.sir_tables(0)
    found = fp.solve([*map(fits.sir, fits.SIR_STARTS, tables)], shared=["beta", "gamma"])
    estimates, covariance = fits.sir_by_scipy(tables)
    for solution, table in zip(found, tables, strict=True):
        assert solution.converged
        assert solution.unknowns == found[0].unknowns
        assert [*solution.unknowns.values()] == pytest.approx(estimates, rel=1e-5)
        assert solution.covariance == pytest.approx(covariance, rel=0.01)
        assert solution.problem.domain.bounds["t"][1] == table["t"][-1]


def ramp(dose, seed, true=(2.0, 3.0), noise=0.01):
    """u' = a + dose · b from an unknown start c, so that one alone cannot tell a from b."""
    t = np.linspace(0, 1, 25)
    u = fits.noisy(seed + (true[0] + dose * true[1]) * t, noise, seed)
    conditions = [fp.Equation(lambda a, b, u_t: u_t - a - dose * b), fp.Initial(u=lambda c: c)]
    conditions.append(fp.Data({"t": t, "u": u}, noise=noise))
    unknowns = dict.fromkeys("abc", fp.Unknown(1.0))
    return stated(fp.Box(t=(0, 1)), ["u"], conditions, unknowns=unknowns)


FLOW = {"model": partial(fp.ResPINN, width=6), "stages": fp.GaussNewton(25, points=64)}


@pytest.mark.parametrize(("options", "within"), [({}, 0.01), (FLOW, 0.2)], ids=["patches", "flow"])
def test_experiments_determine_together_what_none_does_alone(options, within, tmp_path):
    problems = [ramp(1, 0), ramp(2, 1, noise=0.03)]
    found = fp.solve(problems, shared=["a", "b"], **options)
    t, u = (np.hstack([p.observed[0].rows_of("u")[at].ravel() for p in problems]) for at in (0, 1))
    second = np.arange(50) >= 25
    noise = np.where(second, 0.03, 0.01)
    design = np.c_[t, (1 + second) * t, ~second, second] / noise[:, None]
    exact, covariance = (
        np.linalg.lstsq(design, u / noise, rcond=None)[0],
        np.linalg.inv(design.T @ design),
    )
    for solution, own in zip(found, ([0, 1, 2], [0, 1, 3]), strict=True):
        errors = covariance.diagonal()[own] ** 0.5
        assert solution.converged
        assert (abs([*solution.unknowns.values()] - exact[own]) < within * errors).all()
        assert [*solution.standard_errors.values()] == pytest.approx(errors, rel=within)
    found[1].save(tmp_path / "second")
    again = fp.load(tmp_path / "second", problems[1])
    assert again.converged
    assert again.covariance == pytest.approx(found[1].covariance)


def test_samples_of_two_experiments_share_what_is_shared_and_no_more():
    t = np.linspace(0, 1, 25)
    found = fp.solve([ramp(1, 0), ramp(2, 1)], shared=["b", "a"])
    first, second = (each.samples(4000, t=0) for each in found)
    assert first["a"] == pytest.approx(second["a"], abs=0.02 * found[0].standard_errors["a"])
    # Each has a slope of its own, so their intercepts are as independent as two regressions'.
    error = 0.01 * np.linalg.inv(np.vander(t, 2).T @ np.vander(t, 2))[1, 1] ** 0.5
    assert (first["c"] - second["c"]).std() == pytest.approx(2**0.5 * error, rel=0.05)


def test_arrhenius_rates_are_shared_along_their_curved_valley():
    t, temperatures = np.linspace(0, 100, 25), np.array([300, 330, 360.0])

    def decay(factor, energy):
        return np.exp(-np.outer(factor * np.exp(-energy / temperatures), t))

    def heated(temperature, readings):
        rate = fp.Equation(lambda c, c_t, A, E: c_t + A * torch.exp(-E / temperature) * c)
        conditions = [rate, fp.Initial(c=1), fp.Data({"t": t, "c": readings}, noise=0.01)]
        unknowns = {"A": fp.Unknown(1e6, positive=True), "E": fp.Unknown(6e3, positive=True)}
        return stated(fp.Box(t=(0, 100)), ["c"], conditions, unknowns=unknowns)

    seen = fits.noisy(decay(1e6, 6e3), 0.01, 0)
    found = fp.solve([*map(heated, temperatures, seen)], shared=["A", "E"])[0]
    fit = least_squares(
        lambda z: (decay(*z * [1e6, 6e3]) - seen).ravel() / 0.01, [1, 1], xtol=1e-14
    )
    errors = np.linalg.inv(fit.jac.T @ fit.jac).diagonal() ** 0.5 * [1e6, 6e3]
    assert found.converged
    assert (abs([*found.unknowns.values()] - fit.x * [1e6, 6e3]) < 0.02 * errors).all()
    assert [*found.standard_errors.values()] == pytest.approx(errors, rel=0.01)


def test_what_none_of_them_determines_is_not_converged():
    found = fp.solve([ramp(1, 0), ramp(1, 1)], shared=["a", "b"])
    assert {each.verdict.reason for each in found} == {fp.Reason.UNDETERMINED_UNKNOWN}


def test_an_experiment_that_contradicts_the_others_fails_them_all():
    problems = [ramp(1, 0), ramp(2, 1), ramp(3, 2, true=(2, 5), noise=0.1)]
    with pytest.warns(fp.ConvergenceWarning, match="Experiment [0-2] is NOT converged"):
        found = fp.solve(problems, shared=["a", "b"])
    assert not any(each.converged for each in found)


def test_a_budget_that_is_too_short_leaves_a_solution_for_each_and_none_converged():
    found = fp.solve([ramp(1, 0), ramp(2, 1)], shared=["a", "b"], seconds=1e-3)
    assert [each.converged for each in found] == [False, False]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (lambda a, b: ([a, b], {}), "have in common, as in shared="),
        (lambda a, b: ([a, b], {"shared": ["d"]}), "'d' is an unknown of 0"),
        (lambda a, b: (a, {"shared": ["a"]}), "needs several experiments"),
        (lambda a, b: ([a, b], {"shared": "a", "checkpoint": "file"}), "no checkpoint"),
        (lambda a, b: ([a, b], {"shared": "a", "model": fp.ResPINN(a)}), "a model of its own"),
        (lambda a, b: ([a, b], {"shared": "a", "model": [fp.ResPINN(a)] * 2}), "model of its own"),
        (lambda a, b: ([a, b], {"shared": "a", "start": [None]}), "a start of its own"),
        (lambda a, b: ([a, bounded(b)], {"shared": "a"}), "other bounds"),
        (lambda a, b: ([a, without_data(b)], {"shared": "a"}), "Experiment 1 has no data"),
    ],
)
def test_mistakes_are_named(arguments, words):
    problems, options = arguments(ramp(1, 0), ramp(2, 1))
    with pytest.raises(ValueError, match=words):
        fp.solve(problems, **options)


def bounded(problem):
    return replace(problem, unknowns=problem.unknowns | {"a": fp.Unknown(1.0, positive=True)})


def without_data(problem):
    return replace(problem, conditions={name: problem.conditions[name] for name in ("c0", "c1")})
