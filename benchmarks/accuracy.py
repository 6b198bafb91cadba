"""Measure every accuracy target, and write the results into docs/benchmarks.md.

    python benchmarks/accuracy.py              run the cases that have no recorded result
    python benchmarks/accuracy.py heat wave    run these cases again

Each run is a process of its own, so its time and memory include start-up. Run nothing else beside.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from cases import CASES, Case

HERE = Path(__file__).parent
RESULTS = HERE / "results"
PAGE = HERE.parent / "docs" / "benchmarks.md"


def measure(case: Case, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        process = subprocess.Popen(case.command(seed, folder), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            sys.exit(f"{case.name} failed with seed {seed}.")
        metrics = json.loads(Path(folder, "metrics.json").read_text())
    return {
        "seed": seed,
        "error": max(errors["l2"] for errors in metrics["errors"].values()),
        "converged": metrics["converged"],
        "seconds": round(seconds, 1),
        "gigabytes": round(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, 2),
    }


def record(case: Case) -> None:
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=HERE, text=True)
    runs = [measure(case, seed) for seed in case.seeds]
    result = {"commit": commit.strip(), "cores": os.cpu_count(), "runs": runs}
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


def short(number: float) -> str:
    return f"{number:.1e}".replace("e-0", "e-")


def row(case: Case) -> str:
    runs = recorded_runs(case)
    cells = [f"`{case.name}`", short(case.target).replace(".0e", "e"), f"{case.seconds} s"]
    if runs:
        errors = [run["error"] for run in runs]
        cells += [
            f"**{short(median(errors))}**",
            ", ".join(map(short, errors)),
            f"{max(run['seconds'] for run in runs):.0f} s",
            f"{max(run['gigabytes'] for run in runs):.1f} GB",
            "met" if is_met(case) else "**missed**",
        ]
    else:
        cells += ["", "", "", "", "not run"]
    return f"| {' | '.join(cells)} |"


def table() -> str:
    header = "| Case | Target | Budget | Median | By seed | Slowest | Memory | Result |"
    return "\n".join([header, "|---" * 8 + "|", *map(row, CASES.values())])


def main(names: list[str]) -> None:
    if unknown := set(names) - set(CASES):
        sys.exit(f"Unknown cases {sorted(unknown)}. Choose from {', '.join(CASES)}.")
    for case in [CASES[n] for n in names] or [c for c in CASES.values() if not recorded_runs(c)]:
        record(case)
        print(row(case), flush=True)
    page = PAGE.read_text(encoding="utf-8")
    PAGE.write_text(re.sub(r"\| Case \|.*(\n\|.*)*", table(), page), encoding="utf-8")
    if missed := [name for name in names or CASES if not is_met(CASES[name])]:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main(sys.argv[1:])
