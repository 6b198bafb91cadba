"""A solve of patches that is stopped loses nothing, and goes on as if it had not been."""

import itertools
import time
from functools import partial

import numpy as np
import pytest
import torch
from support import growth, press_ctrl_c, readings, stated, true_error
from torch import cos, exp, sin

import flowpinn as fp
from flowpinn.adaptive import beginning, checkpoint, passes
from flowpinn.adaptive.setting import Setting


def swing(frequency=1.0):
    conditions = [fp.Equation(lambda u, u_tt: u_tt + frequency**2 * u), fp.Initial(u=1, u_t=0)]
    return stated(fp.Box(t=(0, 100)), ["u"], conditions, lambda t: cos(frequency * t))


def front():
    conditions = [
        fp.Equation(lambda u, u_x, u_xx: u * u_x - 1e-3 * u_xx),
        fp.Dirichlet("boundary", u=lambda x: -x),
    ]
    return stated(fp.Box(x=(0, 1)), ["u"], conditions, lambda x: -torch.tanh(500 * x))


def travelling():
    def exact(t, x):
        return exp(sin(x - 3 * t))

    conditions = [
        fp.Equation(lambda u_t, u_x: u_t + 3 * u_x),
        fp.Initial(u=exact),
        fp.Periodic("x"),
    ]
    return stated(fp.Box(t=(0, 1), x=(0, 2 * np.pi)), ["u"], conditions, exact)


def holed():
    def exact(x, y):
        return ((x - 0.4) ** 2 + (y - 0.5) ** 2).log()

    domain = fp.Box(x=(0, 1), y=(0, 1)) - fp.Ball(x=0.4, y=0.5, radius=0.1)
    conditions = [fp.Equation(lambda lap_u: lap_u), fp.Dirichlet("boundary", u=exact)]
    return stated(domain, ["u"], conditions, exact)


def noisy(guess=1.0):
    conditions = [
        fp.Equation(lambda k, u, u_t: u_t + k * u),
        fp.Initial(u=1),
        readings(lambda t: exp(-2 * t), 50, 0.01, t=(0, 1)),
    ]
    return stated(fp.Box(t=(0, 1)), ["u"], conditions, unknowns={"k": fp.Unknown(guess)})


solve = partial(fp.solve, tolerance=1e-6)


def outcome(solution):
    frames = solution.model.cells.frames
    return frames.low.tolist(), solution.model.heads.tolist(), solution.unknowns, solution.verdict


def before_each_fit(patch, act):
    """Call `act` with the number of the fit, from 0."""
    numbers, fit = itertools.count(), Setting.fit
    patch.setattr(Setting, "fit", lambda *a, **k: (act(next(numbers)), fit(*a, **k))[1])


def stop_at_fit(patch, last, error):
    def stop(number):
        if number == last:
            raise error

    before_each_fit(patch, stop)


@pytest.fixture
def clock(monkeypatch):
    """Each fit takes a second, and nothing else takes any time."""
    fits = []
    before_each_fit(monkeypatch, fits.append)
    monkeypatch.setattr(time, "perf_counter", lambda: float(len(fits)))
    return fits


@pytest.mark.parametrize("make", [swing, front])
def test_a_solve_ends_within_its_seconds_and_says_so(make, clock):
    with pytest.warns(fp.ConvergenceWarning, match="NOT converged.*ran out of time"):
        solution = solve(make(), seconds=3)
    assert 1 <= len(clock) <= 3
    assert solution.history.stop_reason is fp.StopReason.SECONDS


def test_a_march_that_is_short_of_time_gives_up_digits_to_reach_its_end(clock):
    run = partial(fp.solve, swing(0.2), partial(fp.Patches, degree=8))
    exact, needed = run(), len(clock)
    hurried = run(seconds=needed)
    assert len(clock) < 2 * needed
    assert true_error(exact) < true_error(hurried) < 1e-2


@pytest.mark.parametrize("make", [swing, front, noisy])
def test_the_same_call_with_too_little_time_gets_further_each_time(make, clock, tmp_path):
    problem = make()
    for _ in range(40):
        if (solution := solve(problem, seconds=3, checkpoint=tmp_path)).converged:
            break
    assert solution.converged, solution


def test_it_does_so_even_if_a_verdict_takes_all_that_time(clock, monkeypatch, tmp_path):
    judge = passes.judge_patches
    monkeypatch.setattr(passes, "judge_patches", lambda *a: clock.extend(range(99)) or judge(*a))
    monkeypatch.setattr(beginning, "_STEADY", beginning._Aim(0, 1, share=1e9))  # for two passes
    run = partial(fp.solve, front(), tolerance=1e-12, seconds=99, checkpoint=tmp_path)
    assert not run().converged
    assert any(run().converged for _ in range(40))


def test_ctrl_c_keeps_the_times_that_were_reached(monkeypatch):
    stop_at_fit(monkeypatch, 4, KeyboardInterrupt)
    with pytest.warns(fp.ConvergenceWarning, match="NOT converged: it was interrupted at t="):
        solution = solve(swing())
    assert solution.history.stop_reason is fp.StopReason.INTERRUPTED
    assert solution(t=2)["u"] == pytest.approx(np.cos(2), abs=1e-6)


@pytest.mark.parametrize("make", [swing, front, noisy])
def test_ctrl_c_before_the_first_fit_gives_a_solution_too(make, monkeypatch):
    stop_at_fit(monkeypatch, 0, KeyboardInterrupt)
    solution = solve(make())
    assert (solution.history.stop_reason, solution.converged) == (fp.StopReason.INTERRUPTED, False)


