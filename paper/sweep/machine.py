"""Where a run took place, and what it used there."""

import math
import platform
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

import flowpinn


def commit() -> str:
    """The checkout's commit, marked if the code that runs differs from it."""
    checkout, package = (
        Path(__file__).resolve().parents[2],
        Path(flowpinn.__file__).resolve().parent,
    )

    def git(*arguments: str) -> str:
        done = subprocess.run(["git", *arguments], cwd=checkout, capture_output=True, text=True)
        return done.stdout.strip()

    changed = git("status", "--porcelain", package.name, "paper/experiments", "paper/sweep")
    is_foreign = package.parent != checkout
    return (git("rev-parse", "--short=10", "HEAD") or "unknown") + "+changes" * bool(
        changed or is_foreign
    )


def hardware(device: str) -> dict[str, Any]:
    on_gpu = torch.device(device).type == "cuda"
    facts = getattr(torch.cpu, "get_capabilities", dict)()  # older versions of torch have none
    processor = facts.get("cpu_name", platform.machine())
    return {
        "device": torch.cuda.get_device_name(device) if on_gpu else processor,
        "threads": torch.get_num_threads(),
        "torch": str(torch.__version__),
    }


def gigaflops(device: str) -> int:
    """The speed of matrix products in float32, which can differ twofold on one processor."""
    square, best = torch.ones(512, 512, device=device), math.inf
    for _ in range(5):
        began = time.perf_counter()
        (square @ square)[0, 0].item()
        best = min(best, time.perf_counter() - began)
    return round(2 * len(square) ** 3 / best / 1e9)


def peak_megabytes(device: str) -> float:
    """The most memory held so far: by tensors on a GPU, otherwise by the whole process."""
    if torch.device(device).type == "cuda":
        return round(torch.cuda.max_memory_allocated(device) / 2**20, 1)
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit, 1)


@contextmanager
def interrupted_after(core_seconds: float | None) -> Iterator[Callable[[], bool]]:
    """Press Ctrl-C after this much processor time, and tell whether that has happened.

    `fp.solve` then returns its best state. Its own `seconds` are wall time, of which a run on a
    busy machine would get less use than its rivals.
    """
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, core_seconds or 0)
    try:
        yield lambda: bool(core_seconds) and signal.getitimer(signal.ITIMER_PROF)[0] == 0
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)
