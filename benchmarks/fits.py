"""Measure the problems of own/fits.py, and write their table in docs/benchmarks.md.

    python benchmarks/fits.py              run those that have no recorded result
    python benchmarks/fits.py sir          run these again

Run nothing else beside, unless it is a coverage, which has no time.
"""

import json
import sys
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import torch

import flowpinn as fp
from own import fits
from pages import markdown, marked, replace_table, short
from process import commit

RESULTS = Path(__file__).parent / "results" / "fits.json"
DRAWS, SEEDS, WIDTH = 200, 20, 1.96


class Row(NamedTuple):
    target: str
    measured: str
    is_met: bool


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def solved(make, *arguments, **options):
    """The solution, and the time from stating the problem."""
    return timed(lambda: fp.solve(make(*arguments, **options)))


def _covered(shares):
    listed = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
    return Row("90% to 99%", listed, all(0.9 <= share <= 0.99 for share in shares.values()))


def coverage_of_rates():
    hits = []
    for seed in range(DRAWS):
        found = fp.solve(fits.lotka_volterra(seed, end=7, rows=40))
        gaps = (abs(found.unknowns[name] - true) for name, true in fits.LOTKA_VOLTERRA.items())
        hits.append(np.array([*gaps]) <= WIDTH * np.sqrt(found.covariance.diagonal()))
    return _covered(dict(zip(fits.LOTKA_VOLTERRA, np.mean(hits, axis=0), strict=True)))


def coverage_of_heat():
    place, hits = {"t": torch.tensor(0.4).double(), "x": torch.tensor(0.3).double()}, []
    exact = {"k": fits.DIFFUSIVITY, "u": fits.cooling(**place)}
    exact["heat_content"] = fits.cooling(place["t"], torch.tensor(0.5)) * 2 / np.pi
    for seed in range(DRAWS):
        found = fp.solve(fits.rod(seed))
        gaps = {name: abs(found.evaluate(name, **place) - true) for name, true in exact.items()}
        hits.append([bool(gap <= WIDTH * found.std(name, **place)) for name, gap in gaps.items()])
    names = "diffusivity", "field", "integral"
    return _covered(dict(zip(names, np.mean(hits, axis=0), strict=True)))


def _within_band(law, exact):
    places = torch.linspace(*law.span[0], 101, dtype=torch.float64)
    return ((law(places) - exact(places)).abs() <= WIDTH * law.std(places)).double().mean().item()


def coverage_of_laws():
    laws = (fp.solve(fits.growth(seed)).unknowns["f"] for seed in range(DRAWS))
    growth = np.mean([_within_band(law, fits.growth_rate) for law in laws])
    laws = (fp.solve(fits.nonlinear_heat(seed, 0.01)).unknowns["k"] for seed in range(SEEDS))
    heat = np.mean([_within_band(law, fits.conductivity) for law in laws])
    measured = f"a growth rate {growth:.1%}; k(u), on {SEEDS} draws, {heat:.1%}"
    return Row("85% or more", measured, min(growth, heat) >= 0.85)


def sir():
    ours, theirs, gaps, ratios = [], [], [], []
    for tables in map(fits.sir_tables, range(5)):
        (estimates, covariance), seconds = timed(fits.sir_by_scipy, tables)
        problems = partial(map, fits.sir, fits.SIR_STARTS, tables)
        found, own = timed(lambda made=problems: fp.solve([*made()], shared=[*fits.SIR_RATES]))
        ours.append(own), theirs.append(seconds)
        for each in found:
            gaps += [*abs([*each.unknowns.values()] / estimates - 1)]
            ratios += [*abs([*each.standard_errors.values()] / covariance.diagonal() ** 0.5 - 1)]
    ours, theirs = median(ours), median(theirs)
    return Row(
        "SciPy's estimates and errors, in 3 times its time",
        f"estimates to {short(max(gaps))}, errors to {max(ratios):.1%}; "
        f"{ours:.2f} s against {theirs:.2f} s, {ours / theirs:.1f} times",
        max(gaps) < 1e-4 and max(ratios) < 0.01 and ours <= 3 * theirs,
    )


def kovasznay(has_walls=False):
    x, y = np.meshgrid(np.linspace(-0.5, 1, 100), np.linspace(-0.5, 1.5, 100))
    times, errors, scores, converged = [], [], [], True
    for seed in range(5):
        found, seconds = solved(fits.kovasznay, seed, has_walls)
        times.append(seconds + timed(found.std, x=x, y=y)[1])
        errors.append(found.errors()["p"].l2)
        scores.append(abs(found.unknowns["nu"] - fits.VISCOSITY) / found.standard_errors["nu"])
        converged &= found.converged
    measured = f"pressure to {short(max(errors))}, viscosity within {max(scores):.1f} errors; "
    return Row("5 s", measured + f"{median(times):.1f} s", converged and median(times) <= 5)


