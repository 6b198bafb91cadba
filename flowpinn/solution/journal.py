"""What the checkpoints of flows and of patches have in common."""

import time
from os import PathLike
from pathlib import Path

from flowpinn.atomic import names_a_folder
from flowpinn.errors import SolutionFileError
from flowpinn.solution.archive import CHECKPOINT, read_archive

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


def mismatch(path: Path, how: str) -> SolutionFileError:
    return SolutionFileError(
        f"{path} is the checkpoint of another solve: {how}. "
        "To start anew, name another file or delete this one."
    )
