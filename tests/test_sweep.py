"""A sweep runs each cell once, where it was asked to, and leaves no job that nobody waits for."""

import fcntl
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import slurm_stand_in
import torch

from experiments import rf
from experiments.cell import Cell
from sweep.resources import Resources
from sweep.store import Store
from sweep.submit import sweep

PAPER = Path(__file__).parent.parent / "paper"
QUICK = rf.cell("tiny", "reaction", "PINN")
PAIR = [rf.cell("tiny", "heat", "ResPINN", bits).config for bits in (32, 64)]
SRUN = """#!/bin/sh
while [ "$1" != --error ]; do shift; done
shift 2
exec "$@"
"""


def wait_until(condition):
    deadline = time.monotonic() + 120  # only so that a fault cannot hang the tests
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def python(tmp_path):
    """Starts a Python that hears Ctrl-C, and kills it and its children after the test."""
    started = []

    def start(*arguments):
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process, suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def test_a_sweep_records_failures_goes_on_and_skips_what_is_finished(tmp_path):
    store, resources = Store(tmp_path), Resources(logs=tmp_path / "logs")
    raising = Cell(lambda _: 1 / 0, replace(QUICK.config, seed=1))
    dying = Cell(lambda _: os._exit(9), replace(QUICK.config, seed=2))
    assert len(list(sweep([raising, dying, QUICK, QUICK], store, resources))) == 3
    assert "ZeroDivisionError" in store.read(raising.config)["failure"]
    assert "ended without a result" in store.read(dying.config)["failure"]
    assert [store.is_finished(cell.config) for cell in (raising, dying, QUICK)] == [0, 0, 1]
    assert list(sweep([QUICK], store, resources)) == []
    assert not store.is_finished(replace(QUICK.config, steps=3))


@pytest.mark.parametrize(
    ("chosen", "expected"), [(None, ["0", "1"]), ("GPU-8f2a, 3,-1", ["GPU-8f2a", "3"])]
)
def test_local_cells_share_the_gpus_that_the_user_allows(chosen, expected, tmp_path, monkeypatch):
    class Telling:
        """Stands in for a cell's set-up, and tells what the job sees as soon as it is loaded."""

        def __init__(self, path):
            self.command = f'printf %s "$CUDA_VISIBLE_DEVICES" > {shlex.quote(str(path))}'

        def __reduce__(self):
            return os.system, (self.command,)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if chosen:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    cells = [Cell(Telling(tmp_path / f"{at}"), config) for at, config in enumerate(PAIR)]
    list(sweep(cells, Store(tmp_path), Resources(device="cuda", logs=tmp_path / "logs")))
    assert [(tmp_path / f"{at}").read_text() for at in range(2)] == expected


