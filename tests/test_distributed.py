"""Two gloo processes on loopback take the steps that one takes. Each runs this file as a script."""

import os
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from support import growth, mixed_system, press_ctrl_c, relative, weights_of
from test_patches_runs import Killed, front, holed, noisy, stop_at_fit, swing
from torch import distributed

import flowpinn as fp
from flowpinn.communicator import Communicator
from flowpinn.errors import IntegrationError
from flowpinn.solution import journal
from flowpinn.training import gauss_newton, remedies

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback device")

FEW = {"points": 45, "boundary_points": 7}  # which do not divide evenly
SMALL = partial(fp.ResPINN, width=3)


def inverse():
    """Its one observation leaves the second process without a row."""
    conditions = {
        "decay": fp.Equation(lambda k, u, u_t: u_t + k * u),
        "start": fp.Initial(u=1),
        "seen": fp.Data({"t": [1.0], "u": [np.exp(-2)]}),
    }
    return fp.Problem(fp.Box(t=(0, 1)), ["u"], conditions, unknowns={"k": fp.Unknown(1.0)})


def on_heat(stage, model=SMALL, **options):
    return {"problem": fp.catalog.heat(), "model": model, "stages": stage, **options}


RULES = [fp.SelfAdaptive(), fp.NTKBalance(every=2)]
CASES = {
    "adam": on_heat(fp.Adam(5, batches=2, weighting=RULES, **FEW)),
    "soap": on_heat(fp.methods.SOAP(2, warmup=0, **FEW)),
    "lbfgs": on_heat(fp.LBFGS(5, **FEW), fp.HCPINN),
    "self-scaled": on_heat(fp.methods.SelfScaled(5, **FEW)),
    "ropinn": on_heat(fp.methods.RoPINN(1, **FEW)),
    "sequences": on_heat(
        fp.LBFGS(2, sampler="grid", **FEW),
        partial(fp.methods.PINNMamba, width=4, states=2, head=4, alignment=10),
    ),
    "gauss-newton": on_heat(fp.GaussNewton(4, resampling=fp.RAD(), **FEW), windows=2),
    "chunked": on_heat(fp.GaussNewton(3, **FEW), problem=mixed_system()),
    "wide": on_heat(fp.GaussNewton(3, **FEW), fp.ResPINN),
    "inverse": on_heat(fp.GaussNewton(4, **FEW), problem=inverse()),
    "nadam": on_heat(fp.TorchOptimizer(3, optimizer=torch.optim.NAdam, **FEW), weights={}),
    "flow": on_heat(
        fp.GaussNewton(2, **FEW), partial(fp.OPINN, width=3), through=[fp.catalog.heat()]
    ),
}
KILLED = on_heat(fp.GaussNewton(8, **FEW))


