"""Patches at the edges of what they take: odd problems, large ones, and solves that are cut off."""

import math

import numpy as np
import pytest
import torch
from support import stated
from test_patches import LAPLACE, LINE, SQUARE, assert_solved
from test_patches_runs import stop_at_fit, swing

import flowpinn as fp
from flowpinn.adaptive import passes
from flowpinn.adaptive.marching import March


def test_a_point_just_outside_a_thin_layer_has_the_value_on_its_wall():
    layer = fp.Equation(lambda u_x, u_xx: u_x - 1e-5 * u_xx)
    solution = fp.solve(stated(LINE, ["u"], [layer, fp.Dirichlet("boundary", u=lambda x: x)]))
    assert solution.converged
    assert solution(x=[1 + 1e-4, 1 + 4e-4])["u"] == pytest.approx([1, 1], abs=0.02)


@pytest.mark.parametrize(
    ("equation", "exact"),
    [
        (lambda u_xx: u_xx**3 + 8, lambda x: x * (1 - x)),
        (lambda u_x, u_xx: u_xx / u_x - 1, lambda x: x.exp()),
        (lambda u_x, u_xx: 3 * u_x**2 * u_xx - 1, lambda x: 0.75 * (1 + x) ** (4 / 3)),
    ],
    ids=["a cube", "a quotient", "p-Laplace"],
)
def test_an_equation_that_says_nothing_of_a_constant_is_solved(equation, exact):
    conditions = [fp.Equation(equation), fp.Dirichlet("boundary", u=exact)]
    assert_solved(stated(LINE, ["u"], conditions, exact))


def test_an_interface_at_one_time_keeps_what_it_states():
    joint = fp.Interface(lambda t: t - 1, momentum=lambda t, u_t: torch.where(t < 1, u_t, 2 * u_t))
    conditions = [fp.Equation(lambda u_tt: u_tt), fp.Initial(u=0, u_t=1), joint]
    assert_solved(stated(fp.Box(t=(0, 2)), ["u"], conditions, lambda t: t.minimum((1 + t) / 2)))


def test_a_disc_far_from_the_origin_is_solved():
    def exact(x, y):
        return 0.25 - (x - 5e6) ** 2 - (y - 5e6) ** 2

    conditions = [fp.Equation(lambda lap_u: lap_u + 4), fp.Dirichlet("boundary", u=0)]
    assert_solved(stated(fp.Ball(x=5e6, y=5e6, radius=0.5), ["u"], conditions, exact))


def test_a_problem_with_no_equation_goes_to_a_flow():
    x = np.linspace(0, 1, 30)
    problem = stated(LINE, ["u"], [fp.Data({"x": x, "u": x**2})])
    with pytest.raises(ValueError, match="need an equation"):
        fp.Patches(problem)
    assert fp.solve(problem, seconds=1)(x=0.5)["u"] == pytest.approx(0.25, abs=1e-2)


def test_every_row_of_a_table_of_30_000_counts_in_the_standard_error():
    rng = np.random.default_rng(0)
    x = rng.random(30_000)
    readings = fp.Data({"x": x, "u": 2 * x + rng.normal(0, 0.1, len(x))}, noise=0.1)
    conditions = [fp.Equation(lambda k, u_x: u_x - k), fp.Dirichlet("x_min", u=0), readings]
    solution = fp.solve(stated(LINE, ["u"], conditions, unknowns={"k": fp.Unknown(1.0)}))
    assert solution.standard_errors["k"] == pytest.approx(0.1 / math.sqrt(x @ x), rel=0.01)


def test_a_net_source_cannot_drain_through_the_small_cells_of_a_corner(monkeypatch):
    monkeypatch.setattr("flowpinn.adaptive.budget._MOST_WORK", 2.0)
    ell = fp.Box(x=(-1, 1), y=(-1, 1)) - fp.Box(x=(0, 1), y=(-1, 0))
    conditions = [
        fp.Equation(lambda x, y, lap_u: lap_u + x + y + 0.03),
        fp.Neumann("boundary", u=0),
        fp.Pin({"x": -0.5, "y": 0.5}, u=0),
    ]
    assert not fp.solve(stated(ell, ["u"], conditions)).converged


def test_more_seams_than_a_factor_can_hold_do_not_become_cells(monkeypatch):
    monkeypatch.setattr("flowpinn.adaptive.budget._MOST_WORK", 0.1)
    board = fp.Equation(lambda x, y, lap_u: lap_u + ((90 * x).floor() + (90 * y).floor()) % 2)
    solution = fp.solve(stated(SQUARE, ["u"], [board, fp.Dirichlet("boundary", u=0)]))
    assert len(solution.model.cells) < 1000


def test_a_shape_with_more_walls_than_a_factor_can_hold_is_refused(monkeypatch):
    monkeypatch.setattr("flowpinn.adaptive.setting._MOST_CELLS", 2)
    frame = SQUARE - fp.Box(x=(0.4, 0.6), y=(0.4, 0.6))
    with pytest.raises(fp.ProblemError, match="Simplify the shape, or pass a flow"):
        fp.solve(stated(frame, ["u"], [LAPLACE, fp.Dirichlet("boundary", u=0)]))


def test_a_checkpoint_keeps_a_finished_pass_while_the_next_is_under_way(monkeypatch, tmp_path):
    advanced = March.advanced

    def until_the_second_pass(state, setting):
        if state.slack == 1:
            raise KeyboardInterrupt
        return advanced(state, setting)

    with monkeypatch.context() as patch:
        patch.setitem(passes.AIMS, False, 1e-16)
        patch.setattr(March, "advanced", until_the_second_pass)
        assert fp.solve(swing(), checkpoint=tmp_path).converged
    resumed = fp.solve(swing(), checkpoint=tmp_path, seconds=1e-6)
    assert resumed.converged
    assert resumed(t=100)["u"] == pytest.approx(math.cos(100), abs=1e-7)


def test_a_call_after_one_that_ran_out_of_work_gets_as_much_again(monkeypatch, tmp_path):
    monkeypatch.setattr("flowpinn.adaptive.budget._MOST_WORK", 0.005)
    first, second = (fp.solve(swing(20), checkpoint=tmp_path).history for _ in range(2))
    assert first.stop_reason is second.stop_reason is fp.StopReason.LIMIT
    assert second.stages[1].steps >= first.stages[0].steps > 1


def test_easier_problems_that_are_cut_short_leave_no_checkpoint(monkeypatch, tmp_path):
    stop_at_fit(monkeypatch, 2, KeyboardInterrupt)
    fp.solve(swing(), through=[swing(0.9)], checkpoint=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_ctrl_c_twice_in_the_verdict_gives_the_fields_unjudged(monkeypatch):
    def press(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(passes, "judge_patches", press)
    solution = fp.solve(swing())
    assert solution.verdict.reason is fp.Reason.UNFINISHED
    assert solution(t=100)["u"] == pytest.approx(math.cos(100), abs=1e-7)