def conductivity():
    places = torch.linspace(0, 1.15, 101, dtype=torch.float64)
    clean, seconds = solved(fits.nonlinear_heat, 0, 0)
    error = (clean.unknowns["k"](places) / fits.conductivity(places) - 1).abs().max().item()
    noisy, times = zip(*(solved(fits.nonlinear_heat, seed, 0.01) for seed in range(5)), strict=True)
    share = np.mean([_within_band(each.unknowns["k"], fits.conductivity) for each in noisy])
    return Row(
        "1e-5 if clean; in its band at 1% noise; 10 s",
        f"{short(error)} in {seconds:.1f} s; {share:.0%} in its band, in up to {max(times):.1f} s",
        error <= 1e-5 and share >= 0.85 and max(seconds, *times) <= 10,
    )


def rates(make, exact):
    hits, times = 0, []
    for seed in range(SEEDS):
        found, seconds = solved(make, seed)
        scores = (abs(found.unknowns[n] - v) / found.standard_errors[n] for n, v in exact.items())
        hits += found.converged and max(scores) < 4 and seconds <= 5
        times.append(seconds)
    return Row(
        "19 seeds of 20, in 5 s", f"{hits} of {SEEDS}, in at most {max(times):.1f} s", hits >= 19
    )


def control():
    found, seconds = solved(fits.poisson_control)
    errors = {name: each.l2 for name, each in found.errors().items()}
    measured = f"state {short(errors['u'])}, control {short(errors['f'])}, in {seconds:.1f} s"
    is_met = found.converged and max(errors.values()) <= 1e-6 and seconds <= 10
    return Row("1e-6 in 10 s", measured, is_met)


def bounded_control():
    nodes, exact = fits.bounded_control_by_differences(25)
    found, seconds = timed(fp.solve, fits.poisson_control(bounds=(None, 25)), tolerance=1e-2)
    values = found(**nodes)
    u, f = (
        np.linalg.norm(values[name] - each) / np.linalg.norm(each) for name, each in exact.items()
    )
    measured = f"state {short(u)}, control {short(f)}, in {seconds:.1f} s"
    return Row("its `tolerance=1e-2`", measured, found.converged and max(u, f) <= 1e-2)


def sweep():
    gains = {}
    for name, make in fits.SWEPT.items():
        start = fp.solve(make(1))
        cold, warm = (timed(fp.solve, make(1.1), start=each) for each in (None, start))
        assert cold[0].converged == warm[0].converged
        gains[name] = cold[1] / warm[1]
    measured = ", ".join(f"{name} {gain:.1f}" for name, gain in gains.items())
    return Row("3 times faster than from cold", measured, min(gains.values()) >= 3)


def large_table():
    (small, few), (large, many) = (solved(fits.rod, 0, rows) for rows in (10**5, 10**6))
    ratio = small.standard_errors["k"] / large.standard_errors["k"]
    return Row(
        "at most 11 times the time; errors 3.16 times smaller",
        f"{many:.1f} s against {few:.1f} s; {ratio:.2f} times smaller",
        many <= 11 * few and abs(ratio / 10**0.5 - 1) < 0.05,
    )


JOBS = {  # each with what it measures
    "coverage_of_rates": (coverage_of_rates, "coverage of four Lotka-Volterra rates"),
    "coverage_of_heat": (coverage_of_heat, "coverage in a fit of the heat equation"),
    "coverage_of_laws": (coverage_of_laws, "coverage of two unknown functions"),
    "sir": (sir, "three epidemics with shared rates, against SciPy"),
    "kovasznay": (kovasznay, "pressure and viscosity from velocities, with no wall values"),
    "kovasznay_with_walls": (partial(kovasznay, has_walls=True), "the same, with wall values"),
    "conductivity": (conductivity, "a law k(u) from exact data; then from data with 1% noise"),
    "lorenz": (partial(rates, fits.lorenz, fits.LORENZ), "successful fits, with no initial values"),
    "lotka_volterra": (partial(rates, fits.lotka_volterra, fits.LOTKA_VOLTERRA), "the same"),
    "control": (control, "errors in the control of Poisson's equation"),
    "bounded_control": (bounded_control, "the same with a bound, at `tolerance=1e-2`"),
    "sweep": (sweep, "speed-up from `start=`, when a coefficient changes by 10%"),
    "large_table": (large_table, "time and standard error for 10⁶ rows, against 10⁵"),
}


def recorded():
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def table():
    results = recorded()
    rows = (
        [marked(f"`{name}`", results[name]["is_met"]), subject, results[name]["measured"]]
        for name, (_, subject) in JOBS.items()
        if name in results
    )
    return markdown(["Fit", "What is measured", "Result"], rows)


def main(names):
    if unknown := set(names) - set(JOBS):
        sys.exit(f"Unknown jobs {sorted(unknown)}. Choose from {', '.join(JOBS)}.")
    warnings.simplefilter("ignore", fp.ConvergenceWarning)
    fp.solve(fits.rod(0))  # so that no time includes what torch loads at its first use
    for name in names or [name for name in JOBS if name not in recorded()]:
        row = JOBS[name][0]()
        result = {"commit": commit(), **row._replace(is_met=bool(row.is_met))._asdict()}
        RESULTS.write_text(json.dumps(recorded() | {name: result}, indent=1) + "\n")
        print(name, *row, flush=True)
    replace_table("benchmarks.md", table())


if __name__ == "__main__":
    main(sys.argv[1:])
