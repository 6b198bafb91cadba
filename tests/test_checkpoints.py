"""A solve that is stopped and resumed ends exactly where an unbroken one does."""

import dataclasses
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from support import growth, own_module, weights_of

import flowpinn as fp
from flowpinn.training import checkpoint, remedies
from flowpinn.training.migration import migrate

DATA = Path(__file__).parent / "data"


def inverse():
    t = np.linspace(0, 1, 9)
    conditions = {
        "decay": fp.Equation(lambda k, u, u_t: u_t + k * u),
        "start": fp.Initial(u=1),
        "obs": fp.Data({"t": t, "u": np.exp(-2 * t)}),
    }
    unknowns = {"k": fp.Unknown(1.0, positive=True)}
    return fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions, unknowns=unknowns)


def small(problem):
    return fp.ResPINN(problem, width=3)


def adaptive(steps):
    rules = [fp.SelfAdaptive(), fp.GradientNormBalance(every=3)]
    return fp.Adam(steps, points=24, batches=3, weighting=rules)


def outcome(solution):
    history = solution.history
    stages = [(stage.steps, stage.evaluations, stage.reason) for stage in history.stages]
    return weights_of(solution.model).tolist(), solution.unknowns, history.loss.tolist(), stages


def warm_up(optimizer):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: np.sqrt(step + 1.0))


STAGES = {
    "adam-weighted": adaptive,
    "adam-r3": partial(fp.Adam, points=16, resampling=fp.R3()),
    "lbfgs": partial(fp.LBFGS, points=16),
    "lbfgs-redrawn": partial(fp.LBFGS, points=16, resample_every=7, weighting=fp.NTKBalance()),
    "gauss-newton": partial(fp.GaussNewton, points=16, resampling=fp.RAD(), corrections=1),
    "soap": partial(fp.methods.SOAP, points=16, warmup=4),
    "self-scaled": partial(fp.methods.SelfScaled, points=16, resample_every=7),
    "ropinn": partial(fp.methods.RoPINN, points=16, memory=3),
    "scheduled": partial(
        fp.TorchOptimizer, points=16, optimizer=torch.optim.NAdam, schedule=warm_up
    ),
}


@pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
def test_more_steps_give_what_an_unbroken_run_does(stage, tmp_path):
    run = partial(fp.solve, inverse(), small)
    run([fp.Adam(3, points=8), stage(11)], checkpoint=tmp_path / "run")
    stages = [fp.Adam(3, points=8), stage(25), stage(2)]
    assert outcome(run(stages, checkpoint=tmp_path / "run")) == outcome(run(stages))


def in_a_new_process(code, **options):
    imports = "import flowpinn as fp; from test_checkpoints import *; "
    return subprocess.Popen([sys.executable, "-c", imports + code], cwd=DATA.parent, **options)


def test_twenty_steps_a_new_process_and_twenty_more_are_forty(tmp_path):
    path = str(tmp_path / "run")
    assert not in_a_new_process(
        f"fp.solve(inverse(), small, adaptive(20), checkpoint={path!r})"
    ).wait()
    resumed = fp.solve(inverse(), small, adaptive(40), checkpoint=path)
    assert outcome(resumed) == outcome(fp.solve(inverse(), small, adaptive(40)))


def test_a_killed_process_resumes(tmp_path):
    path = tmp_path / "run"
    code = f"fp.solve(inverse(), small, fp.Adam(10**9, points=8), checkpoint={str(path)!r})"
    with in_a_new_process(code) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    stage = fp.Adam(300, points=8)
    assert path.exists()
    resumed = fp.solve(inverse(), small, stage, checkpoint=path)
    assert outcome(resumed) == outcome(fp.solve(inverse(), small, stage))


class Killed(BaseException):
    pass


def kill_at_write(monkeypatch, count):
    """Write after every step, and die in the middle of that write and of any later one."""
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", True)
    writes = iter(range(count - 1))

    def sync(descriptor):
        if next(writes, None) is None:
            os.ftruncate(descriptor, 100)
            raise Killed

    monkeypatch.setattr(os, "fsync", sync)


