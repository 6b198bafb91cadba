"""Measure the accuracy of flows, and write the results into docs/benchmarks.md.

    python benchmarks/accuracy.py              run the cases that have no recorded result
    python benchmarks/accuracy.py mlp-heat     run these cases again

Each run is a process of its own, so its time and memory include start-up. Run nothing else beside.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from cases import CASES, Case
from pages import markdown, marked, replace_table, short
from process import commit, cost_of

RESULTS = Path(__file__).parent / "results"


def measure(case: Case, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        cost = cost_of(case.command(seed, folder))
        metrics = json.loads(Path(folder, "metrics.json").read_text())
    return {
        "seed": seed,
        "error": max(errors["l2"] for errors in metrics["errors"].values()),
        "converged": metrics["converged"],
        **cost,
    }


def record(case: Case) -> None:
    runs = [measure(case, seed) for seed in case.seeds]
    result = {"commit": commit(), "cores": os.cpu_count(), "runs": runs}
    (RESULTS / f"{case.name}.json").write_text(json.dumps(result, indent=1) + "\n")


def recorded_runs(case: Case) -> list[dict]:
    path = RESULTS / f"{case.name}.json"
    return json.loads(path.read_text())["runs"] if path.exists() else []


def is_met(case: Case) -> bool:
    """The median meets the target, no seed is over three times it, and all are within budget."""
    runs = recorded_runs(case)
    errors = [run["error"] for run in runs]
    within = all(r["seconds"] <= case.seconds and r["gigabytes"] <= case.gigabytes for r in runs)
    return (
        bool(runs) and median(errors) <= case.target and max(errors) <= 3 * case.target and within
    )


def row(case: Case) -> list[str]:
    if not (runs := recorded_runs(case)):
        return [f"`{case.name}`", "not run", "", "", ""]
    errors = [run["error"] for run in runs]
    return [
        marked(f"`{case.name}`", is_met(case)),
        short(median(errors)),
        ", ".join(map(short, errors)),
        f"{max(run['seconds'] for run in runs):.0f} s",
        f"{max(run['gigabytes'] for run in runs):.1f} GB",
    ]


def table() -> str:
    header = ["Case", "Median error", "By seed", "Longest time", "Memory"]
    return markdown(header, map(row, CASES.values()))


def main(names: list[str]) -> None:
    if unknown := set(names) - set(CASES):
        sys.exit(f"Unknown cases {sorted(unknown)}. Choose from {', '.join(CASES)}.")
    for case in [CASES[n] for n in names] or [c for c in CASES.values() if not recorded_runs(c)]:
        record(case)
        print(*row(case), flush=True)
    replace_table("benchmarks.md", table())
    if missed := [name for name in names or CASES if not is_met(CASES[name])]:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
