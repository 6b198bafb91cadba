"""Time the calls of own/calls.py, and write their table in docs/benchmarks.md.

    python benchmarks/calls.py           all of them, in a few minutes
    python benchmarks/calls.py point     only print the times of those whose names have this text

Run nothing else beside.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import matplotlib

from own.calls import CALLS, IMPORTS, Input
from pages import duration, markdown, replace_table
from process import commit

RESULTS = Path(__file__).parent / "results" / "calls.json"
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
    launches = [{name: timed(call) for name, call in IMPORTS.items()} for _ in range(_LAUNCHES)]
    return round(median(each["flowpinn"] - each["torch"] for each in launches), 3)


def table():
    results = json.loads(RESULTS.read_text())
    rows = [[name, *map(duration, times)] for name, times in results["calls"].items()]
    first = ["`import flowpinn`, beyond torch", duration(results["import"]), ""]
    return markdown(["Call", "Small", "Large"], [first, *rows])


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