def test_ctrl_c_during_the_verdict_loses_neither_it_nor_the_solution(monkeypatch):
    press_ctrl_c(monkeypatch, fp.patches.judging, "conclude")
    solution = solve(front())
    assert (solution.history.stop_reason, solution.converged) == (fp.StopReason.INTERRUPTED, True)


def test_ctrl_c_in_an_easier_problem_ends_the_solve(monkeypatch):
    stop_at_fit(monkeypatch, 2, KeyboardInterrupt)
    solution = solve(swing(), through=[swing(0.8), swing(0.9)])
    assert solution.history.stop_reason is fp.StopReason.INTERRUPTED
    assert solution.history.remedies == ["easier problem 1"]


@pytest.mark.parametrize(("make", "place"), [(swing, {"t": 2.0}), (holed, {"x": 0.9, "y": 0.9})])
def test_an_exception_in_mid_run_carries_what_was_solved(make, place, monkeypatch):
    problem, error = make(), MemoryError()
    stop_at_fit(monkeypatch, 3, error)
    with pytest.raises(MemoryError) as caught:
        solve(problem)
    assert caught.value is error
    assert "an exception ended the run" in str(error.solution.verdict)
    place = {axis: torch.tensor([value]) for axis, value in place.items()}
    assert error.solution(**place)["u"] == pytest.approx(problem.reference(**place), abs=1e-3)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("error", [Killed, KeyboardInterrupt])
@pytest.mark.parametrize("make", [swing, front, travelling, holed, noisy])
def test_a_resumed_solve_equals_an_unbroken_one(make, error, monkeypatch, tmp_path):
    problem, fits = make(), []
    before_each_fit(monkeypatch, fits.append)
    unbroken, count = solve(problem), len(fits)
    with monkeypatch.context() as patch:
        stop_at_fit(patch, count // 2, error)
        with pytest.raises(Killed):  # noqa: PT012
            solve(problem, checkpoint=tmp_path)
            raise Killed
    fits.clear()
    assert outcome(solve(problem, checkpoint=tmp_path)) == outcome(unbroken)
    assert 0 < len(fits) < count


def test_the_file_is_kept_up_to_date_while_the_solve_runs(monkeypatch, tmp_path):
    path, copies = tmp_path / "run", []
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "next_write", lambda began: began)
        before_each_fit(patch, lambda number: number and copies.append(path.read_bytes()))
        unbroken = solve(front(), checkpoint=path, tolerance=1e-12)
    assert len(set(copies)) == len(copies) > 2
    for copy in copies[:: len(copies) // 2]:
        path.write_bytes(copy)
        assert outcome(solve(front(), checkpoint=path, tolerance=1e-12)) == outcome(unbroken)


@pytest.mark.parametrize("make", [swing, front, noisy])
def test_a_finished_solve_is_read_back_with_no_fit(make, monkeypatch, tmp_path):
    first = solve(make(), checkpoint=tmp_path)
    stop_at_fit(monkeypatch, 0, Killed)
    assert outcome(solve(make(), checkpoint=tmp_path)) == outcome(first)


@pytest.mark.parametrize("make", [swing, front])
def test_a_tighter_tolerance_goes_on_from_a_finished_solve(make, tmp_path):
    run = partial(fp.solve, make(), partial(fp.Patches, degree=8), checkpoint=tmp_path)
    loose, tight = run(tolerance=1e-3), run(tolerance=1e-9)
    assert tight.converged, tight
    assert true_error(tight) < 3e-9 < true_error(loose)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed=0, not 1"),
        ({"problem": front()}, "axes"),
        ({"problem": growth(1)}, "another solve"),
        ({"problem": noisy(guess=3.0)}, "unknowns"),
        ({"model": partial(fp.Patches, degree=9)}, "degree=.*, not 9"),
        ({"model": lambda problem: fp.Patches(problem, fp.EulerFlow(width=4))}, "flow"),
        ({"stages": fp.Adam(1)}, "another solve"),
    ],
)
def test_the_checkpoint_of_another_solve_is_refused_and_kept(changes, message, tmp_path):
    call = {"problem": noisy(), "checkpoint": tmp_path / "run"}
    solve(**call)
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(fp.SolutionFileError, match=message):
        solve(**call | changes)
    assert (tmp_path / "run").read_bytes() == before


def test_the_checkpoint_of_an_equation_with_another_constant_is_refused(tmp_path):
    solve(swing(), checkpoint=tmp_path)
    with pytest.raises(fp.SolutionFileError, match=r"another solve.*'c0'"):
        solve(swing(1.001), checkpoint=tmp_path)


def test_a_checkpoint_that_cannot_be_written_does_not_cost_the_solution(monkeypatch, tmp_path):
    def full(descriptor):
        raise OSError("no space left")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="no space") as caught:
        solve(swing(), checkpoint=tmp_path)
    assert caught.value.solution.history.steps[-1] == 1
    monkeypatch.setattr(checkpoint.Checkpoint, "keep", lambda *_: None)
    with pytest.warns(UserWarning, match="brought up to date: no space") as seen:
        assert solve(swing(), checkpoint=tmp_path).converged
    assert seen[0].filename == __file__


def test_a_solve_that_runs_out_of_cells_says_where_it_needs_more(monkeypatch):
    monkeypatch.setattr("flowpinn.adaptive.setting._MOST_CELLS", 4)
    with pytest.warns(fp.ConvergenceWarning, match=r"limit of cells.*largest near x=0\.[01]"):
        assert len(solve(front()).model.cells) <= 4
