"""Measure `fp.solve(problem)` on problems of one or two axes, for docs/benchmarks.md.

    python benchmarks/patches.py targets    errors and times, against fixed targets
    python benchmarks/patches.py verdict    the estimate against the true error, at several budgets
    python benchmarks/patches.py scaling    ten times the cells, and a million points

Each runs whatever has no recorded result, or runs again the problems that are named after it.
Times are those of `fp.solve` alone, with its verdict. Run nothing else beside.
"""

import argparse
import json
import math
import os
import sys
import warnings
from functools import cache, partial
from pathlib import Path
from statistics import median

import flowpinn as fp
from own import BROUGHT, DEVELOPMENT, FRONTS, HELD_OUT, NIST, SINGULAR, UNSEEN
from pages import markdown, marked, replace_table, short
from process import apart, commit
from solver import built, ripples, scored_run, warm_up

RESULTS = Path(__file__).parent / "results" / "patches"
BUDGETS = [{"tolerance": tolerance, "seconds": 10} for tolerance in (1e-3, 1e-5, 1e-7)]
BUDGETS += [{"seconds": 0.05}, {"seconds": 0.5}]
WRONG, ROUNDING = 1e-2, 1e-12
STRAYED = 2e-3  # of the width, by which a shock may miss its place

_PERIODIC = ["allen_cahn", "allen_cahn_case1", "allen_cahn_case2", "kuramoto_sivashinsky", "kdv"]
_BROUGHT = ["reactor_280", "reactor_305", "growing_film", "long_wave", "long_wave_in_time"]
TARGETS = {  # the error, the seconds, and whether the verdict must be "converged"
    **dict.fromkeys(["convection", "wave", "heat", "reaction"], (1e-9, 1, False)),
    "burgers_1d": (1e-9, 5, False),
    **dict.fromkeys([*_PERIODIC, "gray_scott", "schrodinger"], (1e-7, 10, False)),
    "cahn_hilliard": (1e-6, 10, False),
    **dict.fromkeys([*_BROUGHT, "tracer_slug", "clad_rod", "diode"], (1e-5, 20, True)),
    **dict.fromkeys(NIST, (1e-6, 2, False)),
    **dict.fromkeys(UNSEEN, (1e-5, 20, True)),
    **dict.fromkeys(SINGULAR, (1e-6, 10, False)),
    "nist_steep_front": (1e-5, 30, False),
    "nist_kellogg": (1e-4, 30, False),
    **dict.fromkeys(FRONTS, (5e-3, 60, True)),
    "spreading_moisture": (1e-3, 60, False),
}
SETS = {
    "Physical units": BROUGHT,
    "Physical units, unseen": UNSEEN,
    "NIST, smooth": NIST,
    "NIST, singular or steep": SINGULAR,
    "Shocks and fronts": FRONTS,
}

# How far a reference may be off, where that is more than rounding.
ACCURACY = {
    # Finite elements: the worst field's change under coarsening, from docs/benchmarks.md.
    "poisson_2d_c": 2.4e-6,
    "poisson_2d_cg": 1.3e-5,
    "poisson_2d_ms": 1.8e-5,
    "ns_2d_c": 1.7e-4,
    "ns_2d_cg": 2.6e-4,
    "cavity": 2.6e-4,
    # Spectral: the distance from `refined(2)`, which scores the runs, to `refined(3)`.
    "allen_cahn": 1.7e-10,
    "allen_cahn_case1": 5.8e-11,
    "allen_cahn_case2": 9.5e-12,
    "cahn_hilliard": 3.7e-11,
    "kuramoto_sivashinsky": 3.7e-12,
    "gray_scott": 1.1e-12,
    "kdv": 3.2e-10,
    # The distance to a collocation with a tenth of the tolerance.
    "diode": 7e-12,
    # The distance to a second computation.
    "heart_fibre": 2.4e-10,
    "scrubber_film": 1.1e-10,
    "rod_withdrawal": 9.8e-11,
    "fermenter": 5.4e-12,
}


