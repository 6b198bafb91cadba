"""A solve keeps to its budget of time and memory, and loses nothing when it is stopped."""

import itertools
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch
from support import growth

import flowpinn as fp
from flowpinn.objective import Network, judge
from flowpinn.problem.expression import by_names

SMALL = partial(fp.ResPINN, width=4)


def chain(length):
    """Each species decays into the next."""
    fields = [f"c{at}" for at in range(length)]

    def decay(*values):
        amounts, rates = values[:length], values[length:]
        return [r + c - before for r, c, before in zip(rates, amounts, (0, *amounts), strict=False)]

    conditions = {
        "decay": fp.Equation(by_names([*fields, *(f"{field}_t" for field in fields)], decay)),
        "start": fp.Initial(**dict.fromkeys(fields, 0) | {"c0": 1}),
    }
    return fp.Problem(fp.Box(t=(0, length)), fields, conditions)


@pytest.fixture
def a_second_for_each_evaluation(monkeypatch):
    """A clock that only the model advances, so that no test depends on the machine's speed."""
    seconds, state = [0.0], Network.state

    def slow(*arguments):
        seconds[0] += 1
        return state(*arguments)

    monkeypatch.setattr(Network, "state", slow)
    monkeypatch.setattr(Network, "joint_states", lambda *_: {})  # which would pass the clock by
    monkeypatch.setattr(time, "perf_counter", lambda: seconds[0])
    return seconds


def test_a_step_on_very_many_points_is_cut_short(heat, a_second_for_each_evaluation):
    solution = fp.solve(heat, SMALL, fp.Adam(points=2**20), seconds=30)
    assert solution.history.stop_reason is fp.StopReason.SECONDS
    assert a_second_for_each_evaluation[0] < 50  # one whole step has over 256 pieces


def test_windows_end_with_the_time_and_what_was_done_is_kept(
    a_second_for_each_evaluation, tmp_path
):
    solution = fp.solve(growth(5), SMALL, fp.GaussNewton(2, points=16), windows=50, seconds=40)
    assert a_second_for_each_evaluation[0] < 80
    assert solution.history.stop_reason is fp.StopReason.SECONDS
    assert f"NOT converged: the windows ended at t={solution.model.edges[-1]:g}" in str(solution)
    solution.save(tmp_path / "growth")
    assert str(fp.load(tmp_path / "growth", growth(5))) == str(solution)


@pytest.mark.usefixtures("each_default")
def test_a_system_of_many_fields_is_set_up_in_a_few_passes_for_each(monkeypatch):
    passes, grad = itertools.count(), torch.autograd.grad
    monkeypatch.setattr(torch.autograd, "grad", lambda *a, **k: (next(passes), grad(*a, **k))[1])
    fp.solve(chain(100), seconds=1e-9)
    assert next(passes) < 30 * 100


def test_more_than_can_be_set_up_is_refused_at_once():
    box = fp.Box(**{f"x{at}_": (0, 1) for at in range(129)})
    problem = fp.Problem(box, ["u"], {"level": fp.Equation(lambda u: u - 1)})
    with pytest.raises(ValueError, match="up to 128 axes"):
        fp.solve(problem, seconds=2)


def test_the_verdict_on_a_chain_never_holds_a_large_jacobian(monkeypatch):
    problem, largest, qr = chain(20), [0], torch.linalg.qr

    def watched(matrix, **options):
        largest[0] = max(largest[0], matrix.numel())
        return qr(matrix, **options)

    monkeypatch.setattr(torch.linalg, "qr", watched)
    monkeypatch.setattr("flowpinn.verdict.conclusion.TOLERANCE", np.inf)
    network = Network(fp.ResPINN(problem))
    judge(problem, network)
    assert network.size**2 < largest[0] < 8 * network.size**2


def failing_after(calls, error, end=1.0, made=None):
    """Growth, whose equation fails for good once it has been called so often."""
    made = made or itertools.count()

    def equation(u, u_t):
        if next(made) >= calls:
            raise error
        return u_t - u

    conditions = {"growth": fp.Equation(equation), "start": fp.Initial(u=1)}
    return fp.Problem(fp.Box(t=(0, end)), ["u"], conditions)


