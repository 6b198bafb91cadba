"""Many cells, each in a process of its own, on this machine or on Slurm."""

import math
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

import submitit
import torch

from experiments.cell import Cell
from flowpinn.arguments import positive_number, whole_number
from sweep import machine
from sweep.measure import run_cell
from sweep.store import Store

_PAPER = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Resources:
    """Where the cells run."""

    workers: int = 2
    """How many cells run at once."""
    threads: int = 1
    """Cores for each cell."""
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the networks train."""
    slurm: bool = False
    """Submit one job array to Slurm in place of local processes."""
    partition: str | None = None
    """The Slurm partition."""
    gigabytes: int = 32
    """Memory that a Slurm job asks for."""
    hours: float = 24
    """A cell that takes longer is stopped, and recorded as failed."""
    logs: Path = Path("runs/logs")
    """The folder for each cell's output."""

    def check(self) -> None:
        for name in ("workers", "threads", "gigabytes"):
            whole_number(name, getattr(self, name))
        positive_number("hours", self.hours)
        if self.slurm and not shutil.which("sbatch"):
            raise ValueError("--slurm needs sbatch, which is not here. Run this on a login node.")
        if self.device == "cuda" and not self.slurm and not torch.cuda.is_available():
            raise ValueError("torch finds no GPU here. Leave out --device, or add --slurm.")


def sweep(cells: Iterable[Cell], store: Store, resources: Resources) -> Iterator[Cell]:
    """Run each cell that is not finished, once and in order, and yield it when it has a record."""
    unique = {cell.config: cell for cell in cells}.values()
    waiting = (cell for cell in unique if not store.is_finished(cell.config))
    executor, work = _executor(resources), partial(_work, store=store, resources=resources)
    running: dict[submitit.Job[None], Cell] = {}
    while True:
        # Slurm limits an array by itself; the local executor would start everything at once.
        room = None if resources.slurm else resources.workers - len(running)
        if batch := list(islice(waiting, room)):
            running.update(zip(executor.map_array(work, batch), batch, strict=True))
        if not running:
            return
        time.sleep(0.2)
        for job in [job for job in running if job.done()]:
            cell = running.pop(job)
            if not store.is_finished(cell.config) and job.exception() is not None:
                cause = f"its process ended without a result; see the log of job {job.job_id}"
                store.write(cell.config, {"commit": machine.commit(), "failure": cause})
            yield cell


def _executor(resources: Resources) -> submitit.Executor:
    executor = submitit.AutoExecutor(resources.logs, "slurm" if resources.slurm else "local")
    search_path = os.pathsep.join(filter(None, [str(_PAPER), os.environ.get("PYTHONPATH")]))
    os.environ["PYTHONPATH"] = search_path  # jobs inherit it, and must import the experiments
    executor.update_parameters(timeout_min=math.ceil(60 * resources.hours))
    if resources.slurm:
        executor.update_parameters(
            name="flowpinn",
            cpus_per_task=resources.threads,
            gpus_per_node=1 if resources.device == "cuda" else None,
            mem_gb=resources.gigabytes,
            slurm_partition=resources.partition,
            slurm_array_parallelism=resources.workers,
        )
    return executor


def _work(cell: Cell, store: Store, resources: Resources) -> None:
    torch.set_num_threads(resources.threads)
    run_cell(cell, store, resources.device)
