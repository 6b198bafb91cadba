"""Race flowpinn against its peers, and write the table and the picture of docs/benchmarks.md.

    python benchmarks/time_to_accuracy.py PYTHON          run the problems that have no result
    python benchmarks/time_to_accuracy.py PYTHON heat     run this one again

PYTHON is that of another environment, with benchmarks/race/requirements.txt installed. A problem
takes about eight minutes. Run nothing else beside.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from matplotlib.figure import Figure

import flowpinn as fp
from flowpinn.geometry import Stream
from flowpinn.solution.solution import Errors
from pages import DOCS, markdown, replace_table, short
from process import commit
from race.equations import EQUATIONS

HERE = Path(__file__).parent
RESULTS = HERE / "results" / "time_to_accuracy"
SECONDS = 120
PEERS = ("DeepXDE", "jinns", "scimba")
TARGETS = {("DeepXDE",): 20, ("jinns", "scimba"): 3}


def curve(python, library, name, seconds=SECONDS):
    """(seconds since the launch, error of the worst field) at each look."""
    problem = getattr(fp.catalog, name)()
    points = problem.domain.fixed_points(4096, Stream.SCORING)
    exact = torch.stack([*problem.reference_values(points).values()], dim=1).numpy()
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "points.npy"), points)
        arguments = [library.lower(), name, folder, str(time.time()), str(seconds)]
        run = subprocess.run([python, "-m", "race", *arguments], cwd=HERE, capture_output=True)
        if run.returncode:
            sys.exit(f"{library} failed on {name}:\n{run.stderr.decode(errors='replace')}")
        return [_scored(path, exact) for path in sorted(Path(folder).glob("look-*"))]


def _scored(path, exact):
    with np.load(path) as look:
        errors = [each.l2 for each in map(Errors.between, look["values"].T, exact.T)]
        return round(look["seconds"].item(), 2), float(f"{np.max(errors):.3g}")


def record(python, name):
    pythons = {"flowpinn": sys.executable, **dict.fromkeys(PEERS, python)}
    curves = {}
    for library, interpreter in pythons.items():
        # A first launch, so that none reads its files from a cold disk.
        curve(interpreter, library, name, seconds=0)
        curves[library] = curve(interpreter, library, name)
        if not any(math.isfinite(error) for _, error in curves[library]):
            sys.exit(f"{library} gave no finite result on {name}. Change its set-up in race/.")
    curves["spectral"] = curve(sys.executable, "spectral", name)
    result = {"commit": commit(), "processor": torch.cpu.get_capabilities()["cpu_name"]}
    result |= {"cores": os.cpu_count(), "curves": curves}
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(result) + "\n")


def recorded():
    paths = {name: RESULTS / f"{name}.json" for name in EQUATIONS}
    return {n: json.loads(p.read_text())["curves"] for n, p in paths.items() if p.exists()}


def final(looks):
    """The median error of the last five seconds, since it jumps from step to step."""
    finite = [(seconds, error) for seconds, error in looks if math.isfinite(error)]
    return median(error for seconds, error in finite if seconds >= finite[-1][0] - 5)


def lasting(looks, error):
    """The time from which the error stays at or under this one."""
    since = math.inf
    for seconds, found in looks:
        since = min(since, seconds) if found <= error else math.inf
    return since


def sooner(ours, theirs):
    """A peer that has levelled off is timed to where it did, not to a lucky dip later on."""
    level = 1.25 * final(theirs)
    seconds, error = next(look for look in theirs if look[1] <= level)
    return seconds / lasting(ours, error)


def row(name, curves):
    def ending(library):
        seconds, error = curves[library][-1]
        return f"{short(error)}, {seconds:.{int(seconds < 10)}f} s"

    ratios = [
        (min(sooner(curves["flowpinn"], curves[peer]) for peer in peers), target)
        for peers, target in TARGETS.items()
    ]
    return [
        f"`{name}`",
        ending("flowpinn"),
        *(short(final(curves[peer])) for peer in PEERS),
        ending("spectral"),
        *(f"{r:.1f}×" if r >= target else f"**{r:.1f}×, missed**" for r, target in ratios),
    ]


def table():
    ratios = (f"Sooner than {' and '.join(peers)}, ≥ {t}×" for peers, t in TARGETS.items())
    rows = (row(name, curves) for name, curves in recorded().items())
    return markdown(["Race", "flowpinn", *PEERS, "Spectral", *ratios], rows)


def picture():
    results = recorded()
    figure = Figure((12, 6.5), layout="constrained")
    panels = figure.subplots(2, 3).ravel()
    for ax, (name, curves) in zip(panels, results.items(), strict=False):
        for library, looks in curves.items():
            style = {"marker": "o", "color": "black"} if library == "spectral" else {}
            ax.loglog(*np.transpose(looks), label=library, **style)
        ax.set(title=name, xlabel="seconds since launch", ylabel="relative L2 error")
        ax.set(xlim=(1, SECONDS), ylim=(None, 3))
        ax.grid(alpha=0.3)
    for ax in panels[len(results) :]:
        ax.set_axis_off()
    panels[-1].legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False)
    return figure


def main(python, names):
    if unknown := set(names) - set(EQUATIONS):
        sys.exit(f"Unknown problems {sorted(unknown)}. Choose from {', '.join(EQUATIONS)}.")
    for name in names or [name for name in EQUATIONS if name not in recorded()]:
        record(python, name)
    replace_table("benchmarks.md", table())
    picture().savefig(DOCS / "images" / "time_to_accuracy.png", dpi=90)
    print(table())


if __name__ == "__main__":
    if len(sys.argv) < 2 or not (interpreter := shutil.which(sys.argv[1])):
        sys.exit(__doc__)
    main(Path(interpreter).absolute(), sys.argv[2:])
