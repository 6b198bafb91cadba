"""The section on the residual-flows paper."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

from experiments import residual_flows as rf
from experiments.cell import Scale
from report import figures, published
from report.claims import Claim, Finding, Outcome, better, lacking, no_worse
from report.document import Document, Metric, Row
from report.runs import Runs
from sweep.store import Store

_BOTH = (Metric("rMAE", "l1"), Metric("rRMSE", "l2"))
_COLUMNS = ("problem", "model")
_NAMES = {
    "PINNsFormer-encoder": "encoder only",
    "PINNsFormer-linear": "attention → linear",
    "PINNsFormer-mlp": "attention → MLP",
    "PINNMamba-none": "without SSM",
    "PINNMamba-mlp": "SSM → MLP",
    "O-PINN-tanh": "O-PINN, tanh",
    "ResPINN-tanh": "ResPINN, tanh",
    "SOAP": "PINN with SOAP",
}
_COST_MARGIN = 1.5  # times and sizes repeat far better than errors


def write(document: Document, store: Store, scale: Scale) -> None:
    section = _Section(document, store, scale)
    section.protocol()
    section.table_2()
    section.published_size()
    section.table_1()
    section.table_3()
    section.table_7()
    section.table_8()
    section.maps()


def _named(model: str) -> str:
    return _NAMES.get(model, model)


def _seconds(record: dict[str, Any]) -> float:
    return record["core_seconds"] / max(record["evaluations"], 1)


def _megabytes(record: dict[str, Any]) -> float:
    return max(record["peak_megabytes"] - record["idle_megabytes"], 1)


@dataclass(frozen=True)
class _Section:
    document: Document
    store: Store
    scale: Scale

    def runs(self, problem: str, model: str, bits: int = 32) -> Runs:
        return Runs.of(self.store, rf.cell(self.scale, problem, model, bits))

    def at_published_size(self) -> dict[tuple[str, str], Runs]:
        cells = rf.twenty_minutes("paper")
        return {(c.config.problem, c.config.model): Runs.of(self.store, c) for c in cells}

    def compare(self, table: dict[str, Any], problems: tuple[str, ...]) -> None:
        rows = (
            Row((problem, _named(model)), table[model][at], self.runs(problem, model))
            for (at, problem), model in product(enumerate(problems), table)
        )
        self.document.comparison(_COLUMNS, _BOTH, rows, self.scale)

    def protocol(self) -> None:
        ours, theirs = (rf.cell(scale, "wave", "PINN").config for scale in (self.scale, "paper"))
        widths = ", ".join(f"{width} → {ours.width(width)}" for width in (512, 256, 64, 32))
        cap = f", within {ours.core_seconds:g} s of one core" if ours.core_seconds else ""
        self.document.heading("Physics-Informed Residual Flows", level=1)
        self.document.text(
            f"The paper trains on a grid of {theirs.grid} × {theirs.grid} points with L-BFGS; its "
            f"sources take up to {theirs.steps:,} updates. At {self.scale} scale we take "
            f"{ours.grid} × {ours.grid} points and {ours.steps:,} updates{cap}, with one seed, and "
            f"widths become {widths}; only KAN is too small to shrink. As in those sources, inputs "
            "are not scaled, weights start from Glorot's rule, the precision is float32, and the "
            "periodic loss matches values only, which is enough for these equations of first "
            "order. Terms weigh 1, except that PINNMamba keeps its authors' weights."
        )
        self.document.text(
            "We depart from the sources in three ways. L-BFGS has no absolute tolerances, which "
            "can freeze it in float32. A run returns its best state on held-out points, not its "
            "last. The sequence networks use exact derivatives, and only their first member meets "
            "the initial velocity. Where the paper is silent we chose: ResPINN's step is α = 0.1; "
            "O-PINN takes two RK4 steps; RoPINN and SOAP train the plain PINN, SOAP at a rate "
            "that rises to 1e-3 and falls to 1e-4; and PirateNet is the bare network under "
            "L-BFGS, without its authors' recipe."
        )

    def table_2(self) -> None:
        self.document.heading("Table 2: ten methods on four equations")
        self.compare(published.RF_TABLE_2, rf.PROBLEMS)
        cured = (better(p, self.runs(p, "ResPINN"), self.runs(p, "PINN")) for p in rf.PROBLEMS)
        self.document.claim(Claim.of("ResPINN is far more accurate than a plain PINN.", cured))
        lowest = (
            better(
                f"{problem}, {_named(model)}",
                self.runs(problem, "ResPINN"),
                self.runs(problem, model),
            )
            for problem, model in product(rf.PROBLEMS, rf.TABLE_2[:-1])
        )
        self.document.claim(Claim.of("ResPINN has the lowest error on all four equations.", lowest))

    def published_size(self) -> None:
        entries = self.at_published_size()
        minutes = rf.twenty_minutes("paper")[0].config.core_seconds / 60
        self.document.heading("Table 2 at the published size")
        self.document.text(
            f"The published widths and grid, stopped after {minutes:g} minutes of one core, and so "
            "after a small part of the published number of updates."
        )
        rows = (
            Row(key, published.RF_TABLE_2[key[1]][rf.PROBLEMS.index(key[0])], runs)
            for key, runs in entries.items()
        )
        self.document.comparison(_COLUMNS, _BOTH, rows, "paper")
        findings = (
            better(problem, runs, entries[problem, "PINN"], equal_time=True)
            for (problem, model), runs in entries.items()
            if model == "ResPINN"
        )
        statement = "At the published size and equal time, ResPINN beats a plain PINN."
        self.document.claim(Claim.of(statement, findings))

    def table_1(self) -> None:
        self.document.heading("Table 1: sequence networks without their sequence modules")
        rows = (
            Row((problem, _named(model)), [errors[at]], self.runs(problem, model))
            for at, problem in enumerate(rf.PROBLEMS[:3])
            for model, errors in published.RF_TABLE_1.items()
        )
        self.document.comparison(_COLUMNS, _BOTH[:1], rows, self.scale)
        findings = (
            no_worse(
                f"{problem}, {_named(model)}",
                self.runs(problem, model),
                self.runs(problem, model.partition("-")[0]),
            )
            for problem, model in product(rf.PROBLEMS[:3], rf.TABLE_1)
            if "-" in model and model != "PINNsFormer-encoder"  # which still has attention
        )
        statement = "PINNsFormer and PINNMamba lose nothing without attention or a state space."
        self.document.claim(Claim.of(statement, findings))

    def table_3(self) -> None:
        self.document.heading("Table 3: the flow and the activation")
        self.document.text(
            "The activation is the wavelet unless it is named. The paper's figures for ResPINN "
            "differ from those of its Table 2, for the same model."
        )
        self.compare(published.RF_TABLE_3, rf.PROBLEMS[:3])
        findings = (
            better(
                f"{problem}, {_named(model)}", self.runs(problem, model), self.runs(problem, "PINN")
            )
            for problem, model in product(rf.PROBLEMS[:3], rf.TABLE_3)
        )
        statement = "A residual flow beats a plain PINN whatever its solver and activation."
        self.document.claim(Claim.of(statement, findings))

    def table_7(self) -> None:
        self.document.heading("Table 7: precision")
        rows = (
            Row((problem, f"{model}, float{bits}"), errors[at], self.runs(problem, model, bits))
            for at, problem in enumerate(rf.PROBLEMS)
            for (model, bits), errors in published.RF_TABLE_7.items()
        )
        self.document.comparison(_COLUMNS, _BOTH, rows, self.scale)
        findings = (
            no_worse(problem, self.runs(problem, "ResPINN"), self.runs(problem, "PINN", 64))
            for problem in ("reaction", "convection")
        )
        statement = (
            "On reaction and convection, ResPINN in float32 matches a plain PINN in float64."
        )
        self.document.claim(Claim.of(statement, findings))

    def table_8(self) -> None:
        self.document.heading("Table 8: cost")
        self.document.text(
            "On wave, with the errors of Table 2; the last two rows are on convection at the "
            "published size. Time and memory are relative to the PINN's. Ours are for one "
            "evaluation, and for the growth of the whole process; both include scoring on held-out "
            "points. The published ones are from a GPU. “About as much” allows "
            f"{_COST_MARGIN} times the published ratio, and a shrunken run cannot contradict a "
            "cost."
        )
        large = self.at_published_size()
        entries = [
            (self.scale, m, self.runs("wave", m), self.runs("wave", "PINN")) for m in rf.TABLE_8
        ]
        entries += [
            ("paper", m, large["convection", m], large["convection", "PINN"])
            for m in rf.TABLE_8[:2]
        ]
        theirs = [f"published\n{name}" for name in ("weights", "time", "memory")]
        ours = [f"ours\n{name}" for name in ("weights", "time", "memory", "ms", "MiB")]
        self.document.table(["scale", "model", *theirs, *ours], (_cost_row(*e) for e in entries), 2)
        self._cost_claims(large)

    def _cost_claims(self, large: dict[tuple[str, str], Runs]) -> None:
        flow, plain = large["convection", "ResPINN"], large["convection", "PINN"]
        (count, seconds, memory), base = (
            published.RF_TABLE_8["ResPINN"],
            published.RF_TABLE_8["PINN"],
        )
        if not (size := lacking("weights", flow)):
            ours = flow.finished[0]["weights"]
            size = Finding(
                "for" if math.isclose(ours, count, rel_tol=0.1) else "against",
                "weights",
                f"{ours:,}",
            )
        self.document.claim(Claim.of(f"The ResPINN described has {count:,} weights.", [size]))
        costs = []
        for subject, measure, theirs in (
            ("time", _seconds, seconds / base[1]),
            ("memory", _megabytes, memory / base[2]),
        ):
            costs.append(
                _cost(subject, flow, plain, measure, (0, _COST_MARGIN * theirs), "against")
            )
        statement = "At the published size, ResPINN costs about as much as a plain PINN."
        self.document.claim(Claim.of(statement, costs))
        plain, miss = self.runs("wave", "PINN"), "against" if self.scale == "paper" else "undecided"
        dear = (
            _cost(model, self.runs("wave", model), plain, _seconds, (6, math.inf), miss)
            for model in ("PINNsFormer", "PINNMamba")
        )
        statement = "A sequence network's step costs six times a PINN's or more."
        self.document.claim(Claim.of(statement, dear))

    def maps(self) -> None:
        self.document.heading("Solution maps")
        for problem in rf.PROBLEMS:
            maps = {
                m: self.store.read_maps(rf.cell(self.scale, problem, m).config) for m in rf.MAPPED
            }
            caption = (
                f"{problem.capitalize()} at {self.scale} scale: predictions above, errors below."
            )
            self.document.figure(figures.models_side_by_side(maps), caption)


def _cost_row(scale: str, model: str, runs: Runs, plain: Runs) -> list[str]:
    (count, seconds, memory), base = published.RF_TABLE_8[model], published.RF_TABLE_8["PINN"]
    start = [scale, model, f"{count:,}", f"{seconds / base[1]:.2f}×", f"{memory / base[2]:.2f}×"]
    if runs.lack:
        return [*start, runs.lack]
    ratios = [
        "–" if plain.lack else f"{runs.typical(m) / plain.typical(m):.2f}×"
        for m in (_seconds, _megabytes)
    ]
    amounts = [f"{1000 * runs.typical(_seconds):,.0f}", f"{runs.typical(_megabytes):,.0f}"]
    return [*start, f"{runs.finished[0]['weights']:,}", *ratios, *amounts]


def _cost(
    subject: str,
    runs: Runs,
    plain: Runs,
    measure: Callable[[dict[str, Any]], float],
    claimed: tuple[float, float],
    miss: Outcome,
) -> Finding:
    if lack := lacking(subject, runs, plain):
        return lack
    ratio = runs.typical(measure) / plain.typical(measure)
    outcome = "for" if claimed[0] <= ratio <= claimed[1] else miss
    return Finding(outcome, subject, f"{ratio:.2f} times the PINN's")