def outcome(name, group=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flowpinn.verdict.conclusion.TOLERANCE", 0)  # which skips its costly part
        if name == "chunked":
            patch.setattr(gauss_newton, "KEPT_ENTRIES", 0)
        solution = fp.solve(**CASES[name], group=group)
    trained = [record.training_loss for record in solution.history.records if record.step]
    return weights_of(solution.model), torch.tensor(trained, dtype=torch.float64).nan_to_num()


ON_PATCHES = {make.__name__: make for make in (swing, front, holed, noisy)}


def heads(make, **options):
    return fp.solve(make(), **{"tolerance": 1e-5} | options).model.heads.detach()


def share_patches(folder, group):
    found = {name: heads(make, group=group) for name, make in ON_PATCHES.items()}
    time.sleep(0.3 * group.rank())
    found["timed"] = heads(partial(swing, 100), seconds=0.3, group=group)
    for error in (Killed, KeyboardInterrupt):
        with pytest.MonkeyPatch.context() as patch:
            stop_at_fit(patch, 3, error)
            try:
                heads(swing, checkpoint=folder / "patches", group=group)
            except (Killed, SystemExit) as ended:
                found["interrupt"] = str(ended)
        distributed.barrier()
    found["resumed"] = heads(swing, checkpoint=folder / "patches", group=group)
    return found


def compare(folder, group):
    found = {name: outcome(name, group) for name in CASES}
    found["patches"] = share_patches(folder, group)
    time.sleep(0.3 * group.rank())  # so that their clocks would end the run at different steps
    timed = fp.solve(**on_heat(fp.Adam(10**9, **FEW)), seconds=0.5, group=group)
    found["timed"] = weights_of(timed.model)
    for steps in (4, 8):
        longer = on_heat(fp.GaussNewton(steps, **FEW), checkpoint=folder / "shared", group=group)
        found["resumed"] = weights_of(fp.solve(**longer).model)
    untuned = fp.solve(growth(10), seconds=3600, group=group)
    found["untuned"] = untuned(t=10)["u"].item()
    start = fp.solve(growth(2), stages=fp.GaussNewton(3, **FEW), group=group)
    narrow = partial(fp.ResPINN, width=4)
    remedied = fp.solve(growth(2), narrow, tolerance=1e-13, start=start, group=group)
    found["remedied"] = remedied.history.remedies, remedied(t=2)["u"].item()
    with pytest.MonkeyPatch.context() as patch:
        press_ctrl_c(patch, remedies, "judge")
        try:
            fp.solve(growth(10), weights={}, group=group)
        except SystemExit as error:
            found["interrupt"] = str(error)
    try:
        fp.solve(**on_heat(fp.Adam(2, points=8 + group.rank())), group=group)
    except RuntimeError as error:
        found["refusal"] = str(error)
    try:
        with Communicator(group).failing_together():
            if group.rank():
                raise IntegrationError("Mine.")
    except IntegrationError as error:
        found["failure"] = str(error)
    torch.save(found, folder / f"{group.rank()}.pt")


def die(folder, group):
    step, steps = gauss_newton._GaussNewtonStepper.step, []

    def fatal(self, batch):
        steps.append(1)
        if group.rank() == 1 and len(steps) == 5:
            os._exit(9)
        return step(self, batch)

    gauss_newton._GaussNewtonStepper.step, journal._INTERVAL, journal._PATIENCE = fatal, 0, 0
    fp.solve(**KILLED, checkpoint=folder / "run.safetensors", group=group)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """One pair of processes does everything, and then loses a member."""
    folder = tmp_path_factory.mktemp("job")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    members = [
        subprocess.Popen([sys.executable, __file__, folder, str(rank)], env=environment)
        for rank in range(2)
    ]
    try:
        codes = [member.wait(timeout=300) for member in members]
    finally:
        for member in members:
            member.kill()
    return folder, codes, [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("name", CASES)
def test_each_stage_matches_one_process(name, job):
    first, second = (found[name] for found in job[2])
    weights, losses = outcome(name)
    assert all(map(torch.equal, first, second))
    assert relative(first[1], losses) < 1e-9
    # SOAP's first eigenbases have null spaces, in which rounding alone decides the step.
    assert relative(first[0], weights) < (1e-2 if name == "soap" else 1e-9)


def test_two_processes_resume_a_checkpoint(job):
    unbroken = weights_of(fp.solve(**KILLED).model)
    assert all(relative(found["resumed"], unbroken) < 1e-9 for found in job[2])


def test_the_default_solve_gives_the_same_answer_in_both(job):
    first, second = (found["untuned"] for found in job[2])
    assert first == second == pytest.approx(np.exp(10), rel=1e-5)


@pytest.mark.parametrize("name", ON_PATCHES)
def test_patches_are_those_of_one_process(name, job):
    first, second = (found["patches"][name] for found in job[2])
    assert torch.equal(first, second)
    assert relative(first, heads(ON_PATCHES[name])) < 1e-6


def test_patches_run_out_of_time_and_are_interrupted_and_resumed_together(job):
    first, second = (found["patches"] for found in job[2])
    assert torch.equal(first["timed"], second["timed"])
    for found in (first, second):
        assert found["interrupt"].startswith("Interrupted")
        assert torch.equal(found["resumed"], found["swing"])


def test_a_flow_takes_the_same_remedies_in_both(job):
    first, second = (found["remedied"] for found in job[2])
    assert first == second == (["points by residual"], pytest.approx(np.exp(2), rel=1e-5))


def test_ctrl_c_between_runs_ends_the_job(job):
    assert all(found["interrupt"].startswith("Interrupted") for found in job[2])


def test_all_run_out_of_time_at_the_same_step(job):
    assert torch.equal(*(found["timed"] for found in job[2]))


def test_processes_that_make_different_calls_are_told_so(job):
    assert all("must make the same call" in found["refusal"] for found in job[2])


def test_a_flow_that_one_process_cannot_integrate_fails_in_both(job):
    first, second = (found["failure"] for found in job[2])
    assert first.startswith("Another process")
    assert second == "Mine."


def test_a_dead_process_ends_the_job_and_one_process_can_finish_it(job, monkeypatch):
    folder, codes, _ = job
    assert codes[0] != 0
    assert codes[1] == 9
    unbroken, steps, step = fp.solve(**KILLED), [], gauss_newton._GaussNewtonStepper.step
    monkeypatch.setattr(
        gauss_newton._GaussNewtonStepper, "step", lambda *a: steps.append(1) or step(*a)
    )
    resumed = fp.solve(**KILLED, checkpoint=folder / "run.safetensors")
    assert len(steps) == 4
    assert relative(weights_of(resumed.model), weights_of(unbroken.model)) < 1e-9


def test_anything_but_a_group_is_refused(heat):
    with pytest.raises(TypeError, match=r"group\.WORLD"):
        fp.solve(heat, group=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", fp.ConvergenceWarning)
    shared = Path(sys.argv[1])
    store = (shared / "store").as_uri()
    distributed.init_process_group("gloo", store, world_size=2, rank=int(sys.argv[2]))
    compare(shared, distributed.group.WORLD)
    die(shared, distributed.group.WORLD)
