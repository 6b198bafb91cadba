"""Measure `fp.solve(problem)` on three axes or more, and in other units.

    python benchmarks/untuned.py                  run whatever has no recorded result
    python benchmarks/untuned.py own/drum units/  run again what starts with these words

The runs under own/ are timed, each as a process of its own: run nothing else beside them.
The tables go into docs/benchmarks.md.
"""

import json
import subprocess
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import flowpinn as fp
from own import DEVELOPMENT
from own.restated import FAMILIES, UNITS
from pages import markdown, marked, replace_table, short
from process import commit

RESULTS = Path(__file__).parent / "results" / "untuned"
TARGET, GOOD, WRONG = 1e-5, 1e-4, 1e-2
LIMIT, BUDGET = 120, 108  # seconds for the process, and for `solve` within it
STARVED = (1.5, 4, 10)
PROBLEMS = {name: DEVELOPMENT[name] for name in ("cooled_sphere", "drum", "plume", "beltrami")}


def scored(solution):
    return {
        "error": max(errors.l2 for errors in solution.errors().values()),
        "estimate": solution.verdict.error,
        "converged": solution.converged,
        "model": "patches" if isinstance(solution.model, fp.Patches) else "flow",
    }


def untuned(make, budgets):
    return [scored(fp.solve(make(), seconds=seconds)) for seconds in budgets]


def restated(family):
    """Errors are measured from the field's own zero, so that moving it cannot flatter them."""
    runs = []
    for units in UNITS.values():
        problem = family(**units)
        solution = fp.solve(problem)
        points = problem.domain.fixed_points(4096, fp.geometry.Stream.SCORING)
        exact = problem.reference_values(points)["u"].numpy()
        found = solution(**dict(zip(problem.axes, points.T.numpy(), strict=True)))["u"]
        error = np.linalg.norm(found - exact) / np.linalg.norm(exact - units["zero"])
        runs.append(scored(solution) | {"error": error})
    return runs


JOBS = {
    **{f"own/{name}": partial(untuned, make, [BUDGET]) for name, make in PROBLEMS.items()},
    **{f"starved/{name}": partial(untuned, make, STARVED) for name, make in PROBLEMS.items()},
    **{f"units/{name}": partial(restated, family) for name, family in FAMILIES.items()},
}


def path_of(job):
    return RESULTS / f"{job.replace('/', '-').replace(' ', '_')}.json"


def recorded(job):
    return json.loads(path_of(job).read_text()) if path_of(job).exists() else {"runs": []}


def record(job):
    began = time.perf_counter()
    runs = json.loads(subprocess.check_output([sys.executable, __file__, "--one", job]))
    result = {"commit": commit(), "seconds": round(time.perf_counter() - began, 1)}
    RESULTS.mkdir(exist_ok=True)
    path_of(job).write_text(json.dumps(result | {"runs": runs}) + "\n")


def problem_table():
    rows = []
    for name in PROBLEMS:
        result = recorded(f"own/{name}")
        for run in result["runs"]:
            is_met = run["error"] <= TARGET and result["seconds"] <= LIMIT
            cells = [short(run["error"]), f"{result['seconds']:.0f} s"]
            cells += ["yes" if run["converged"] else "no", run["model"]]
            rows.append([marked(f"`{name}`", is_met), *cells])
    return markdown(["More axes", "Error", "Time", "Converged", "Model"], rows)


def verdict_table():
    runs = [run for job in JOBS if not job.startswith("units/") for run in recorded(job)["runs"]]
    bands = {
        "under 1e-4": [run for run in runs if run["error"] < GOOD],
        "1e-4 to 1e-2": [run for run in runs if GOOD <= run["error"] <= WRONG],
        "over 1e-2": [run for run in runs if not run["error"] <= WRONG],
    }
    rows = [
        [band, str(len(found)), str(sum(run["converged"] for run in found))]
        for band, found in bands.items()
    ]
    return markdown(["True error", "Runs", "Reported as converged"], rows)


def units_table():
    rows = []
    for name in FAMILIES:
        if errors := [run["error"] for run in recorded(f"units/{name}")["runs"]]:
            rows.append([name, *map(short, errors), f"{max(errors) / min(errors):.1f}"])
    return markdown(["Restated", *UNITS, "Largest ratio"], rows)


def tables():
    return [problem_table(), verdict_table(), units_table()]


def main(words):
    jobs = [job for job in JOBS if job.startswith(tuple(words))]
    if words and not jobs:
        sys.exit(f"Nothing starts with {words}. Choose from {', '.join(JOBS)}.")
    for job in jobs or [job for job in JOBS if not recorded(job)["runs"]]:
        record(job)
        print(job, recorded(job), flush=True)
    for table in tables():
        replace_table("benchmarks.md", table)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        warnings.simplefilter("ignore", fp.ConvergenceWarning)
        print(json.dumps(JOBS[sys.argv[2]]()))
    else:
        main(sys.argv[1:])
