"""Cells as processes on this machine, none of which outlives its sweep."""

import fcntl
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import submitit
import torch

from experiments.cell import Cell
from sweep.measure import run_cell
from sweep.resources import Resources, python_command
from sweep.store import Store


class LocalJobs:
    """Runs `workers` cells at a time, and shares the GPUs among them.

    submitit's processes are made to survive their parent. These wait on a lock that the sweep
    holds, and end when it is released, which the system does even if the sweep is killed.
    """

    pause = 0.2
    """Seconds between looks at the jobs."""

    def __init__(self, store: Store, resources: Resources) -> None:
        self._store, self._resources = store, resources
        self._gpus = _visible_gpus() if resources.device == "cuda" else [""]
        self.running: dict[submitit.Job[None], tuple[Cell, str]] = {}
        self._lifeline = tempfile.NamedTemporaryFile(prefix="flowpinn-sweep-")  # noqa: SIM115
        fcntl.flock(self._lifeline, fcntl.LOCK_EX)

    def start(self, waiting: Iterator[Cell]) -> None:
        """Take as many cells as there are idle workers."""
        resources, lifeline = self._resources, Path(self._lifeline.name)
        for cell in islice(waiting, resources.workers - len(self.running)):
            gpu = min(self._gpus, key=[used for _, used in self.running.values()].count)
            # submitit overwrites this variable, and its own option cannot name a GPU by its UUID.
            python = python_command(CUDA_VISIBLE_DEVICES=gpu)
            executor = submitit.LocalExecutor(resources.logs, python=python)
            executor.update_parameters(timeout_min=resources.minutes)
            self.running[executor.submit(_work, cell, self._store, resources, lifeline)] = cell, gpu

    def ended(self) -> Iterator[tuple[Cell, str | None]]:
        """Each cell whose job has ended, with that job's name if it left no record."""
        for job in [job for job in self.running if job.done()]:
            cell, _ = self.running.pop(job)
            # Without that file, `exception` would wait a quarter of a minute for it.
            is_lost = not job.paths.result_pickle.exists() or job.exception() is not None
            yield cell, job.job_id if is_lost else None

    def close(self) -> None:
        """End the jobs that are still running, and wait until they are gone."""
        self._lifeline.close()
        while not all(job.done() for job in self.running):
            time.sleep(self.pause)


def _visible_gpus() -> list[str]:
    """The GPUs that this process may use, as CUDA_VISIBLE_DEVICES would name them."""
    count, chosen = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = map(str, range(count)) if chosen is None else map(str.strip, chosen.split(","))
    return list(names)[:count]  # CUDA ignores the list from its first invalid entry on


def _work(cell: Cell, store: Store, resources: Resources, lifeline: Path) -> None:
    threading.Thread(target=_end_with_the_sweep, args=[lifeline], daemon=True).start()
    torch.set_num_threads(resources.threads)
    run_cell(cell, store, resources.device)


def _end_with_the_sweep(lifeline: Path) -> None:
    with suppress(FileNotFoundError), lifeline.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
    os._exit(1)
