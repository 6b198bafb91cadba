"""Train the paper's 125,000-weight ResPINN by two optimisers, and write the table of the docs.

    python benchmarks/large_network.py

It takes eight minutes. Run nothing else beside.
"""

import json
import warnings
from pathlib import Path

import flowpinn as fp
from pages import markdown, marked, replace_table, short
from process import apart, commit, peak_gigabytes

RESULT = Path(__file__).parent / "results" / "large_network.json"
PROBLEMS, SECONDS, GIGABYTES = ("convection", "reaction"), 120, 4
STAGES = {"Gauss-Newton": fp.GaussNewton(), "L-BFGS": fp.LBFGS(points=2048)}


def run(name, stage):
    problem = getattr(fp.catalog, name)()
    model = fp.ResPINN(problem, width=64, blocks=10, layers=3, alpha=0.1, activation="wavelet")
    with warnings.catch_warnings(action="ignore", category=fp.ConvergenceWarning):
        solution = fp.solve(problem, model, STAGES[stage], seconds=SECONDS)
    return {
        "error": solution.errors()["u"].l2,
        "steps": solution.history.stages[0].steps,
        "seconds": round(solution.history.stages[0].seconds),
        "gigabytes": round(peak_gigabytes(), 2),
    }


def row(name, runs):
    ours, theirs = (runs[stage] for stage in STAGES)
    met = ours["error"] < theirs["error"] and ours["gigabytes"] < GIGABYTES
    cells = (
        f"{short(each['error'])} in {each['steps']} steps, {each['seconds']} s, "
        f"{each['gigabytes']:.1f} GB"
        for each in (ours, theirs)
    )
    return [marked(f"`{name}`", met), *cells]


def table():
    runs = json.loads(RESULT.read_text(encoding="utf-8"))["runs"]
    return markdown(["Large network", *STAGES], (row(*each) for each in runs.items()))


def main():
    result = {"commit": commit()}
    result["runs"] = {name: {s: apart(run, name, s) for s in STAGES} for name in PROBLEMS}
    RESULT.write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
    replace_table("benchmarks.md", table())
    print(table())


if __name__ == "__main__":
    main()
