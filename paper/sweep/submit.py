"""Many cells, each in a process of its own, on this machine or on Slurm."""

import time
from collections.abc import Generator, Iterable
from contextlib import closing

from experiments.cell import Cell
from sweep import machine
from sweep.local import LocalJobs
from sweep.resources import Resources
from sweep.slurm import SlurmJobs
from sweep.store import Store


def sweep(cells: Iterable[Cell], store: Store, resources: Resources) -> Generator[Cell, None, None]:
    """Run each cell that is not finished, once and in order, and yield it when it has a record.

    If it is interrupted or closed, it stops the jobs that it was waiting for.
    """
    unique = {cell.config: cell for cell in cells}.values()
    waiting = (cell for cell in unique if not store.is_finished(cell.config))
    with closing((SlurmJobs if resources.slurm else LocalJobs)(store, resources)) as jobs:
        while True:
            jobs.start(waiting)
            if not jobs.running:
                return
            time.sleep(jobs.pause)
            for cell, lost_job in jobs.ended():
                if lost_job and not store.is_finished(cell.config):
                    cause = f"its process ended without a result; see the log of job {lost_job}"
                    store.write(cell.config, {"commit": machine.commit(), "failure": cause})
                yield cell