@cache
def judged():
    names = [*DEVELOPMENT, *HELD_OUT, *fp.catalog.ENTRIES]
    plane = [name for name in names if name == "poisson_2d_ms" or len(built(name).axes) <= 2]
    return [*plane, *BROUGHT, *NIST, *UNSEEN]


def recorded(job, name):
    path = RESULTS / f"{job}-{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def records(job, names):
    return {name: result for name in names if (result := recorded(job, name))}


def record(job, name, result):
    result = {"commit": commit(), "cores": os.cpu_count()} | result
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{job}-{name}.json").write_text(json.dumps(result, indent=1) + "\n")
    print(name, json.dumps(result), flush=True)


def solved(name, folder, **options):
    return {"options": options} | scored_run(name, folder, **options)


def targets(name, solve):
    runs, (error, seconds, _) = [solve(name)], TARGETS[name]
    if runs[0]["error"] > error or runs[0]["seconds"] > seconds:
        runs.append(solve(name, tolerance=error))
    return {"runs": runs}


def verdict(name, solve):
    return {"runs": [solve(name, **budget) for budget in BUDGETS]}


def _figure(number):
    return f"{number:.0f}" if number >= 100 else f"{number:.3g}" if number >= 1 else f"{number:.2g}"


def _cost(run):
    return [run.get("failure") or short(run["error"]), f"{_figure(run['seconds'])} s"]


def _judgement(run):
    estimate = "none" if run["estimate"] is None else short(run["estimate"])
    return [estimate + ", not converged" * (not run["converged"]), str(run["cells"] or "")]


def meets_target(name, result):
    """The last run, which may have had a `tolerance`, is accurate, and no run took too long."""
    (error, seconds, must_converge), last = TARGETS[name], result["runs"][-1]
    return (
        last["error"] <= error
        and all(each["seconds"] <= seconds for each in result["runs"])
        and (last.get("shock") or 0) <= STRAYED
        and (last["converged"] or not must_converge)
    )


def problem_row(name, result):
    default = result["runs"][0]
    return [marked(f"`{name}`", meets_target(name, result)), *_cost(default), *_judgement(default)]


def set_row(title, results):
    """A summary of the default call on each problem of a set."""
    runs = [result["runs"][0] for result in results.values()]
    errors, seconds = ([each[key] for each in runs] for key in ("error", "seconds"))
    return [
        marked(title, all(meets_target(*item) for item in results.items())),
        f"{sum(each['converged'] for each in runs)} of {len(runs)}",
        *(short(summary(errors)) for summary in (median, max)),
        *(f"{_figure(summary(seconds))} s" for summary in (median, max)),
    ]


def targets_tables():
    catalogue = records("targets", [name for name in TARGETS if name in fp.catalog.ENTRIES])
    problems = [problem_row(*item) for item in catalogue.items()]
    sets = [
        set_row(title, results)
        for title, names in SETS.items()
        if (results := records("targets", [name for name in names if name in TARGETS]))
    ]
    summaries = ["Median error", "Worst error", "Median time", "Longest time"]
    return [
        markdown(["Catalogue entry", "Error", "Time", "Estimated error", "Cells"], problems),
        markdown(["Set of problems", "Converged", *summaries], sets),
    ]


def verdict_row(title, results):
    runs = [(name, run) for name, result in results.items() for run in result["runs"]]
    wrong = sum(run["converged"] and run["over spread"] > WRONG for _, run in runs)
    estimated = [(name, run) for name, run in runs if run["estimate"] is not None]
    close = [
        run["over spread"] / 10 <= run["estimate"] <= 10 * run["over spread"]
        for name, run in estimated
        if not max(run["estimate"], run["over spread"])
        < max(ACCURACY.get(name, 0) * run["offset"], ROUNDING)
    ]
    failed, share = sum("failure" in run for _, run in runs), sum(close) / max(len(close), 1)
    left_out = [failed, len(runs) - len(estimated) - failed, len(estimated) - len(close)]
    counts = map(str, [len(results), len(runs), wrong, *left_out])
    within = f"{sum(close)} of {len(close)}, {share:.1%}"
    return [marked(title, not wrong and not failed and share >= 0.95), *counts, within]


