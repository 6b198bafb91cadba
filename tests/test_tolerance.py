"""`tolerance=` for flows: what it stops, what it drives on, and what the verdict makes of it."""

from functools import partial

import numpy as np
import pytest
import torch
from support import growth

import flowpinn as fp
from flowpinn.training import defaults

SMALL = partial(fp.ResPINN, width=8)


def steps(solution):
    return sum(stage.steps for stage in solution.history.stages)


def assert_met(solution, tolerance):
    assert solution.converged
    assert solution.verdict.error <= solution.verdict.tolerance == tolerance
    assert solution.errors()["u"].l2 < 2 * tolerance


@pytest.mark.parametrize(
    "options",
    [{"model": SMALL}, {"weights": {}}, {"model": SMALL, "windows": 2}],
    ids=["passed", "default", "windows"],
)
def test_a_loose_tolerance_stops_sooner_than_a_tight_one(options):
    loose, tight = (fp.solve(growth(1), tolerance=each, **options) for each in (1e-2, 1e-8))
    assert_met(loose, 1e-2)
    assert_met(tight, 1e-8)
    assert steps(loose) < steps(tight)
    assert {stage.reason for stage in loose.history.stages} == {fp.StopReason.TOLERANCE}


@pytest.mark.parametrize("quick", [5000, 0], ids=["small", "large"])
def test_training_goes_on_where_small_residuals_still_leave_a_large_error(quick, monkeypatch):
    monkeypatch.setattr(defaults, "_QUICK_WEIGHTS", quick)
    conditions = {
        "unstable": fp.Equation(lambda t, u, u_t: u_t - u - torch.cos(t) + torch.sin(t)),
        "start": fp.Initial(u=0),
    }
    problem = fp.Problem(fp.Box(t=(0, 6)), ["u"], conditions, reference=lambda t: torch.sin(t))
    by_residual = fp.solve(problem, SMALL, fp.GaussNewton(tolerance=1e-3))
    assert by_residual.verdict.error > 1e-4
    solution = fp.solve(problem, SMALL, tolerance=1e-4)
    assert_met(solution, 1e-4)
    assert [stage.reason for stage in solution.history.stages] == [fp.StopReason.TOLERANCE]


@pytest.mark.parametrize("windows", [None, 2])
def test_ones_own_stages_run_as_written_and_are_judged_by_it(windows):
    run = partial(fp.solve, growth(1), SMALL, fp.GaussNewton(14, points=64), windows=windows)
    with pytest.warns(fp.ConvergenceWarning, match="over tolerance=1e-13"):
        strict = run(tolerance=1e-13)
    lax = run(tolerance=0.1)
    assert (strict.verdict.reason, lax.converged) == (fp.Reason.OVER_TOLERANCE, True)
    assert strict(t=0.7) == lax(t=0.7) == run()(t=0.7)


def test_a_tolerance_out_of_reach_ends_after_the_remedies():
    solution = fp.solve(growth(1), partial(fp.ResPINN, width=3), tolerance=1e-13)
    assert solution.verdict.reason is fp.Reason.OVER_TOLERANCE
    assert solution.history.remedies == ["points by residual"]


def test_a_run_that_met_its_tolerance_is_read_back(tmp_path):
    run = partial(fp.solve, growth(1), SMALL, tolerance=1e-5, checkpoint=tmp_path)
    first, again = run(), run()
    assert (again.verdict, steps(again)) == (first.verdict, steps(first))


@pytest.mark.parametrize("bad", [0, -1e-3, 1e-14, 0.2, np.nan, True, "1e-6"])
def test_a_tolerance_must_be_a_number_in_range(bad):
    with pytest.raises(ValueError, match=r"tolerance must be .* from 1e-13 to 0\.1"):
        fp.solve(growth(1), tolerance=bad)
