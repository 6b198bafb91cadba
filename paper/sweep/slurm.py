"""Cells as the jobs of a Slurm array, which a later sweep can find and wait for."""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import submitit
import torch

from experiments.cell import Cell, Config
from flowpinn.atomic import atomic_file
from sweep.measure import run_cell
from sweep.resources import Resources, python_command
from sweep.store import Store

# From any other state a job may still run. submitit takes SUSPENDED and REQUEUE_HOLD for ends.
# A job that is PREEMPTED and not requeued leaves the queue some minutes later.
_ENDS = frozenset(
    {
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "TIMEOUT",
    }
)
_LONGEST_INTERVAL = 60.0  # seconds between questions to Slurm


class Claim(NamedTuple):
    """A job, by the name of its array and its place there. Unlike its id, both are known early.

    It is written before the job is submitted, so that a sweep killed at any moment leaves no job
    that the next cannot find. The job removes it once the record is written.
    """

    array: str
    task: int


class SlurmJobs:
    """Submits the cells that no job has claimed, and waits for those and for the others."""

    pause = 1.0
    """Seconds between looks at the claims."""

    def __init__(self, store: Store, resources: Resources) -> None:
        self._store, self._resources = store, resources
        self.running: dict[Cell, Claim] = {}
        self._ids: dict[Claim, str] = {}
        self._began = self._due = time.monotonic()

    def start(self, waiting: Iterator[Cell]) -> None:
        """Take all the cells, since Slurm limits how many of an array run at once."""
        claims = {cell: _read_claim(self._store, cell.config) for cell in waiting}
        alive = self._alive(filter(None, claims.values()))
        if alive is None:
            raise SystemExit("Without squeue, jobs that are still queued would be submitted again.")
        self.running |= {cell: claim for cell, claim in claims.items() if claim in alive}
        # A job may have finished while Slurm was being asked.
        unclaimed = (cell for cell in claims if cell not in self.running)
        if cells := [cell for cell in unclaimed if not self._store.is_finished(cell.config)]:
            self._submit(cells)

    def ended(self) -> Iterator[tuple[Cell, str | None]]:
        """Each cell whose job has ended, with that job's name if it left no record."""
        alive = None
        if (now := time.monotonic()) >= self._due:
            self._due = now + min((now - self._began) / 10, _LONGEST_INTERVAL)
            alive = self._alive(self.running.values())
        # Claims are read after the queue, or a job that ended in between would seem lost.
        for cell, claim in list(self.running.items()):
            is_owed = _read_claim(self._store, cell.config) == claim
            if is_owed and (alive is None or claim in alive):
                continue
            del self.running[cell]
            _release(self._store, cell.config, claim)
            is_lost = is_owed or self._store.read(cell.config) is None
            name = self._ids.get(claim, f"{claim.task} of {claim.array}")
            yield cell, name if is_lost else None

    def close(self) -> None:
        """Cancel the jobs that are still queued or running."""
        alive = self._alive(self.running.values())
        ids = [self._ids[claim] for claim in self.running.values() if claim in (alive or ())]
        if alive is None or (ids and _ask("scancel", *ids) is None):
            names = " and ".join(sorted({claim.array for claim in self.running.values()}))
            raise SystemExit(
                f"The jobs named {names} could not be cancelled. The same command waits for them."
            )
        # Cancelled jobs linger in the queue, and the next sweep must not wait for their records.
        for cell, claim in self.running.items():
            _release(self._store, cell.config, claim)

    def _submit(self, cells: list[Cell]) -> None:
        resources, array = self._resources, f"flowpinn-{uuid.uuid4().hex[:12]}"
        executor = submitit.SlurmExecutor(resources.logs, python=python_command())
        executor.update_parameters(
            job_name=array,
            time=resources.minutes,
            cpus_per_task=resources.threads,
            gpus_per_node=1 if resources.device == "cuda" else None,
            mem=f"{resources.gigabytes}GB",
            partition=resources.partition,
            array_parallelism=resources.workers,
        )
        claims = [Claim(array, task) for task in range(len(cells))]
        for cell, claim in zip(cells, claims, strict=True):
            self.running[cell] = claim
            with atomic_file(self._store.claim_path(cell.config)) as file:
                file.write(json.dumps({"config": cell.config.to_data(), "job": claim}).encode())
        shared = [self._store] * len(cells), [resources] * len(cells)
        jobs = executor.map_array(_work, cells, claims, *shared)
        self._ids |= {claim: job.job_id for claim, job in zip(claims, jobs, strict=True)}

    def _alive(self, claims: Iterable[Claim]) -> set[Claim] | None:
        """The jobs of these claims' arrays that have not ended; None if Slurm does not answer.

        sacct would not do: it lags behind a submission, and some clusters keep no accounts.
        """
        if not (names := ",".join(sorted({claim.array for claim in claims}))):
            return set()
        options = ["--all", "--array", "--noheader", "--states=all", "--format=%j|%K|%i|%T"]
        if (listing := _ask("squeue", f"--name={names}", *options)) is None:
            return None
        alive = set()
        for array, task, job_id, state in (line.split("|") for line in listing.split()):
            claim = Claim(array, int(task) if task.isdigit() else 0)  # one cell makes no array
            self._ids[claim] = job_id
            if state not in _ENDS:
                alive.add(claim)
        return alive


def _ask(*command: str) -> str | None:
    """What a command of Slurm prints, or None if it fails."""
    # A user's defaults, such as SQUEUE_PARTITION, would hide jobs.
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    done = subprocess.run(command, env=plain, capture_output=True, text=True)
    if done.returncode:
        print(f"{command[0]} failed: {done.stderr.strip()}", file=sys.stderr)
        return None
    return done.stdout


def _read_claim(store: Store, config: Config) -> Claim | None:
    try:
        data = json.loads(store.claim_path(config).read_bytes())
    except FileNotFoundError:
        return None
    return Claim(*data["job"]) if data["config"] == config.to_data() else None


def _release(store: Store, config: Config, claim: Claim) -> None:
    if _read_claim(store, config) == claim:
        store.claim_path(config).unlink(missing_ok=True)


def _work(cell: Cell, claim: Claim, store: Store, resources: Resources) -> None:
    torch.set_num_threads(resources.threads)
    run_cell(cell, store, resources.device)
    _release(store, cell.config, claim)
