"""The first page, and the account of where the runs took place."""

from collections import Counter

from experiments import EXPERIMENTS
from experiments.cell import Scale
from report.claims import RULES
from report.document import Document
from report.runs import Runs
from sweep.store import Store

_SCALES = {
    "paper": "the published protocols.",
    "laptop": "widths, points and steps are shrunk alike for all methods, to minutes of one core. "
    "So our errors are not expected to equal the published ones, and a verdict says whether a "
    "claimed ordering appears at this size. It does not say that a published figure is wrong.",
    "tiny": "a few steps that only show that a cell runs. No verdict means anything.",
}


def write_summary(document: Document, store: Store, scale: Scale) -> None:
    runs = _all_runs(store, scale)
    document.text(
        "Two papers say that residual paths and hard initial conditions are what cure the failures "
        "of physics-informed networks. This report reruns their experiments, and adds one of our "
        f"own. It is built from {len(runs.finished)} recorded runs, of {len(runs.records)} "
        f"planned. Unless a table says otherwise the scale is “{scale}”: {_SCALES[scale]}"
    )
    document.blocks.append({"kind": "summary"})
    document.heading("How to read it")
    document.text(RULES)
    document.text(
        "Errors are relative: rMAE is L1 and rRMSE is L2. Ours are on a grid of 101 × 101 points, "
        "like the published ones, except in the column off the grid, which has Sobol points that "
        "no training uses, and a system's worse field. A mark on the evaluations says that the "
        "clock stopped the run (†), that no step lowered the loss (§), or that it diverged (‡)."
    )


def write_provenance(document: Document, store: Store, scale: Scale) -> None:
    document.heading("The runs", level=1)
    rows = []
    for name, experiment in EXPERIMENTS.items():
        runs = Runs.of(store, experiment(scale))
        failed = sum("failure" in record for record in runs.records if record)
        minutes = sum(record["core_seconds"] for record in runs.finished) / 60
        rows.append(
            [name, *map(str, (len(runs.records), len(runs.finished), failed, round(minutes)))]
        )
    document.text(
        "Experiments share cells. Each name is an argument of paper/run.py. The library's speed "
        "differs between commits, so seconds compare only roughly across tables."
    )
    document.table(["experiment", "cells", "finished", "failed", "core minutes"], rows, labels=1)
    runs = _all_runs(store, scale)
    origins = Counter(
        (record["commit"], *map(str, record["hardware"].values())) for record in runs.finished
    )
    rows = [[*origin, str(count)] for origin, count in origins.items()]
    document.table(["commit", "device", "threads", "torch", "runs"], rows, labels=4)
    for record in runs.records:
        if record and "failure" in record:
            document.text(f"Failed: {record['config']}. {record['failure']}")


def _all_runs(store: Store, scale: Scale) -> Runs:
    cells = [cell for experiment in EXPERIMENTS.values() for cell in experiment(scale)]
    return Runs.of(store, {c.config: c for c in cells}.values())
