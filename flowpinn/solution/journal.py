"""What the checkpoints of flows and of patches have in common."""

import time
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from flowpinn.atomic import names_a_folder
from flowpinn.errors import SolutionFileError
from flowpinn.problem import Problem
from flowpinn.solution.archive import CHECKPOINT, read_archive
from flowpinn.solution.fingerprint import difference

PATCHES = "patches"
"""The key under which a file holds patches. One without it holds flows."""

_INTERVAL = 2.0  # seconds between writes
_PATIENCE = 20  # or this many times as long as a write takes


def checkpoint_path(path: str | PathLike[str]) -> Path:
    file = Path(path).expanduser()
    return file / "checkpoint.safetensors" if names_a_folder(path) else file


def holds_flows(path: str | PathLike[str]) -> bool:
    file = checkpoint_path(path)
    return file.exists() and PATCHES not in read_archive(file, CHECKPOINT)[1]


def next_write(began: float) -> float:
    """When to write again, after a write that `began` at that time and has just ended."""
    now = time.perf_counter()
    return now + max(_INTERVAL, _PATIENCE * (now - began))


def settings_of(problem: Problem, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A solver's settings with the problem's guesses and limits, which a fingerprint leaves out."""
    return {**settings, "unknowns": {n: [u.guess, *u.limits] for n, u in problem.scalars.items()}}


def check_same_solve(
    path: Path, description: Mapping[str, Any], problem: Problem, settings: Mapping[str, Any]
) -> None:
    """Raise unless a file is of this problem and these settings. One that it lacks was None."""
    if how := difference(description["problem"], problem):
        raise mismatch(path, how)
    for name, here in settings.items():
        if (there := description["settings"].get(name)) != here:
            raise mismatch(path, f"it had {name}={there}, not {here}")


def mismatch(path: Path, how: str) -> SolutionFileError:
    return SolutionFileError(
        f"{path} is the checkpoint of another solve: {how}. "
        "To start anew, name another file or delete this one."
    )
