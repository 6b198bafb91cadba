"""Race flowpinn against its peers, and write the tables and the picture of docs/benchmarks.md.

    python benchmarks/time_to_accuracy.py quick PYTHON          run the problems without a record
    python benchmarks/time_to_accuracy.py trained PYTHON heat   run this one again
    python benchmarks/time_to_accuracy.py                       only write the page

The quick race is against fastlsq, pyrfm, NGSolve, SciPy and the spectral solver, and takes about
five minutes in all. The trained race is against DeepXDE, jinns and scimba, and takes about four
minutes for each problem. PYTHON is that of another environment, with
benchmarks/race/requirements.txt installed. Run nothing else beside.
"""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch

from pages import DOCS
from process import commit
from race import problems, report
from race.contestants import OURS, RACES, why_not
from race.equations import EQUATIONS
from race.timings import best

HERE = Path(__file__).parent
RESULTS = HERE / "results" / "time_to_accuracy"
_reference = cache(problems.reference)


def curve(python, library, name, seconds):
    """(seconds without start-up, seconds with it, error) at each look of a new process."""
    points, exact = _reference(name)
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "points.npy"), points)
        arguments = [library.lower(), name, folder, str(time.time()), str(seconds)]
        run = subprocess.run([python, "-m", "race", *arguments], cwd=HERE, capture_output=True)
        if run.returncode:
            sys.exit(f"{library} failed on {name}:\n{run.stderr.decode(errors='replace')}")
        return [_scored(name, path, exact) for path in sorted(Path(folder).glob("look-*"))]


def _scored(name, path, exact):
    with np.load(path) as look:
        numbers = (*look["seconds"], problems.error(name, look["values"], exact))
        return tuple(float(f"{number:.4g}") for number in numbers)


@cache
def _first_launch(python, library):
    """One that is not timed, so that no library reads its files from a cold disk."""
    curve(python, library, next(n for n in EQUATIONS if not why_not(library, n)), seconds=0)


def record(race, python, name):
    curves = {}
    for library in RACES[race].libraries:
        if why_not(library, name):
            continue
        interpreter = sys.executable if library in OURS else python
        _first_launch(interpreter, library)
        curves[library] = curve(interpreter, library, name, RACES[race].seconds)
        print(f"{name}, {library}: {best(curves[library]):.1e}", flush=True)
        if race == "trained" and math.isinf(best(curves[library])):
            sys.exit(f"{library} gave no finite result on {name}. Change its set-up in race/.")
    result = {"commit": commit(), "processor": torch.cpu.get_capabilities()["cpu_name"]}
    result |= {"cores": os.cpu_count(), "curves": curves}
    (RESULTS / race).mkdir(parents=True, exist_ok=True)
    (RESULTS / race / f"{name}.json").write_text(json.dumps(result) + "\n")


def recorded():
    """The looks by race, problem and library."""
    return {
        race: {p.stem: json.loads(p.read_text())["curves"] for p in RESULTS.glob(f"{race}/*.json")}
        for race in RACES
    }


def tables():
    return report.tables(recorded())


def table():
    """All the tables, as they stand together on the page."""
    return "\n\n".join(tables())


def write_page():
    """Replace the first run of tables in the page's section, and the picture."""
    page = DOCS / "benchmarks.md"
    pattern = r"(?m)^(## Time to accuracy\n(?:(?!## |\|).*\n)*)\|.*(?:\n+\|.*)*"
    text, found = re.subn(pattern, lambda match: match[1] + table(), page.read_text("utf-8"))
    if not found:
        sys.exit("docs/benchmarks.md has no table under '## Time to accuracy'.")
    page.write_text(text, "utf-8")
    report.picture(recorded()).savefig(DOCS / "images" / "time_to_accuracy.png", dpi=80)


def run(race, python="", *names):
    if race not in RACES or not (interpreter := shutil.which(python)):
        sys.exit(__doc__)
    if unknown := set(names) - set(EQUATIONS):
        sys.exit(f"Unknown problems {sorted(unknown)}. Choose from {', '.join(EQUATIONS)}.")
    for name in names or [name for name in EQUATIONS if name not in recorded()[race]]:
        record(race, Path(interpreter).absolute(), name)


if __name__ == "__main__":
    if sys.argv[1:]:
        run(*sys.argv[1:])
    write_page()
    print(table())
