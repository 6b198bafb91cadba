"""Run PINNacle's tasks and the five harder problems, and write the table of docs/benchmarks.md.

    python benchmarks/tasks.py FOLDER             run the tasks that have no recorded result
    python benchmarks/tasks.py FOLDER kdv heat_nd run these again

FOLDER has PINNacle's two coefficient files. Each run is `flowpinn solve`, with its reference
already in the cache. Run nothing else beside.
"""

import json
import math
import os
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

import botella
import flowpinn as fp
from flowpinn.geometry import Stream
from flowpinn.solution.solution import Errors
from pages import markdown, marked, replace_table, short
from process import apart, commit, cost_of

RESULTS = Path(__file__).parent / "results" / "tasks"
GIGABYTES = 4


def needs(entry, folder):
    """The parameters that an entry cannot do without."""
    return {"folder": folder} if entry == "poisson_2d_ms" else {}


@dataclass(frozen=True)
class Task:
    """`measure` must be under `target`."""

    entry: str
    minutes: float
    target: float
    measure: str = "pooled"
    parameters: dict[str, float] = field(default_factory=dict)

    @property
    def name(self):
        return "-".join([self.entry, *map(str, self.parameters.values())])

    def settings(self, folder):
        return self.parameters | needs(self.entry, folder)


TASKS = {
    task.name: task
    for task in [
        *(Task(name, 5, 1e-5) for name in ("burgers_1d", "wave_1d_c", "poisson_nd", "heat_nd")),
        *(Task(f"poisson_2d_{kind}", 1 / 3, 1e-5) for kind in ("c", "cg", "ms")),
        *(Task(name, 1, 1e-4, "worst field") for name in ("ns_2d_c", "ns_2d_cg")),
        Task("cavity", 1, 1e-4, "gap to Botella", {"reynolds": 1000, "sharpness": math.inf}),
        Task("cavity", 5, 4e-3, "speed", {"reynolds": 5000, "sharpness": math.inf}),
        Task("allen_cahn", 5, 2e-5),
        Task("kdv", 5, 1e-4),
        Task("heat_2d_ms", 20, 1e-3),
        *(Task(name, 5, 5e-4) for name in ("poisson_3d_cg", "heat_2d_cg")),
        Task("gray_scott_2d", 5, 5e-4, "v"),
        Task("ginzburg_landau", 5, 5e-4, "worst field"),
        *(Task(name, 10, 1e-2) for name in ("heat_2d_vc", "wave_2d_cg")),
        Task("burgers_2d", 20, 3e-2),
        Task("burgers_2d", 20, 3e-2, parameters={"smoothing": 0.004}),
        Task("rayleigh_taylor", 20, 3e-2, "worst field"),
    ]
}


def measures(problem, fields, parameters):
    """Each kind of error of `fields`, a function of named coordinates to values by field."""
    points = problem.domain.fixed_points(2**14, Stream.SCORING)
    found = fields(**dict(zip(problem.axes, points.numpy().T, strict=True)))
    exact = {name: u.numpy() for name, u in problem.reference_values(points).items()}
    errors = {name: _relative(found[name], u) for name, u in exact.items()}
    errors["worst field"] = max(errors.values())
    errors["pooled"] = _relative(np.array([found[n] for n in exact]), np.array([*exact.values()]))
    if parameters.get("sharpness") == math.inf:  # as these are published
        x, y = np.meshgrid(*[np.linspace(0, 1, 256)] * 2)
        values, uniform = fields(x=x, y=y), problem.reference(x, y)[:2]
        # On the lid's corners the speed has no value.
        speeds = np.hypot(values["u"], values["v"]), np.hypot(*uniform)
        errors["speed"] = _relative(*(each[(y < 1) | (x % 1 > 0)] for each in speeds))
        if parameters["reynolds"] == botella.REYNOLDS:
            errors["gap to Botella"] = botella.largest_gap(fields)
    return errors


def _relative(found, exact):
    return Errors.between(found, exact).l2


def best_constant(task, folder):
    problem = getattr(fp.catalog, task.entry)(**task.settings(folder))
    exact = problem.reference_values(problem.domain.fixed_points(2**14, Stream.SCORING))

    def constants(**coordinates):
        shape = np.broadcast(*coordinates.values()).shape
        return {name: np.full(shape, u.mean().item()) for name, u in exact.items()}

    return measures(problem, constants, task.parameters)


def scored(task, folder, path):
    problem = getattr(fp.catalog, task.entry)(**task.settings(folder))
    solution = fp.load(path, problem)
    return {
        "errors": measures(problem, solution, task.parameters),
        "converged": solution.converged,
        "steps": sum(stage.steps for stage in solution.history.stages),
    }


def record(task, folder):
    result = {"commit": commit(), "processor": torch.cpu.get_capabilities()["cpu_name"]}
    result |= {"cores": os.cpu_count(), "best constant": apart(best_constant, task, folder)}
    settings = [f"--set={key}={value}" for key, value in task.settings(folder).items()]
    with tempfile.TemporaryDirectory() as out:
        command = ["-m", "flowpinn", "solve", task.entry, "--out", out, *settings]
        result |= cost_of([sys.executable, *command])
        result |= apart(scored, task, folder, Path(out, "solution.safetensors"))
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{task.name}.json").write_text(json.dumps(result, indent=1) + "\n")


def recorded(task):
    path = RESULTS / f"{task.name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def is_met(task, result):
    within = result["seconds"] <= 60 * task.minutes and result["gigabytes"] < GIGABYTES
    return result["errors"][task.measure] <= task.target and within


def row(task):
    if not (result := recorded(task)):
        return [f"`{task.name}`", task.measure, "not run", "", "", "", ""]
    has_target = "smoothing" not in task.parameters  # which trains on another equation
    return [
        marked(f"`{task.name}`", is_met(task, result) or not has_target),
        task.measure,
        *(short(result[key][task.measure]) for key in ("errors", "best constant")),
        f"{result['seconds']:.0f} s",
        f"{result['gigabytes']:.1f} GB",
        "yes" if result["converged"] else "no",
    ]


def table():
    header = ["Task", "Measure", "Error", "Best constant", "Time", "Memory", "Converged"]
    return markdown(header, map(row, TASKS.values()))


def main(folder, names):
    if unknown := set(names) - set(TASKS):
        sys.exit(f"Unknown tasks {sorted(unknown)}. Choose from {', '.join(TASKS)}.")
    for task in [TASKS[name] for name in names] or [t for t in TASKS.values() if not recorded(t)]:
        record(task, folder)
        print(*row(task), flush=True)
        replace_table("benchmarks.md", table())


if __name__ == "__main__":
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
