"""Time one step beside what it cannot be faster than, and write the table of docs/benchmarks.md.

    python benchmarks/step_cost.py            measure, record and print the ratios
    python benchmarks/step_cost.py --check    also exit with 1 if one misses its target

Run nothing else beside. `--compiled` adds torch.compile, which needs a C++ compiler and minutes.
"""

import copy
import json
import sys
import time
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

import torch

import flowpinn as fp
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.objective import Network, balanced_objective
from flowpinn.optim.levenberg_marquardt import DampedInverse
from flowpinn.training.batch_sampler import BatchSampler
from pages import markdown, replace_table
from process import apart, commit, peak_gigabytes

RESULT = Path(__file__).parent / "results" / "step_cost.json"
DEEP = partial(fp.ResPINN, width=64, blocks=10, layers=3, activation="wavelet")
NARROW = partial(fp.MLP, width=32, depth=7, activation="tanh")
GRADIENTS = {  # each paper's network and points, in float32, with the least speed-up
    "convection": (DEEP, 101**2, 1.0),
    "wave": (DEEP, 101**2, 1.5),
    "allen_cahn_case1": (NARROW, 16_384, 1.5),
    "kuramoto_sivashinsky": (NARROW, 16_384, 5.0),
}
SMALL = partial(fp.ResPINN, width=25, blocks=3)  # 2,051 weights on heat


class Nested(torch.nn.Module):
    """The same network, with nothing to go by but its `forward`."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, points):
        return self.model(points)


def seconds(*jobs, repeats=5):
    """The median for each. They take turns, so that a busy moment slows all alike."""
    times = [[] for _ in jobs]
    for _ in range(1 + repeats):
        for job, taken in zip(jobs, times, strict=True):
            began = time.perf_counter()
            job()
            taken.append(time.perf_counter() - began)
    return [median(taken[1:]) for taken in times]


def set_up(problem, model, stage):
    objective = balanced_objective(problem, Network(model))
    batch = objective.draw(*stage.point_counts(objective), Sampler(random_stream(Stream.TRAINING)))
    return objective, batch, stage.start(objective)


def speed_up(name, compiled):
    (build, points, _), problem = GRADIENTS[name], getattr(fp.catalog, name)()
    model, stage = build(problem, dtype=torch.float32), fp.LBFGS(points=points, boundary_points=128)
    nested, same, _ = set_up(problem, Nested(copy.deepcopy(model)), stage)
    _, batch, stepper = set_up(problem, model, stage)
    if compiled:  # block by block, so that one compilation serves them all
        torch.compiler.reset()
        for block in model.flow.fields:
            block.carry = torch.compile(block.carry, dynamic=False)
    theirs, ours = seconds(
        lambda: nested.network.gradient(nested.loss(same)),
        lambda: stepper.loss_and_gradient(batch),
        repeats=15,
    )
    return theirs / ours


def over_linear_algebra():
    """Real steps, with their new points and corrections, beside the Gram matrix and its factor."""
    heat, stage = fp.catalog.heat(), fp.GaussNewton()
    objective, batch, stepper = set_up(heat, SMALL(heat), stage)
    jacobian = objective.linearise(batch)[1]
    feed, steps = BatchSampler(objective, stage, random_stream(Stream.TRAINING), None), count(1)
    step, algebra = seconds(
        lambda: stepper.step(feed.batch(next(steps))),
        lambda: DampedInverse(jacobian).factorise(1),
        repeats=20,
    )
    return step / algebra


def time_and_memory(stage, points):
    heat = fp.catalog.heat()
    objective, batch, _ = set_up(heat, SMALL(heat), stage(points=points))
    start = objective.network.weights()

    def first_step():
        objective.network.assign(start)
        stage(points=points).start(objective).step(batch)

    return seconds(first_step, repeats=3)[0], peak_gigabytes()


def growth(stage):
    """From 4,096 to 40,960 points, each in a process of its own."""
    few, many = (apart(time_and_memory, stage, points) for points in (4096, 40_960))
    return many[0] / few[0], many[1] / few[1]


def measure(compiled):
    """Memory comes first, since a child's peak is never under its parent's size."""
    rows = []
    for stage in (fp.GaussNewton, fp.Adam):
        slower, larger = growth(stage)
        title = f"{stage.__name__}, 10 times the points"
        rows += [[f"{title}: time", "≤", 11, slower], [f"{title}: peak memory", "≤", 1.5, larger]]
    rows.append(["GaussNewton step, over its linear algebra", "≤", 1.5, over_linear_algebra()])
    for name, (_, _, target) in GRADIENTS.items():
        ratios = [speed_up(name, flag) for flag in [False] + [True] * compiled]
        rows.append([f"loss and gradient of `{name}`, speed-up", "≥", target, *ratios])
    return rows


def is_met(row):
    _, sense, target, *ratios = row
    return max(ratios) >= target if sense == "≥" else min(ratios) <= target


def table():
    def cells(row):
        title, sense, target, *ratios = row
        shown = [f"{ratio:.2f}" for ratio in ratios] + [""] * (2 - len(ratios))
        return [title, f"{sense} {target:g}", *shown, "met" if is_met(row) else "**missed**"]

    rows = json.loads(RESULT.read_text(encoding="utf-8"))["rows"]
    return markdown(["Ratio", "Target", "Plain", "Compiled", "Result"], map(cells, rows))


def main(flags):
    if set(flags) - {"--check", "--compiled"}:
        sys.exit(__doc__)
    result = {"commit": commit(), "threads": torch.get_num_threads()}
    result["rows"] = measure("--compiled" in flags)
    RESULT.write_text(json.dumps(result, ensure_ascii=False) + "\n", encoding="utf-8")
    replace_table("benchmarks.md", table())
    print(table())
    return int("--check" in flags and not all(map(is_met, result["rows"])))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
