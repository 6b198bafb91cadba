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
from pages import markdown, replace_table, short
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


def row(run: dict) -> list[str]:
    return [
        f"`{run['name']}`",
        str(run["steps"]),
        ", ".join(map(short, run["true"].values())),
        ", ".join(f"{ratio:.3f}" for ratio in run["ratios"].values()),
        "met" if is_met(run) else "**missed**" if run["converged"] else "**not converged**",
    ]


def table(runs: list[dict] | None = None) -> str:
    runs = runs or json.loads(RESULT.read_text())["runs"]
    header = ["Flow on", "Steps", "True error", "Found over true", "Result"]
    return markdown(header, map(row, runs))


def main(names: list[str]) -> None:
    if unknown := set(names) - set(NAMES):
        sys.exit(f"Unknown entries {sorted(unknown)}. Choose from {', '.join(NAMES)}.")
    runs = []
    for name in names or NAMES:
        for steps in STEPS:
            runs.append(measure(name, steps))
            print(*row(runs[-1]), flush=True)
    if not names:
        RESULT.write_text(json.dumps({"commit": commit(), "runs": runs}, indent=1) + "\n")
        replace_table("benchmarks.md", table())
    print(f"\n{table(runs)}\n\n{sum(map(is_met, runs))} of {len(runs)} met")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fp.ConvergenceWarning)
    main(sys.argv[1:])
