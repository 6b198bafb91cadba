from functools import partial

import pytest
import torch
from support import weights_of

import flowpinn as fp
from flowpinn.training.gauss_newton import _GaussNewtonStepper

SMALL = partial(fp.ResPINN, width=6)


def bent(push):
    """Past a load of 1 this column can buckle either way. A push to one side chooses."""
    conditions = {
        "column": fp.Equation(lambda u, u_xx: u_xx / torch.pi**2 + 2 * u - u**3 + push),
        "ends": fp.Dirichlet("boundary", u=0),
    }
    return fp.Problem(fp.Box(x=(0, 1)), ["u"], conditions)


@pytest.mark.parametrize("side", [1, -1])
def test_the_easier_problems_choose_the_branch(side):
    def loaded(load, push):
        column = fp.Equation(lambda u, u_xx: u_xx / torch.pi**2 + load * u - u**3 + side * push)
        return fp.Problem(fp.Box(x=(0, 1)), ["u"], {**bent(0).conditions, "column": column})

    easier, stage = [loaded(0, 1), loaded(1.5, 0.5)], fp.GaussNewton(25, points=128)
    solution = fp.solve(bent(0), SMALL, stage, through=easier)
    # The amplitude of one mode alone would be √(4/3); the third harmonic takes 0.02 off.
    assert side * solution(x=0.5)["u"] == pytest.approx(1.125, abs=0.01)
    assert [stage.remedy for stage in solution.history.stages] == [
        "easier problem 1",
        "easier problem 2",
        "",
    ]
    assert solution.history.stages[0].reason is fp.StopReason.TOLERANCE
    assert abs(fp.solve(bent(0), SMALL, stage)(x=0.5)["u"]) < 1e-3


def test_ctrl_c_in_an_easier_problem_ends_the_solve_and_its_checkpoint_resumes(
    tmp_path, monkeypatch
):
    run = partial(
        fp.solve, bent(0), SMALL, fp.GaussNewton(4, points=32), through=[bent(2), bent(1)]
    )
    calls, step = iter(range(6)), _GaussNewtonStepper.step

    def interrupted(self, batch):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return step(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(_GaussNewtonStepper, "step", interrupted)
        cut = run(checkpoint=tmp_path)
    assert [stage.steps for stage in cut.history.stages] == [4, 2]
    assert cut.history.stop_reason is fp.StopReason.INTERRUPTED
    assert torch.equal(weights_of(run(checkpoint=tmp_path).model), weights_of(run().model))
    for other in ([bent(2)], [bent(2), bent(-1)]):
        with pytest.raises(fp.SolutionFileError, match="other easier problems"):
            run(checkpoint=tmp_path, through=other)


def test_mistakes_are_refused_before_training(heat):
    with pytest.raises(TypeError, match="list of problems"):
        fp.solve(bent(0), through=[1, 0.5])
    with pytest.raises(ValueError, match="each needs the axes"):
        fp.solve(bent(0), through=[heat])
    with pytest.raises(ValueError, match="windows or through"):
        fp.solve(heat, through=[heat], windows=2)
