"""Time one step beside what it cannot be faster than, and write the tables of docs/benchmarks.md.

    python benchmarks/step_cost.py            measure, record and print the ratios
    python benchmarks/step_cost.py --check    also exit with 1 if one misses its target

Run nothing else beside.
"""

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
from flowpinn.models.ode_flow import without_adjoint
from flowpinn.objective import Network, balanced_objective
from flowpinn.optim.levenberg_marquardt import DampedInverse
from flowpinn.training.batch_sampler import BatchSampler
from pages import MISSED, markdown, marked, replace_table
from process import apart, commit, peak_gigabytes

RESULT = Path(__file__).parent / "results" / "step_cost.json"
DEEP = partial(fp.ResPINN, width=64, blocks=10, layers=3, activation="wavelet")
NARROW = partial(fp.MLP, width=32, depth=7, activation="tanh")
CONTINUOUS = partial(fp.OPINN, width=64, layers=3, activation="wavelet")
GRADIENTS = {  # each paper's network and points, in float32, with the least speed-up
    "ResPINN on `convection`": (DEEP, "convection", 101**2, 3),
    "ResPINN on `wave`": (DEEP, "wave", 101**2, 1.5),
    "7 × 32 on `allen_cahn`": (NARROW, "allen_cahn", 16_384, 2),
    "7 × 32 on `kuramoto_sivashinsky`": (NARROW, "kuramoto_sivashinsky", 16_384, 5),
    "O-PINN, RK4": (CONTINUOUS, "convection", 101**2, 2),
    "O-PINN, dopri5": (partial(CONTINUOUS, method="dopri5"), "convection", 101**2, 2),
    "O-PINN, RK4 with the adjoint": (partial(CONTINUOUS, adjoint=True), "convection", 101**2, 2),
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


def speed_up(title, threads):
    """Seconds of nested autograd and of flowpinn, and the share of peak that flowpinn reaches."""
    torch.set_num_threads(threads)
    build, name, points, _ = GRADIENTS[title]
    problem, stage = getattr(fp.catalog, name)(), fp.LBFGS(points=points, boundary_points=128)
    model, square = build(problem, dtype=torch.float32), torch.ones(2048, 2048)
    # Nested autograd through the adjoint would be wrong.
    nested, same, _ = set_up(problem, Nested(without_adjoint(model)), stage)
    _, batch, stepper = set_up(problem, model, stage)
    jobs = (
        lambda: nested.network.gradient(nested.loss(same)),
        lambda: stepper.loss_and_gradient(batch),
        lambda: square @ square,
    )
    theirs, ours, product = seconds(*jobs, repeats=9)
    return theirs, ours, (operations(jobs[1]) / ours) / (operations(jobs[2]) / product)


def operations(job):
    """The floating-point operations of its matrix products."""
    with torch.profiler.profile(with_flops=True) as profile:
        job()
    return sum(event.flops for event in profile.events() if event.name.endswith("mm"))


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


def measure():
    """Memory comes first, since a child's peak is never under its parent's size."""
    limits = []
    for stage in (fp.GaussNewton, fp.Adam):
        slower, larger = growth(stage)
        title = f"{stage.__name__}, 10 times the points"
        limits += [[f"{title}: time", 11, slower], [f"{title}: peak memory", 1.5, larger]]
    limits.append(["GaussNewton step, over its linear algebra", 1.5, over_linear_algebra()])
    gradients = [
        [title, cores, *apart(speed_up, title, cores)] for title in GRADIENTS for cores in (1, 2)
    ]
    return {"limits": limits, "gradients": gradients}


def tables():
    result = json.loads(RESULT.read_text(encoding="utf-8"))
    gradients = []
    for title, cores, theirs, ours, share in result["gradients"]:
        target, times = GRADIENTS[title][-1], [f"{1000 * t:.0f} ms" for t in (theirs, ours)]
        cells = [str(cores), *times, f"{theirs / ours:.2f}", f"{share:.0%}"]
        gradients.append([marked(title, theirs / ours >= target), *cells])
    limits = [
        [marked(title, ratio <= target), f"{ratio:.2f}"]
        for title, target, ratio in result["limits"]
    ]
    header = ["Loss and gradient", "Cores", "Nested", "flowpinn", "Speed-up", "Of peak"]
    return [markdown(header, gradients), markdown(["Ratio", "Measured"], limits)]


def main(flags):
    if set(flags) - {"--check"}:
        sys.exit(__doc__)
    result = {"commit": commit(), **measure()}
    RESULT.write_text(json.dumps(result, ensure_ascii=False) + "\n", encoding="utf-8")
    for table in tables():
        replace_table("benchmarks.md", table)
        print(table, end="\n\n")
    return int("--check" in flags and MISSED in "".join(tables()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