@pytest.mark.parametrize("write", [2, 5, 6, 12])
def test_a_kill_during_a_write_loses_only_that_write_in_any_window(write, monkeypatch, tmp_path):
    run = partial(fp.solve, growth(12), small, fp.GaussNewton(4, points=16), windows=3)
    with monkeypatch.context() as patch:
        kill_at_write(patch, write)
        with pytest.raises(Killed):
            run(checkpoint=tmp_path / "run")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert outcome(run(checkpoint=tmp_path / "run")) == outcome(run())


@pytest.mark.parametrize(("steps", "seconds"), [(2, None), (10**9, 1.5)])
def test_every_window_gets_the_steps_that_it_lacks(steps, seconds, tmp_path):
    run = partial(fp.solve, growth(12), small, windows=3)
    first = run(fp.Adam(steps, points=8), seconds=seconds, checkpoint=tmp_path / "run")
    stage = fp.Adam(max(stage.steps for stage in first.history.stages) + 3, points=8)
    assert outcome(run(stage, checkpoint=tmp_path / "run")) == outcome(run(stage))


def test_the_default_solve_resumes_among_its_remedies(monkeypatch, tmp_path):
    run = partial(fp.solve, growth(12), weights={})
    unbroken = run()
    assert unbroken.history.remedies
    with monkeypatch.context() as patch:
        kill_at_write(patch, unbroken.history.steps[-1] * 3 // 4)
        with pytest.raises(Killed):
            run(checkpoint=tmp_path)
    assert outcome(run(checkpoint=tmp_path)) == outcome(unbroken)


def test_a_default_solve_resumes_where_its_verdict_rounds_differently(monkeypatch, tmp_path):
    run = partial(fp.solve, growth(12), small, checkpoint=tmp_path)
    first, damping = run(), remedies.first_damping
    assert first.history.remedies == ["points by residual"]
    monkeypatch.setattr(remedies, "first_damping", lambda *a, **k: damping(*a, **k) * (1 + 1e-12))
    assert outcome(run()) == outcome(first)


def test_a_finished_run_is_read_back_and_a_module_of_ones_own_gets_its_weights(tmp_path):
    run = partial(fp.solve, inverse(), stages=fp.Adam(5, points=8), checkpoint=tmp_path / "run")
    first = run(own_module(inputs=1))
    assert outcome(run(own_module(inputs=1, seed=1), seconds=1e-9)) == outcome(first)


def test_a_run_that_ran_out_of_time_goes_on(tmp_path):
    run = partial(fp.solve, inverse(), small, checkpoint=tmp_path / "run")
    taken = run(fp.Adam(10**9, points=8), seconds=1).history.stages[0].steps
    stage = fp.Adam(taken + 5, points=8)
    assert outcome(run(stage)) == outcome(fp.solve(inverse(), small, stage))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "seed=0, not 1"),
        ({"tolerance": 1e-3}, "tolerance=None, not 0.001"),
        ({"problem": growth(12)}, "axes"),
        ({"problem": inverse().with_guesses({"k": 3})}, "unknowns"),
        ({"stages": fp.Adam(5, lr=0.1, points=8)}, "5 steps of Adam, with lr=0.001, not 0.1"),
        ({"stages": fp.Adam(4, points=8)}, "only more steps"),
        ({"model": fp.MLP}, "another size"),
        ({"model": partial(fp.ResPINN, width=3, activation="tanh")}, "another model"),
        ({"dtype": torch.float32}, "precision"),
    ],
)
def test_the_checkpoint_of_another_solve_is_refused_and_kept(changes, message, tmp_path):
    call = {"problem": inverse(), "model": small, "stages": fp.Adam(5, points=8)}
    fp.solve(**call, checkpoint=tmp_path / "run")
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(fp.SolutionFileError, match=message):
        fp.solve(**call | changes, checkpoint=tmp_path / "run")
    assert (tmp_path / "run").read_bytes() == before


def test_a_decaying_rate_cannot_be_stretched(tmp_path):
    stage = fp.Adam(3, points=8, final_lr=1e-5)
    fp.solve(inverse(), small, stage, checkpoint=tmp_path / "run")
    with pytest.raises(fp.SolutionFileError, match="over 3 steps"):
        fp.solve(inverse(), small, dataclasses.replace(stage, steps=6), checkpoint=tmp_path / "run")


