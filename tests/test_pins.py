import dataclasses

import pytest
import torch
from support import PI, Formula

import flowpinn as fp
from flowpinn.geometry import Sampler, Stream, random_stream

RING = fp.Box(x=(0, 1), y=(0, 1)) - fp.Ball(x=0.5, y=0.5, radius=0.2)
LAPLACE = fp.Equation(lambda lap_u: lap_u)


def insulated(**conditions):
    bend = fp.Equation(lambda x, u_xx: u_xx + PI**2 * torch.cos(PI * x))
    conditions = {"bend": bend, "ends": fp.Neumann("boundary", u=0), **conditions}
    return fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions)


def test_a_pin_fixes_a_level_that_was_free():
    stage = fp.GaussNewton(25, points=128)
    assert not fp.solve(insulated(), stages=stage).converged
    solution = fp.solve(insulated(level=fp.Pin({"x": 0.5}, u=7)), stages=stage)
    assert solution.converged
    assert solution(x=[0, 1])["u"] == pytest.approx([8, 6], abs=1e-4)


def test_a_pin_holds_along_the_other_axes_wherever_the_shape_is():
    problem = fp.Problem(RING, ["u"], {"pde": LAPLACE, "line": fp.Pin({"x": 0.5}, u=lambda y: y)})
    x, y = problem.constraints[1].sample(64, Sampler(random_stream(Stream.PROBE))).points.T
    assert (x == 0.5).all()
    assert len(y.unique()) > 30
    assert (y - 0.5).abs().min() > 0.2


def test_a_pin_at_one_time_stands_in_for_a_start_but_rules_out_windows():
    conditions = {"decay": fp.Equation(lambda u, u_t: u_t + u), "seen": fp.Pin({"t": 0.5}, u=1)}
    problem = fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions)
    assert fp.solve(problem, Formula(lambda t: torch.exp(0.5 - t))).verdict.residual < 1e-12
    with pytest.raises(fp.ProblemError, match="rules out time windows"):
        fp.solve(problem, windows=2)


def test_a_saved_solution_knows_where_its_pin_was(tmp_path):
    problem = fp.Problem(RING, ["u"], {"pde": LAPLACE, "pin": fp.Pin({"x": 0.1, "y": 0.2}, u=1)})
    fp.solve(problem, stages=fp.Adam(1)).save(tmp_path / "ring")
    fp.load(tmp_path / "ring", problem)
    moved = {"pde": LAPLACE, "pin": fp.Pin({"x": 0.1, "y": 0.3}, u=1)}
    with pytest.raises(fp.SolutionFileError, match="another problem"):
        fp.load(tmp_path / "ring", dataclasses.replace(problem, conditions=moved))


@pytest.mark.parametrize(
    ("pin", "message"),
    [
        (fp.Pin({"x": 0.5, "y": 0.5}, u=0), "x=0.5, y=0.5 is not in"),
        (fp.Pin({"z": 0}, u=0), "'z' is not an axis"),
        (fp.Pin((0, 0), u=0), "needs a number for some coordinates"),
        (fp.Pin({"x": float("nan")}, u=0), "needs a number for some coordinates"),
        (fp.Pin({"x": 0}), "gives no values"),
        (fp.Pin({"x": 0}, u_n=0), "has no normal"),
    ],
)
def test_a_bad_pin_is_named(pin, message):
    with pytest.raises(fp.ProblemError, match=f"Condition 'pin': .*{message}"):
        fp.Problem(RING, ["u"], {"pde": LAPLACE, "pin": pin})
