"""How much of a large solve on patches is dense algebra, and how fast that runs.

    python benchmarks/kernels.py

It takes about a minute, and writes its table in docs/benchmarks.md. Run nothing else beside.
"""

import json
import math
import time
import timeit
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode

import flowpinn as fp
from pages import duration, markdown, marked, replace_table
from process import apart, commit
from solver import rippled, warm_up

RESULTS = Path(__file__).parent / "results" / "kernels.json"
SPEED_UP = 1.6  # that we want of a second core
_FREQUENCY = 24  # which takes a thousand cells
_SIDE = 2048  # of the product whose rate counts as the peak


def operations(name, arguments, result):
    """The floating-point operations of a dense kernel, or 0 for any other function."""
    match name:
        case "matmul" | "__matmul__":
            return 2 * result.numel() * arguments[0].shape[-1] * (not arguments[0].is_sparse)
        case "addmm_" | "baddbmm_":
            return 2 * result.numel() * arguments[1].shape[-1] * (not arguments[1].is_sparse)
        case "linalg_solve_triangular":
            return result.numel() * arguments[0].shape[-1]
        case "linalg_cholesky_ex":
            return arguments[0].numel() * arguments[0].shape[-1] / 3
        case "linalg_qr":
            *batch, rows, columns = arguments[0].shape
            return math.prod(batch) * 2 * columns**2 * (rows - columns / 3)
    return 0


class Kernels(TorchFunctionMode):
    """Within it, the time and the operations of the dense kernels are summed."""

    def __init__(self):
        super().__init__()
        self.seconds = self.operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        began = time.perf_counter()
        result = function(*args, **(kwargs or {}))
        seconds = time.perf_counter() - began
        if count := operations(function.__name__, args, result):
            self.seconds, self.operations = self.seconds + seconds, self.operations + count
        return result


def measured(cores):
    """The quickest of three solves, since the watch on the kernels slows everything else."""
    torch.set_num_threads(cores)
    problem, square = rippled(_FREQUENCY), torch.ones(_SIDE, _SIDE, dtype=torch.float64)
    warm_up()
    seconds = min(timeit.repeat(lambda: fp.solve(problem), number=1, repeat=3))
    with Kernels() as kernels:
        fp.solve(problem)
    peak = 2 * _SIDE**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=3))
    rate = kernels.operations / kernels.seconds
    return {"seconds": seconds, "in kernels": kernels.seconds, "rate": rate, "peak": peak}


def table():
    one, two = json.loads(RESULTS.read_text())["runs"]
    runs = {"1": one, marked("2", one["seconds"] >= SPEED_UP * two["seconds"]): two}
    rows = [
        [
            title,
            duration(run["seconds"]),
            f"{one['seconds'] / run['seconds']:.2f}",
            f"{run['in kernels'] / run['seconds']:.0%}",
            f"{run['rate'] / run['peak']:.0%} of {run['peak'] / 1e9:.0f} Gflop/s",
        ]
        for title, run in runs.items()
    ]
    return markdown(["Cores", "Time", "Speed-up", "In dense kernels", "Their rate"], rows)


if __name__ == "__main__":
    runs = [apart(measured, cores) for cores in (1, 2)]
    RESULTS.write_text(json.dumps({"commit": commit(), "runs": runs}) + "\n")
    replace_table("benchmarks.md", table())
