"""The section on PINNacle's tasks and the harder problems."""

import json
from collections.abc import Iterable
from pathlib import Path

from experiments import tasks
from experiments.cell import Scale
from report import published
from report.claims import Claim, better, no_worse
from report.document import Document
from report.runs import Runs, number
from sweep.store import Store

_RECIPES = Path(__file__).parents[2] / "benchmarks" / "results" / "tasks"
_RECIPE_COLUMNS = ("our\nbest", "best\nconstant", "its\nseconds")
_MEASURES = {
    "cavity-5000-50": "speed",
    "ginzburg_landau": "worst field",
    "rayleigh_taylor": "worst field",
}


def write(document: Document, store: Store, scale: Scale) -> None:
    def runs(problem: str, model: str) -> Runs:
        return Runs.of(store, tasks.cell(scale, problem, model))

    def pair(problem: str, rival: str) -> list[str]:
        if problem not in tasks.TABLE_5_PROBLEMS + tasks.TABLE_6_PROBLEMS:
            return ["–", "–"]
        return [
            each.lack or number(each.error)
            for each in (runs(problem, m) for m in (rival, "ResPINN"))
        ]

    def header(theirs: Iterable[str], rival: str) -> list[str]:
        ours = [f"ours, {scale}\n{model}" for model in (rival, "ResPINN")]
        return ["problem", *(f"published\n{model}" for model in theirs), *ours, *_RECIPE_COLUMNS]

    config = tasks.cell(scale, "kdv", "ResPINN").config
    document.heading("Residual flows on harder problems", level=1)
    document.text(
        "For these two tables we do not follow the paper's protocol. Two networks with equal "
        f"weights, of width {config.width}, get {config.core_seconds:g} s of one core under "
        f"Gauss-Newton, with {config.residuals:,} residuals drawn by size at each step and one "
        "seed. Their L2 error is that of the worst field, off the grid. A dash marks a problem "
        "that is too long for that. “Our best” is `flowpinn solve`, on two cores, by the "
        "measure of docs/benchmarks.md; the error of the best constant shows a trivial answer. "
        "All our errors are against our own references, and some problems have stand-in data, so "
        "they compare only roughly with the published ones."
    )
    document.heading("Table 5: PINNacle")
    document.text("OOM stands where the paper ran out of memory.")
    rows = (
        [p, *(number(e, 2) if e else "OOM" for e in errors), *pair(p, "MLP"), *_recipe(p)]
        for p, errors in published.RF_TABLE_5.items()
    )
    document.table(header(("PINN", "PINNMamba", "ResPINN"), "MLP"), rows, labels=1)
    findings = (
        better(p, runs(p, "ResPINN"), runs(p, "MLP"), equal_time=True)
        for p in tasks.TABLE_5_PROBLEMS
    )
    document.claim(Claim.of("ResPINN beats a plain network on each of these tasks.", findings))

    document.heading("Table 6: against PirateNet")
    rows = (
        [p, *map(number, errors), *pair(p, "PirateNet"), *_recipe(p)]
        for p, errors in published.RF_TABLE_6.items()
    )
    document.table(header(("PirateNet", "ResPINN"), "PirateNet"), rows, labels=1)
    findings = (
        no_worse(p, runs(p, "ResPINN"), runs(p, "PirateNet"), equal_time=True)
        for p in tasks.TABLE_6_PROBLEMS
    )
    document.claim(Claim.of("ResPINN is as good as PirateNet on Allen-Cahn and KdV.", findings))


def _recipe(task: str) -> list[str]:
    """What benchmarks/tasks.py recorded."""
    if not (path := _RECIPES / f"{task}.json").exists():
        return ["not run"]
    result, measure = json.loads(path.read_text("utf-8")), _MEASURES.get(task, "pooled")
    errors = (number(result[key][measure]) for key in ("errors", "best constant"))
    return [*errors, f"{result['seconds']:.0f}"]