def verdict_tables():
    groups = {
        "development problems": [name for name in judged() if name not in UNSEEN],
        "unseen problems": UNSEEN,
    }
    rows = [
        verdict_row(title, results)
        for title, names in groups.items()
        if (results := records("verdict", names))
    ]
    header = ["Verdicts on", "Problems", "Runs", "Wrongly converged", "Raised", "No estimate"]
    header += ["Too small to tell", "Estimate within a factor of 10"]
    return [markdown(header, rows)] if rows else []


def scaling_tables():
    if not (result := recorded("scaling", "ripples")):
        return []
    few, many = runs = result["runs"]
    sizes = [
        [f"k = {run['k']}", *_cost(run), f"{1000 * run['gigabytes']:.0f} MB", *_judgement(run)]
        for run in runs
    ]
    rows = []
    if (many["cells"] or 0) > (few["cells"] or math.inf):
        power = 1 / math.log10(many["cells"] / few["cells"])  # as if cost were a power of cells
        for title, key, limit in [("time", "seconds", 35), ("memory", "gigabytes", 15)]:
            ratio = (many[key] / few[key]) ** power
            growth = f"{_figure(ratio)} times the {title}"
            rows.append([marked("Ten times the cells", ratio <= limit), growth])
    slowest = max(run["evaluation"] for run in runs)
    rows.append([marked("Evaluating a million points", slowest <= 1), f"{_figure(slowest)} s"])
    header = ["sin kπx sin kπy", "Error", "Time", "Memory above import"]
    return [
        markdown([*header, "Estimated error", "Cells"], sizes),
        markdown(["Scaling", "Cost"], rows),
    ]


TABLES = {
    "targets": targets_tables,
    "verdict": verdict_tables,
    "scaling": scaling_tables,
}


def tables():
    return [table for make in TABLES.values() for table in make()]


def chosen(given):
    names = {"targets": TARGETS.keys, "verdict": judged}[given.job]()
    names = [name for name in names if given.pinnacle or name != "poisson_2d_ms"]
    if unknown := set(given.names) - set(names):
        sys.exit(f"Unknown problems {sorted(unknown)}. Choose from {', '.join(names)}.")
    return given.names or [name for name in names if given.again or not recorded(given.job, name)]


def measure(given):
    if given.job == "scaling":
        if given.again or given.k or not recorded("scaling", "ripples"):
            runs = [apart(ripples, k) for k in sorted(given.k or (6, 24))]
            record("scaling", "ripples", {"runs": runs})
    elif names := chosen(given):
        measured = {"targets": targets, "verdict": verdict}[given.job]
        warnings.simplefilter("ignore", fp.ConvergenceWarning)
        warm_up()
        for name in names:
            record(given.job, name, measured(name, partial(solved, folder=given.pinnacle)))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=TABLES)
    parser.add_argument("names", nargs="*", help="the problems to run, recorded or not")
    parser.add_argument("--again", action="store_true", help="run all, recorded or not")
    parser.add_argument("--pinnacle", metavar="FOLDER", help="PINNacle's files, for poisson_2d_ms")
    parser.add_argument("--k", nargs=2, type=int, help="scaling: the two sizes (default: 6 24)")
    given = parser.parse_intermixed_args()
    measure(given)
    for table in TABLES[given.job]():
        print(f"\n{table}")
        try:
            replace_table("benchmarks.md", table)
        except SystemExit as missing:
            print(f"\n{missing} Paste this one there.")


if __name__ == "__main__":
    main()