ENDLESS = f"""
import sys
sys.path.insert(0, {str(PAPER)!r})
import fcntl, pathlib, time
from experiments import rf
from sweep.store import Store
from sweep.submit import Resources, sweep

def set_up(config):
    with open("alive", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        pathlib.Path("started").touch()
        time.sleep(600)

cell = rf.cell("tiny", "reaction", "PINN")._replace(set_up=set_up)
list(sweep([cell], Store(pathlib.Path.cwd()), Resources()))
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_a_local_cell_ends_with_its_sweep_and_leaves_no_record(ending, python, tmp_path):
    def is_gone():
        with (tmp_path / "alive").open() as file, suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True

    driver = python("-c", ENDLESS)
    wait_until((tmp_path / "started").exists)
    assert not is_gone()
    driver.send_signal(ending)
    wait_until(is_gone)
    driver.wait(120)
    assert Store(tmp_path).read(QUICK.config) is None


class Cluster:
    """The stand-ins for Slurm on the path, and the command that submits `PAIR` to them."""

    def __init__(self, folder, python):
        self.store, self.folder, self._python = Store(folder), folder / "slurm", python
        self.folder.mkdir()
        (self.folder / "calls").touch()
        (self.folder / "srun").write_text(SRUN)
        for name in ("sbatch", "squeue", "sacct", "scancel"):
            call = shlex.join([sys.executable, slurm_stand_in.__file__, str(self.folder), name])
            (self.folder / name).write_text(f'#!/bin/sh\nexec {call} "$@"\n')
        for path in self.folder.glob("s*"):
            path.chmod(0o755)

    @property
    def states(self):
        return slurm_stand_in.states(self.folder)

    def command(self, match="heat-ResPINN"):
        options = f"rf-table7 --scale tiny --match {match} --slurm --partition long --results ."
        return self._python(PAPER / "run.py", *options.split())

    def waiting_command(self, match="heat-ResPINN"):
        """The command, once it has submitted whatever it will."""
        driver = self.command(match)
        self.let_look(driver)
        return driver

    def let_look(self, driver):
        """Wait until the command has acted on the present states, or has ended."""

        def looks():
            calls = (self.folder / "calls").read_text().split()
            return calls.count("squeue") + calls.count("sacct")

        enough = looks() + 2
        wait_until(lambda: looks() >= enough or driver.poll() is not None)

    def put(self, job, state):
        (self.folder / "next").write_text(state)
        (self.folder / "next").replace(self.folder / f"{job}.state")

    def run(self, job):
        number, _, task = job.partition("_")
        ids = {"SLURM_ARRAY_JOB_ID": number, "SLURM_ARRAY_TASK_ID": task} if task else {}
        environment = os.environ | ids | {"SLURM_JOB_ID": number}
        subprocess.run(["bash", self.folder / f"{number}.sh"], env=environment, check=True)
        self.put(job, "COMPLETED")


@pytest.fixture
def cluster(tmp_path, python, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "slurm"), prepend=os.pathsep)
    return Cluster(tmp_path, python)


def test_the_command_submits_one_array_to_slurm(cluster):
    driver = cluster.waiting_command()
    for job in ("1_0", "1_1"):
        cluster.run(job)
    assert driver.wait(120) == 0
    submitted = (cluster.folder / "1.sh").read_text()
    for option in ("--array=0-1%2", "--partition=long", "--mem=32GB", "--time=1440"):
        assert option in submitted
    assert all(map(cluster.store.is_finished, PAIR))
    assert not list(cluster.store.folder.rglob("*.job"))


def test_ctrl_c_cancels_the_array_and_the_next_command_does_not_wait_for_it(cluster):
    driver = cluster.waiting_command()
    cluster.put("1_0", "RUNNING")
    driver.send_signal(signal.SIGINT)
    assert "Interrupted" in driver.communicate(timeout=120)[1]
    assert cluster.states == {"1_0": "COMPLETING", "1_1": "COMPLETING"}
    assert not any(map(cluster.store.read, PAIR))
    cluster.waiting_command()
    assert list(cluster.states) == ["1_0", "1_1", "2_0", "2_1"]


@pytest.mark.slow
def test_after_a_kill_only_the_cells_whose_jobs_have_ended_are_submitted_again(cluster):
    cluster.waiting_command().kill()
    cluster.put("1_0", "RUNNING")
    cluster.put("1_1", "NODE_FAIL")
    driver = cluster.waiting_command()
    assert list(cluster.states) == ["1_0", "1_1", "2"]
    for job in ("1_0", "2"):
        cluster.run(job)
    assert driver.wait(120) == 0
    assert all(map(cluster.store.is_finished, PAIR))


def test_ctrl_c_cancels_the_inherited_jobs_of_its_own_cells_alone(cluster):
    cluster.waiting_command().kill()
    driver = cluster.waiting_command(PAIR[1].name)
    driver.send_signal(signal.SIGINT)
    driver.wait(120)
    assert cluster.states == {"1_0": "PENDING", "1_1": "COMPLETING"}


def test_a_job_has_failed_only_once_it_has_ended(cluster):
    driver = cluster.waiting_command()
    for states in (["SUSPENDED", "REQUEUE_HOLD"], ["PREEMPTED", "REQUEUED"]):
        for job, state in zip(cluster.states, states, strict=True):
            cluster.put(job, state)
        cluster.let_look(driver)
        assert not any(map(cluster.store.read, PAIR))
    cluster.put("1_0", "OUT_OF_MEMORY")
    (cluster.folder / "1_1.state").unlink()
    assert "2 failed" in driver.communicate(timeout=120)[1]
    assert [cluster.store.read(config)["failure"][-3:] for config in PAIR] == ["1_0", "1_1"]


def test_while_slurm_does_not_answer_nothing_fails_or_is_submitted_again(cluster):
    driver = cluster.waiting_command()
    (cluster.folder / "down").touch()
    cluster.let_look(driver)
    driver.send_signal(signal.SIGINT)
    assert "could not be cancelled" in driver.communicate(timeout=120)[1]
    assert "would be submitted again" in cluster.command().communicate(timeout=120)[1]
    assert not any(map(cluster.store.read, PAIR))


def test_a_job_name_that_would_replace_the_sweeps_own_is_refused(cluster, monkeypatch):
    monkeypatch.setenv("SBATCH_JOB_NAME", "mine")
    with pytest.raises(ValueError, match="unset SBATCH_JOB_NAME"):
        Resources(slurm=True).check()