def test_a_solution_file_is_never_taken_for_a_checkpoint(solved_heat, tmp_path):
    solved_heat.save(tmp_path / "heat")
    with pytest.raises(fp.SolutionFileError, match="not a flowpinn checkpoint"):
        fp.solve(solved_heat.problem, checkpoint=tmp_path / "heat")


def test_a_checkpoint_of_format_1_still_resumes(tmp_path):
    (tmp_path / "run").write_bytes((DATA / "decay-checkpoint-1.safetensors").read_bytes())
    run = partial(fp.solve, inverse(), small, adaptive(14))
    assert run(checkpoint=tmp_path / "run", seconds=1e-9).history.stages[0].steps == 10
    resumed, unbroken = run(checkpoint=tmp_path / "run"), run()
    assert resumed.history.steps[-1] == 14
    assert resumed.history.loss == pytest.approx(unbroken.history.loss, 1e-6)
    assert resumed.unknowns == pytest.approx(unbroken.unknowns, 1e-6)


def test_lbfgs_keeps_its_memory_from_a_checkpoint_of_format_1(tmp_path):
    (tmp_path / "run").write_bytes((DATA / "decay-lbfgs-checkpoint-1.safetensors").read_bytes())
    run = partial(fp.solve, inverse(), small, fp.LBFGS(9, points=16, memory=4))
    assert run(checkpoint=tmp_path / "run").history.loss == pytest.approx(run().history.loss, 1e-6)


@pytest.mark.parametrize(
    ("text", "stage"),
    [
        ("Adam(lr=np.float64(0.01), final_lr=1e-05) over 7 steps", fp.Adam(7, 0.01, final_lr=1e-5)),
        (
            "TorchOptimizer(optimizer=functools.partial(…, lr=0.5), schedule=…)",
            fp.TorchOptimizer(optimizer=partial(torch.optim.SGD, lr=0.5), schedule=warm_up),
        ),
        (
            "TorchOptimizer(optimizer=<bound method Setup.make of Setup(lr=0.1)>, batches=1)",
            fp.TorchOptimizer(optimizer=print),
        ),
        (
            "LBFGS(sampler='grid', resampling=R3(), weighting=(Huber(), NTKBalance(every=2)))",
            fp.LBFGS(sampler="grid", resampling=fp.R3(), weighting=[fp.Huber(), fp.NTKBalance(2)]),
        ),
    ],
)
def test_a_stage_as_older_formats_wrote_it_becomes_its_settings(text, stage):
    runs = {0: {"stages": [(text, 7)]}}
    migrate(2, runs)
    ((settings, _),) = runs[0]["stages"]
    assert len(settings) > 2
    assert settings == {name: stage.settings[name] for name in settings}


def test_a_stage_is_known_by_its_values_and_not_by_their_spelling(tmp_path):
    run = partial(fp.solve, inverse(), small, checkpoint=tmp_path)
    run(fp.Adam(3, lr=1.0, points=8, weighting=[fp.Huber()]))
    respelt = fp.Adam(5, lr=np.float64(1), points=8, weighting=(fp.Huber(),))
    assert run(respelt).history.stages[0].steps == 5


def test_a_default_solve_that_now_chooses_other_stages_goes_on_from_the_best_state(
    monkeypatch, tmp_path
):
    run = partial(fp.solve, inverse(), small, checkpoint=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(fp.GaussNewton, "obstacle", lambda *_: "as if the model were too large")
        kill_at_write(patch, 200)
        with pytest.raises(Killed):
            run()
    earlier = fp.solve(inverse(), small, fp.Adam(199))
    resumed = run(seconds=1e-9)
    assert resumed.history.stages[0].name == "GaussNewton"
    assert resumed.unknowns == pytest.approx(earlier.unknowns, rel=0.02)
    assert resumed(t=0.5)["u"] == pytest.approx(earlier(t=0.5)["u"], rel=0.02)


def test_a_checkpoint_that_cannot_be_written_does_not_cost_the_solution(monkeypatch, tmp_path):
    def full(descriptor):
        raise OSError("no space left")

    run = partial(fp.solve, inverse(), small, fp.Adam(5, points=8), checkpoint=tmp_path / "run")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space") as caught:
        run()
    assert caught.value.solution.history.steps[-1] == 1
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", False)
    with pytest.warns(UserWarning, match="brought up to date: no space"):
        assert run().history.steps[-1] == 5