@pytest.mark.parametrize(
    ("calls", "end", "options"),
    [
        (120, 1, {"weights": {}}),
        (120, 1, {"model": SMALL, "stages": fp.GaussNewton(100, points=32)}),
        (300, 1, {"model": SMALL, "stages": fp.GaussNewton(15, points=32), "windows": 4}),
        (400, 10, {"weights": {}}),
    ],
    ids=["flow", "stages", "windows", "remedies"],
)
def test_an_exception_in_mid_run_comes_as_raised_with_the_best_solution(
    calls, end, options, tmp_path
):
    error = KeyError("steel")
    with pytest.raises(KeyError) as caught:
        fp.solve(failing_after(calls, error, end), **options)
    assert caught.value is error
    assert "Condition 'growth'" in " ".join(error.__notes__)
    solution = error.solution
    assert not solution.converged
    assert solution.history.loss.min() < 0.5 * solution.history.loss[0]
    if end == 1:
        assert solution(t=0.2)["u"] == pytest.approx(np.exp(0.2), rel=1e-2)
    solution.save(tmp_path / "best")
    assert fp.load(tmp_path / "best", growth(end))(t=0.2) == solution(t=0.2)


@pytest.mark.parametrize("share", [0.5, 0.95], ids=["marching", "verdict"])
def test_an_exception_among_patches_comes_as_raised_with_the_times_that_were_reached(
    share, tmp_path
):
    error, made = KeyError("steel"), itertools.count()
    fp.solve(failing_after(np.inf, error, 100, made))
    with pytest.raises(KeyError) as caught:
        fp.solve(failing_after(share * next(made), error, 100))
    assert caught.value is error
    assert "Condition 'growth'" in " ".join(error.__notes__)
    assert not error.solution.converged
    assert error.solution(t=0.2)["u"] == pytest.approx(np.exp(0.2), rel=1e-6)
    error.solution.save(tmp_path / "best")
    assert fp.load(tmp_path / "best", growth(100))(t=0.2) == error.solution(t=0.2)


def test_a_key_error_is_not_told_to_write_torch():
    with pytest.raises(fp.ProblemError, match=r"KeyError: 'steel'$"):
        failing_after(0, KeyError("steel"))


def test_a_solution_in_place_of_a_model_is_told_how_to_go_on(solved_heat, heat):
    with pytest.raises(TypeError, match=r"not a Solution.*start=solution"):
        fp.solve(heat, solved_heat)


@pytest.mark.parametrize(
    "how", [(), (SMALL, fp.GaussNewton(20, points=64))], ids=["patches", "flow"]
)
def test_everything_works_in_inference_mode_but_training_a_model_built_there(how, tmp_path):
    with torch.inference_mode():
        problem = growth(1)
        fp.solve(problem, *how).save(tmp_path / "growth")
        solution = fp.load(tmp_path / "growth", problem)
        assert solution.converged
        assert solution.evaluate(lambda u_t: u_t, t=1) == pytest.approx(np.e, rel=1e-3)
        with pytest.raises(ValueError, match="Build it outside"):
            fp.solve(problem, fp.HCPINN(problem))


@pytest.mark.parametrize(
    ("name", "how"), [("Patches", ()), ("Adam", (SMALL, fp.Adam(2, points=8)))]
)
def test_a_notebook_shows_progress_and_a_pipe_does_not(name, how, monkeypatch, capsys):
    run = partial(fp.solve, growth(1), *how)
    run()
    assert not capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    run(progress=False)
    assert not capsys.readouterr().err
    run()
    assert name in capsys.readouterr().err


def test_the_limit_on_adaptive_steps_holds_without_asserts():
    program = """
import pytest, torch, flowpinn as fp
from flowpinn.models import ode_flow
ode_flow._MAX_ADAPTIVE_STEPS = 20
with pytest.raises(fp.IntegrationError, match="could not integrate"):
    fp.ODEFlow(4, method="adaptive_heun", rtol=1e-5)(torch.ones(1, 4, dtype=torch.float64))
"""
    subprocess.run([sys.executable, "-O", "-c", program], check=True)


def test_a_step_whose_jacobian_is_paid_for_is_finished(heat, monkeypatch):
    seconds, factorise = [0.0], torch.linalg.cholesky_ex

    def slow(matrix):
        seconds[0] += 100
        return factorise(matrix)

    monkeypatch.setattr(torch.linalg, "cholesky_ex", slow)
    monkeypatch.setattr(time, "perf_counter", lambda: seconds[0])
    (stage,) = fp.solve(heat, SMALL, fp.GaussNewton(5, points=64), seconds=4).history.stages
    assert (stage.steps, stage.reason) == (1, fp.StopReason.SECONDS)
