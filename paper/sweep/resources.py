"""What a sweep may use, and how a job's process is started."""

import math
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from flowpinn.arguments import positive_number, whole_number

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

    @property
    def minutes(self) -> int:
        return math.ceil(60 * self.hours)

    def check(self) -> None:
        for name in ("workers", "threads", "gigabytes"):
            whole_number(name, getattr(self, name))
        positive_number("hours", self.hours)
        for command in ("sbatch", "srun", "squeue", "scancel") if self.slurm else ():
            if not shutil.which(command):
                raise ValueError(
                    f"--slurm needs {command}, which is not here. Run this on a login node."
                )
        if self.slurm and "SBATCH_JOB_NAME" in os.environ:
            raise ValueError("A sweep finds its jobs by their name, so unset SBATCH_JOB_NAME.")
        if self.device == "cuda" and not self.slurm and not torch.cuda.is_available():
            raise ValueError("torch finds no GPU here. Leave out --device, or add --slurm.")


def python_command(**variables: str) -> str:
    """The command for a Python that has these variables and can import the experiments."""
    search_path = os.pathsep.join(filter(None, [str(_PAPER), os.environ.get("PYTHONPATH")]))
    settings = (f"{name}={value}" for name, value in variables.items())
    return shlex.join(["env", f"PYTHONPATH={search_path}", *settings, sys.executable])
