"""Measure `fp.solve(problem)` on problems of one or two axes, for docs/benchmarks.md.

    python benchmarks/patches.py against    beside release 0.5.1's default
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
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from statistics import geometric_mean

import flowpinn as fp
from own import BROUGHT, DEVELOPMENT, FRONTS, HELD_OUT, NIST, SINGULAR, UNSEEN
from pages import markdown, replace_table, short
from process import apart, commit
from solver import built, ripples

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results" / "patches"
RELEASE = "cf9e9d7"  # 0.5.1
SECONDS, SOONER, RUNGS = 40, 20, 3
LADDER = [float(f"1e-{digits}") for digits in range(2, 17)]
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

# How far a reference may be off, where that is more than rounding.
ACCURACY = {
    # Finite elements: the worst field's change under coarsening, from docs/reference.md.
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


def accuracy(name):
    return ACCURACY.get(name, ROUNDING)


@cache
def compared():
    names = [*DEVELOPMENT, *HELD_OUT, *fp.catalog.ENTRIES]
    return [name for name in names if name == "poisson_2d_ms" or len(built(name).axes) <= 2]


def judged():
    return [*compared(), *BROUGHT, *NIST, *UNSEEN]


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


@contextmanager
def worker(source, folder):
    """A function that solves by name, in one process that imports flowpinn from `source`."""
    command = [sys.executable, ROOT / "benchmarks" / "solver.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, env=os.environ | {"PYTHONPATH": str(source)}, **pipes
    ) as process:

        def answer():
            if not (line := process.stdout.readline()):
                sys.exit(f"The process that solves with {source} ended with {process.wait()}.")
            return json.loads(line)

        def solve(name, **options):
            request = {"name": name, "folder": folder} | options
            print(json.dumps(request), file=process.stdin, flush=True)
            return {"options": options} | answer()

        if not (found := Path(answer())).resolve().is_relative_to(source.resolve()):
            sys.exit(f"flowpinn was to come from {source}, but came from {found}.")
        yield solve


@contextmanager
def released_worker(folder):
    with tempfile.TemporaryDirectory() as copy:
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", copy], input=archive, check=True)
        with worker(Path(copy, "src"), folder) as solve:
            yield solve


def against(name, solve, released, reuse):
    earlier = reuse and recorded("against", name)
    old = earlier["0.5.1"] if earlier else released()(name, seconds=SECONDS)
    runs = [solve(name, seconds=SECONDS)]
    for tolerance in [rung for rung in LADDER if rung <= old["error"]][:RUNGS]:
        runs.append(solve(name, seconds=SECONDS, tolerance=tolerance))
        if runs[-1]["error"] <= old["error"]:
            break
    return {"0.5.1": old, "reused": bool(earlier), "runs": runs}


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
    return [estimate, "yes" if run["converged"] else "no", str(run["cells"] or "")]


def _outcome(is_met):
    return "met" if is_met else "**missed**"


def matching(name, result):
    """The quickest run that is as accurate as 0.5.1's, if any.

    Failing that, the default counts as a tie if the reference cannot tell it from 0.5.1's.
    """
    goal, runs = result["0.5.1"]["error"], result["runs"]
    good = [run for run in runs if run["error"] <= goal and "failure" not in run]
    tie = runs[0] if runs[0]["error"] <= accuracy(name) else None
    return min(good, key=lambda run: run["seconds"], default=tie)


def against_tables():
    rows, by_default, to_its_error = [], {}, {}
    if not (results := records("against", compared())):
        return []
    for name, result in results.items():
        old, new, best = result["0.5.1"], result["runs"][0], matching(name, result)
        notes = ["0.5.1 from an earlier run"] * result["reused"]
        if old["error"] <= accuracy(name):
            notes.append(f"the reference, good to {short(accuracy(name))}, cannot separate them")
        if best and best["error"] > old["error"]:
            notes.append("counted as a tie")
        if "failure" not in old | new:
            by_default[name] = old["seconds"] / new["seconds"]
        if best and "failure" not in old:
            to_its_error[name] = old["seconds"] / best["seconds"]
        reached = f"{_figure(best['seconds'])} s" if best else "**not reached**"
        ratios = (_figure(r[name]) if name in r else "" for r in (by_default, to_its_error))
        rows.append([f"`{name}`", *_cost(old), *_cost(new), reached, *ratios, "; ".join(notes)])

    def summary(title, ratios):
        worst = min(ratios, key=ratios.get)
        mean, count = geometric_mean(ratios.values()), f"{len(ratios)} of {len(compared())}"
        return [title, count, _figure(mean), f"{_figure(ratios[worst])}, `{worst}`"]

    header = ["Against 0.5.1", "Its error", "Its time", "Error", "Time", "Time to its error"]
    tables = [markdown([*header, "Ratio, default", "Ratio, to its error", "Note"], rows)]
    if by_default and to_its_error:
        always = (
            all(matching(*item) for item in results.items()) and min(to_its_error.values()) >= 1
        )
        is_met = always and geometric_mean(to_its_error.values()) >= SOONER
        rows = [
            [*summary("the default call", by_default), "", ""],
            [*summary("to its error", to_its_error), f"{SOONER}, worst 1", _outcome(is_met)],
        ]
        header = ["Times sooner than 0.5.1", "Problems", "Geometric mean", "Worst"]
        tables.append(markdown([*header, "Target", "Result"], rows))
    return tables


def target_row(name, result):
    (error, seconds, must_converge), (first, *again) = TARGETS[name], result["runs"]
    last, wanted = result["runs"][-1], f"{short(error).replace('.0e', 'e')} in {seconds} s"
    in_bounds = last["error"] <= error and max(first["seconds"], last["seconds"]) <= seconds
    in_bounds &= (last.get("shock") or 0) <= STRAYED
    is_met = in_bounds and (last["converged"] or not must_converge)
    asked = ", ".join(_cost(last)) + ", not converged" * (not last["converged"]) if again else ""
    outcome = _outcome(is_met) + " with `tolerance=`" * (is_met and bool(again))
    wanted += ", converged" * must_converge
    return [f"`{name}`", wanted, *_cost(first), *_judgement(first), asked, outcome]


def targets_tables():
    header = ["Target", "Error", "Time", "Estimate", "Converged", "Cells", "With `tolerance=`"]
    groups = {"Unseen": UNSEEN, "Singular": SINGULAR, "Fronts": FRONTS}
    groups = {"Untuned": [n for n in TARGETS if all(n not in g for g in groups.values())]} | groups
    return [
        markdown([title, *header, "Result"], [target_row(*item) for item in results.items()])
        for title, names in groups.items()
        if (results := records("targets", names))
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
    return [title, *counts, within, _outcome(not wrong and not failed and share >= 0.95)]


def verdict_tables():
    groups = {"the others": [name for name in judged() if name not in UNSEEN], "unseen": UNSEEN}
    rows = [
        verdict_row(title, results)
        for title, names in groups.items()
        if (results := records("verdict", names))
    ]
    header = ["Verdicts on", "Problems", "Runs", "Converged over 1e-2", "Raised", "No estimate"]
    header += ["Too small to tell", "Within 10 times, ≥ 95%", "Result"]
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
            cells = [f"≤ {limit}", _figure(ratio), _outcome(ratio <= limit)]
            rows.append([f"Ten times the cells: {title}", *cells])
    slowest = max(run["evaluation"] for run in runs)
    rows.append(["Evaluating 1e6 points", "≤ 1 s", f"{_figure(slowest)} s", _outcome(slowest <= 1)])
    header = ["sin kπx sin kπy", "Error", "Time", "Memory above import"]
    return [
        markdown([*header, "Estimate", "Converged", "Cells"], sizes),
        markdown(["Scaling", "Target", "Measured", "Result"], rows),
    ]


TABLES = {
    "against": against_tables,
    "targets": targets_tables,
    "verdict": verdict_tables,
    "scaling": scaling_tables,
}


def tables():
    return [table for make in TABLES.values() for table in make()]


def chosen(given):
    names = {"against": compared, "targets": TARGETS.keys, "verdict": judged}[given.job]()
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
        with ExitStack() as stack:
            solve = stack.enter_context(worker(ROOT, given.pinnacle))
            released = cache(lambda: stack.enter_context(released_worker(given.pinnacle)))
            for name in names:
                if given.job == "against":
                    result = against(name, solve, released, given.reuse)
                else:
                    result = {"targets": targets, "verdict": verdict}[given.job](name, solve)
                record(given.job, name, result)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=TABLES)
    parser.add_argument("names", nargs="*", help="the problems to run, recorded or not")
    parser.add_argument("--again", action="store_true", help="run all, recorded or not")
    parser.add_argument("--pinnacle", metavar="FOLDER", help="PINNacle's files, for poisson_2d_ms")
    parser.add_argument("--reuse", action="store_true", help="against: keep 0.5.1's recorded side")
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
