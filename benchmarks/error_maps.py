"""Compare `fp.diagnostics.error_map` with the true error, on briefly trained flows.

    python benchmarks/error_maps.py              every entry below, into docs/benchmarks.md
    python benchmarks/error_maps.py heat kdv     only these, which are printed and not recorded

The target is a ratio of found to true relative L2 error between 1/2 and 2, in every field.
"""

import json
import sys
import warnings
from pathlib import Path

import flowpinn as fp
from pages import markdown, marked, replace_table, short
from process import commit

RESULT = Path(__file__).parent / "results" / "error_maps.json"
# The entries of one or two axes, but for `poisson_2d_ms`, which needs PINNacle's files, and the
# other names of `convection` and `wave`.
NAMES = [
    *("convection", "reaction", "wave", "heat", "burgers_1d", "schrodinger", "gray_scott", "kdv"),
    *(
        "allen_cahn",
        "allen_cahn_case1",
        "allen_cahn_case2",
        "cahn_hilliard",
        "kuramoto_sivashinsky",
    ),
    *("poisson_2d_c", "poisson_2d_cg", "ns_2d_c", "ns_2d_cg", "cavity"),
]
STEPS = (5, 40)  # of Gauss-Newton: a flow that has barely begun, and one that is often accurate
SECONDS = 60  # for each correction
FACTOR = 2
NAMED = 3  # the most entries that a row lists by name


def measure(name: str, steps: int) -> dict:
    problem = fp.catalog.ENTRIES[name].problem()
    flow = fp.ResPINN(problem, width=14, blocks=2)
    solution = fp.solve(problem, flow, fp.GaussNewton(steps, points=768), progress=False)
    found = fp.diagnostics.error_map(problem, solution, seconds=SECONDS)
    true = {field: errors.l2 for field, errors in solution.errors().items()}
    return {
        "name": name,
        "steps": steps,
        "true": true,
        "ratios": {field: found.l2[field] / error for field, error in true.items()},
        "converged": found.converged,
    }


def is_met(run: dict) -> bool:
    return run["converged"] and all(1 / FACTOR <= r <= FACTOR for r in run["ratios"].values())


def row(runs: list[dict]) -> list[str]:
    """The extremes over all fields of these runs."""
    names = dict.fromkeys(f"`{run['name']}`" for run in runs)
    title = ", ".join(names) if len(names) <= NAMED else f"{len(names)} entries"
    true, ratios = ([x for run in runs for x in run[key].values()] for key in ("true", "ratios"))
    return [
        marked(title, all(map(is_met, runs))),
        str(len(runs)),
        f"{short(min(true))} to {short(max(true))}",
        f"{min(ratios):.3f} to {max(ratios):.3f}",
        "yes" if all(run["converged"] for run in runs) else "no",
    ]


def table(runs: list[dict] | None = None) -> str:
    runs = runs or json.loads(RESULT.read_text())["runs"]
    groups = ([run for run in runs if run["converged"] == each] for each in (True, False))
    header = ["Flows on", "Runs", "True error", "Found over true", "Correction converged"]
    return markdown(header, [row(group) for group in groups if group])


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"Unknown entries {sorted(unknown)}. Choose from {', '.join(NAMES)}.")
    runs = []
    for name in names or NAMES:
        for steps in STEPS:
            runs.append(measure(name, steps))
            print(*row(runs[-1:]), flush=True)
    if not names:
        RESULT.write_text(json.dumps({"commit": commit(), "runs": runs}, indent=1) + "\n")
        replace_table("benchmarks.md", table())
    print(f"\n{table(runs)}\n\n{sum(map(is_met, runs))} of {len(runs)} met")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fp.ConvergenceWarning)
    main(sys.argv[1:])
