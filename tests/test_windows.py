import dataclasses
from functools import partial

import numpy as np
import pytest
import torch
from support import PI, own_module, press_ctrl_c

import flowpinn as fp
from flowpinn.training import windows as marching

QUICK = fp.GaussNewton(25, points=256)
SMALL = partial(fp.ResPINN, width=10)


def swing(end=24):
    conditions = {"swing": fp.Equation(lambda u, u_tt: u_tt + u), "start": fp.Initial(u=1, u_t=0)}
    return fp.Problem(fp.Box(t=(0, end)), ["u"], conditions, reference=lambda t: torch.cos(t))


def test_windows_hand_over_values_and_velocities_and_return_one_solution():
    solution = fp.solve(swing(), SMALL, QUICK, windows=[5, 11, 18])
    assert solution.converged
    t = np.random.default_rng(0).uniform(-0.01, 24.01, 200)
    np.testing.assert_allclose(solution(t=t)["u"], np.cos(t), atol=1e-5)
    np.testing.assert_allclose(solution.evaluate(lambda u_t: u_t, t=t), -np.sin(t), atol=1e-5)
    assert [stage.window for stage in solution.history.stages] == [1, 2, 3, 4]
    assert solution.history.steps[-1] == sum(stage.steps for stage in solution.history.stages)


@pytest.mark.parametrize(
    "build",
    [
        partial(fp.HCPINN, width=8),
        partial(fp.OPINN, width=8, adjoint=True, method="euler", dtype=torch.float32),
        lambda problem: own_module(),
    ],
    ids=["hard", "adjoint-float32", "own"],
)
def test_any_model_marches_and_comes_back_from_its_file(heat, build, tmp_path):
    model = build(heat)
    solution = fp.solve(heat, model, QUICK, windows=2)
    assert solution.errors()["u"].l2 < 1e-3
    solution.save(tmp_path / "windows")
    loaded = fp.load(tmp_path / "windows", heat, None if isinstance(model, fp.Model) else model)
    assert loaded.errors() == solution.errors()
    assert str(loaded) == str(solution)
    fp.plot.history(loaded)


def test_a_hard_model_keeps_its_walls_and_takes_later_starts_softly(heat):
    solution = fp.solve(heat, partial(fp.HCPINN, width=6), fp.GaussNewton(2, points=64), windows=2)
    assert abs(solution(t=np.linspace(0, 1, 9)[:, None], x=[0, 1])["u"]).max() < 1e-15
    assert solution(t=0, x=0.3)["u"] == pytest.approx(np.sin(0.3 * PI), abs=1e-15)
    assert np.isnan(solution.history.losses["start"][0])
    assert solution.history.losses["start"][-1] > 0


def test_a_time_derivative_on_the_boundary_alone_is_handed_over():
    conditions = {
        "steady": fp.Equation(lambda u_xx: u_xx),
        "start": fp.Initial(u=lambda x: x),
        "cold": fp.Dirichlet("x_min", u=0),
        "store": fp.Equation(lambda u_t, u_x: u_t + u_x, on="x_max"),
    }
    problem = fp.Problem(fp.Box(t=(0, 1), x=(0, 1)), ["u"], conditions)
    solution = fp.solve(problem, SMALL, QUICK, windows=torch.tensor([0.5]))
    assert solution(t=1, x=1)["u"] == pytest.approx(np.exp(-1), abs=1e-4)


def test_a_window_whose_inherited_weights_give_nan_starts_afresh():
    conditions = {
        "drain": fp.Equation(lambda u, u_t: u_t + 1.5 * u.sqrt()),
        "start": fp.Initial(u=1),
    }
    problem = fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions)
    solution = fp.solve(problem, partial(fp.HCPINN, width=12, depth=2), QUICK, windows=2)
    assert solution(t=1)["u"] == pytest.approx(0.25**2, abs=1e-4)


def test_the_verdict_is_that_of_the_worst_window():
    solution = fp.solve(swing(400), partial(fp.MLP, width=3), QUICK, windows=[1])
    assert not solution.converged
    assert solution.verdict.where["t"] >= 1


def test_ctrl_c_keeps_the_finished_windows():
    def build(window):
        if window.domain.bounds["t"][0] == 4 and presses:
            raise presses.pop()
        return SMALL(window)

    presses = [KeyboardInterrupt]
    solution = fp.solve(swing(12), build, QUICK, windows=3)
    assert solution.history.stop_reason is fp.StopReason.INTERRUPTED
    assert not solution.converged
    assert solution(t=3)["u"] == pytest.approx(np.cos(3), abs=1e-5)


def test_ctrl_c_during_a_windows_verdict_trains_no_later_one(monkeypatch):
    press_ctrl_c(monkeypatch, marching, "judge_after")
    history = fp.solve(swing(12), SMALL, fp.GaussNewton(2, points=32), windows=3).history
    assert (history.stop_reason, history.steps[-1]) == (fp.StopReason.INTERRUPTED, 2)


def test_windows_are_refused_where_time_does_not_march(heat):
    both_ends = {**swing().conditions, "start": fp.Dirichlet(["t_min", "t_max"], u=1)}
    with pytest.raises(fp.ProblemError, match=r"'start'.*march forward"):
        fp.solve(dataclasses.replace(swing(), conditions=both_ends), windows=2)
    steady = fp.Problem(fp.Box(x=(0, 1)), ["u"], {"zero": fp.Equation(lambda u: u)})
    with pytest.raises(fp.ProblemError, match="axis named 't'"):
        fp.solve(steady, windows=2)
    for windows in (0, 0.5, [0.7, 0.2], [1], 10**6):
        with pytest.raises(ValueError, match="windows must be"):
            fp.solve(heat, windows=windows)
