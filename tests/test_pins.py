import dataclasses

import pytest
import torch
from support import PI

import flowpinn as fp
from flowpinn.geometry import Sampler, Stream, random_stream

RING = fp.Box(x=(0, 1), y=(0, 1)) - fp.Ball(x=0.5, y=0.5, radius=0.2)
LAPLACE = fp.Equation(lambda lap_u: lap_u)


def insulated(**conditions):
    bend = fp.Equation(lambda x, u_xx: u_xx + PI**2 * torch.cos(PI * x))
    conditions = {"bend": bend, "ends": fp.Neumann("boundary", u=0), **conditions}
    return fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions)


@pytest.mark.parametrize("stage", [None, fp.GaussNewton(25, points=128)], ids=["patches", "flow"])
def test_a_pin_fixes_a_level_that_was_free(stage):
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


def test_a_pin_in_time_is_refused():
    with pytest.raises(fp.ProblemError, match="holds at all times"):
        fp.Problem(RING * fp.Box(t=(0, 1)), ["u"], {"pde": LAPLACE, "pin": fp.Pin({"t": 0}, u=1)})


def test_a_saved_solution_knows_where_its_pin_was(tmp_path):
    problem = fp.Problem(RING, ["u"], {"pde": LAPLACE, "pin": fp.Pin({"x": 0.1, "y": 0.2}, u=1)})
    fp.solve(problem, stages=fp.Adam(1, points=64, sampler="grid")).save(tmp_path / "ring")
    fp.load(tmp_path / "ring", problem)
    for place in ({"x": 0.1, "y": 0.3}, {"x": 0.1}):
        moved = dataclasses.replace(problem, conditions={"pde": LAPLACE, "pin": fp.Pin(place, u=1)})
        with pytest.raises(fp.SolutionFileError, match="another problem"):
            fp.load(tmp_path / "ring", moved)


@pytest.mark.parametrize(
    ("pin", "message"),
    [
        (fp.Pin({"x": 0.5, "y": 0.5}, u=0), "x=0.5, y=0.5 is not in"),
        (fp.Pin({"z": 0}, u=0), "'z' is not an axis"),
        (fp.Pin((0, 0), u=0), "needs a number for some coordinates"),
        (fp.Pin({"x": float("nan")}, u=0), "needs a number for some coordinates"),
        (fp.Pin({"x": 0.1}), "gives no values"),
        (fp.Pin({"x": 0.1}, u_n=0), "has no normal"),
        (fp.Pin({"x": 0}, u=0), "whole face. Write fp.Dirichlet.'x_min'"),
    ],
)
def test_a_bad_pin_is_named(pin, message):
    with pytest.raises(fp.ProblemError, match=f"Condition 'pin': .*{message}"):
        fp.Problem(RING, ["u"], {"pde": LAPLACE, "pin": pin})
