"""Optimal controls, against the solutions of their optimality conditions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from support import stated

import flowpinn as fp
from own import fits

T = np.linspace(0, 2, 101)


def regulator(**control):
    conditions = [fp.Equation(lambda x_t, f: x_t - f), fp.Initial(x=1)]
    fields = {"x": fp.Field(), "f": fp.Field(**control)}
    return stated(fp.Box(t=(0, 2)), fields, [*conditions, fp.Minimize(lambda x, f: (x, f))])


BEST = -np.sinh(2 - T) / np.cosh(2)


def test_a_regulator_is_riccatis_and_is_saved(tmp_path):
    solution = fp.solve(regulator(), checkpoint=tmp_path / "state")
    assert solution.converged
    assert set(solution.verdict.residuals) <= {"c0", "c1", "between cells"}
    assert solution(t=T)["f"] == pytest.approx(BEST, abs=1e-9)
    assert fp.solve(regulator(), checkpoint=tmp_path / "state").converged
    solution.save(tmp_path / "best")
    assert fp.load(tmp_path / "best", regulator()).converged
    dearer = regulator().conditions | {"c2": fp.Minimize(lambda x, f: (x, 2 * f))}
    with pytest.raises(fp.SolutionFileError, match="'c2' had another formula"):
        fp.load(tmp_path / "best", replace(regulator(), conditions=dearer))


@pytest.mark.slow
def test_a_flow_finds_it_too():
    solution = fp.solve(regulator(), fp.ResPINN)
    assert solution.converged
    assert solution(t=T)["f"] == pytest.approx(BEST, abs=1e-3)


def test_a_control_that_is_only_feasible_is_not_converged():
    solution = fp.solve(regulator())
    other = replace(
        regulator(),
        conditions=regulator().conditions | {"c2": fp.Minimize(lambda x, f: (x, 1.1 * f))},
    )
    judged = fp.Solution(other, solution.model, solution.history, solution.verdict)
    solution.model.heads.mul_(1 + 1e-15)  # so that it is judged anew
    assert judged.verdict.residual < 1e-8
    assert judged.verdict.reason is fp.Reason.LARGE_ERROR


def test_a_bound_holds_until_the_free_control_is_within_it():
    leaves = brentq(lambda t: (1 - t / 2) * np.tanh(2 - t) - 0.5, 0, 2)
    exact = np.maximum(-(1 - leaves / 2) * np.sinh(2 - T) / np.cosh(2 - leaves), -0.5)
    solution = fp.solve(regulator(bounds=(-0.5, None)))
    assert solution.converged
    assert solution(t=T)["f"] == pytest.approx(exact, abs=1e-4)
    assert solution(t=T)["f"].min() >= -0.5


def test_costs_inside_and_at_the_end_add_up():
    conditions = [fp.Equation(lambda x_tt, f: x_tt - f), fp.Initial(x=0, x_t=0)]
    conditions += [fp.Minimize(lambda f: f), fp.Minimize(lambda x: 10 * (x - 1), on="t_max")]
    solution = fp.solve(stated(fp.Box(t=(0, 2)), ["x", "f"], conditions))
    assert solution(t=T)["f"] == pytest.approx(100 / (1 + 800 / 3) * (2 - T), abs=1e-8)


@pytest.mark.parametrize(
    ("cost", "bounds", "best"),
    [
        (lambda x, u: u - x**2, (None, None), 3 / 4),
        (lambda x, u, a: (u - x**2, a), (None, None), 3 / 16),
        (lambda x, u: u - x**2, (2, 9), 2),
    ],
)
def test_a_number_is_chosen_by_a_cost(cost, bounds, best):
    conditions = [
        fp.Equation(lambda a, u_x: u_x - a),
        fp.Dirichlet("x_min", u=0),
        fp.Minimize(cost),
    ]
    unknowns = {"a": fp.Unknown(5.0, bounds=bounds)}
    solution = fp.solve(stated(fp.Box(x=(0, 1)), ["u"], conditions, unknowns=unknowns))
    assert solution.converged
    assert solution.unknowns["a"] == pytest.approx(best, rel=1e-6)


def test_a_control_leaves_a_start_at_which_the_cost_is_greatest():
    conditions = [fp.Equation(lambda x, x_t, f: x_t + x - f**2), fp.Initial(x=1)]
    conditions.append(fp.Minimize(lambda x, f: (x - 1, f / 10)))
    solution = fp.solve(stated(fp.Box(t=(0, 1)), ["x", "f"], conditions), tolerance=1e-2)
    assert solution(t=0.4)["f"] ** 2 == pytest.approx(1, abs=0.05)


def test_a_cost_with_a_slope_keeps_its_field_continuous():
    """The least ∫ (u - step)² + u_x² / 100, whose target jumps between two cells."""
    cost = fp.Minimize(lambda x, u, u_x: (u - torch.sign(x), u_x / 10))
    conditions = [fp.Equation(lambda u, v: u - v), cost]
    x = np.linspace(-1, 1, 41)
    exact = np.sign(x) * (1 - np.cosh(10 * (1 - abs(x))) / np.cosh(10))
    solution = fp.solve(stated(fp.Box(x=(-1, 1)), ["u", "v"], conditions))
    assert solution(x=x)["u"] == pytest.approx(exact, abs=1e-6)


def test_poissons_equation_under_a_distributed_control():
    solution = fp.solve(fits.poisson_control())
    assert solution.converged
    assert max(each.l2 for each in solution.errors().values()) < 1e-6


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: fp.Field(bounds=(1, 0)), "two rising numbers"),
        (lambda: fp.Field(bounds=1), "two rising numbers"),
        (lambda: added(cost=fp.Minimize(lambda t: t)), "a function of a field"),
        (lambda: added(seen=fp.Data({"t": [1], "x": [0]})), "cannot be weighed against fp.Data"),
        (lambda: added(c2=fp.Equation(lambda f: f)), "only fp.Minimize can keep"),
        (lambda: fp.solve(regulator(), windows=2), "cost belongs to all times"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def added(**conditions):
    problem = regulator(bounds=(-1, 1))
    return replace(problem, conditions=problem.conditions | conditions)
