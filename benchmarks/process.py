"""What a command costs, start-up included."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path


def cost_of(command: Sequence[str]) -> dict[str, float]:
    """Its wall time and peak memory. That peak is never under the calling process's own size."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(command)}")
    return {
        "seconds": round(time.perf_counter() - began, 1),
        "gigabytes": round(_gigabytes(usage), 2),
    }


def apart(function, *arguments):
    """Call it in a new process, so that its memory counts towards no other job's peak."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gigabytes() -> float:
    """Of this process."""
    import resource  # which Windows lacks, where the tests still read the tables

    return _gigabytes(resource.getrusage(resource.RUSAGE_SELF))


def _gigabytes(usage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def commit() -> str:
    """The short name of HEAD, marked if the code differs from it. Records and docs may differ."""
    git = partial(subprocess.check_output, cwd=Path(__file__).parent.parent, text=True)
    changed = git(["git", "status", "--porcelain", "--", "*.py"])
    return git(["git", "rev-parse", "--short", "HEAD"]).strip() + "-dirty" * bool(changed)
