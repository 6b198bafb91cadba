"""Time the calls of own/calls.py, and write their table in docs/benchmarks.md.

    python benchmarks/calls.py           all of them, in a few minutes
    python benchmarks/calls.py point     only print the times of those whose names have this text

Run nothing else beside.
"""

import compileall
import json
import math
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import matplotlib

import flowpinn as fp
from own.calls import CALLS, IMPORTS, Input
from pages import duration, markdown, marked, replace_table
from process import commit

RESULTS = Path(__file__).parent / "results" / "calls.json"
_IMPORT = "`import flowpinn`, beyond torch"
TARGETS = {
    _IMPORT: 0.3,
    "`Problem`": 0.05,
    "fields at one point": 2e-4,
    "a flow's fields at one point": 2e-4,
}
_PATIENCE = 1.0  # seconds for the repeats of one call
_LAUNCHES = 9  # of each import, taken in turns, since a launch's time varies by a tenth


def timed(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def seconds(call):
    """The median of the repeats after a first call, which may import or fill a cache."""
    first = timed(call)
    if first > 5 * _PATIENCE:
        return first
    return median(timed(call) for _ in range(1 + min(int(_PATIENCE / first), 1000)))


def measured(names):
    with tempfile.TemporaryDirectory() as folder:
        inputs = [Input(is_large, Path(folder)) for is_large in (False, True)]
        for name in names:
            times = [float(f"{seconds(CALLS[name](each)):.3g}") for each in inputs]
            print(name, *map(duration, times), sep="\t", flush=True)
            yield name, times


def import_seconds():
    """How much longer it takes than torch's alone."""
    compileall.compile_dir(Path(fp.__file__).parent, quiet=1)  # as an installation is
    launches = [{name: timed(call) for name, call in IMPORTS.items()} for _ in range(_LAUNCHES)]
    return round(median(each["flowpinn"] - each["torch"] for each in launches), 3)


def table():
    results = json.loads(RESULTS.read_text())
    calls = {_IMPORT: [results["import"]] * 2} | results["calls"]
    rows = (
        [marked(name, max(times) <= TARGETS.get(name, math.inf)), *map(duration, times)]
        for name, times in calls.items()
    )
    return markdown(["Call", "Small", "Large"], rows)


def main(texts):
    matplotlib.use("agg")
    names = [name for name in CALLS if not texts or any(text in name for text in texts)]
    if not names:
        sys.exit(f"No call's name has that text. They are: {', '.join(CALLS)}.")
    calls = dict(measured(names))
    if not texts:
        results = {"commit": commit(), "import": import_seconds(), "calls": calls}
        RESULTS.write_text(json.dumps(results) + "\n")
        replace_table("benchmarks.md", table())


if __name__ == "__main__":
    main(sys.argv[1:])
