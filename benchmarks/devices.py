"""The median time of a step of each stage, on heat in float64, at three sizes.

python benchmarks/devices.py [cpu|cuda]
"""

import statistics
import sys
import time
from functools import partial

import torch

import flowpinn as fp
from flowpinn.geometry import Stream, random_stream
from flowpinn.objective import Network, balanced_objective
from flowpinn.training.feed import Feed

SIZES = [(20, 2, 2048), (32, 3, 8192), (48, 4, 16_384)]  # width, blocks and points
STAGES = [partial(fp.Adam, 21), partial(fp.LBFGS, 21), partial(fp.GaussNewton, 7)]


def milliseconds(problem, model, stage):
    """Drawing the points is part of a step. Each step ends by reading its loss, so it is whole."""
    objective = balanced_objective(problem, Network(model))
    feed = Feed(objective, stage, random_stream(Stream.TRAINING), None)
    stepper, times = stage.start(objective), []
    for step in range(1, stage.steps + 1):
        began = time.perf_counter()
        stepper.step(feed.batch(step))
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


if __name__ == "__main__":
    device, problem = sys.argv[1] if len(sys.argv) > 1 else "cpu", fp.catalog.heat()
    print(torch.cuda.get_device_name() if device == "cuda" else f"{torch.get_num_threads()} cores")
    print("| Weights | Points | Adam | L-BFGS | Gauss-Newton |")
    for width, blocks, points in SIZES:
        build = partial(fp.ResPINN, problem, width=width, blocks=blocks)
        times = [milliseconds(problem, build().to(device), s(points=points)) for s in STAGES]
        cells = [f"{Network(build()).size:,}", f"{points:,}", *(f"{t:,.1f} ms" for t in times)]
        print("|", " | ".join(cells), "|", flush=True)
