"""The section on the residual-flows paper."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

from experiments import residual_flows as rf
from experiments.cell import Scale
from report import figures, published
from report.claims import Claim, Finding, better, lacking, no_worse, reproduces
from report.document import Document, Metric, Row
from report.runs import Runs, number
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
    section.headline()
    section.table_2()
    section.published_size()
    section.table_1()
    section.table_3()
    section.table_7()
    section.table_8()
    section.maps()
    section.pilot()


def _named(model: str) -> str:
    return _NAMES.get(model, model)


def _milliseconds(record: dict[str, Any]) -> float:
    return record["step_milliseconds"]


def _megabytes(record: dict[str, Any]) -> float:
    return max(record["peak_megabytes"] - record["idle_megabytes"], 1)


@dataclass(frozen=True)
class _Section:
    document: Document
    store: Store
    scale: Scale

    def runs(self, problem: str, model: str, bits: int = 32) -> Runs:
        return Runs.of(self.store, rf.entry(self.scale, problem, model, bits))

    def at_published_size(self) -> dict[tuple[str, str], Runs]:
        cells = rf.published_size("paper")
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
            f"{ours.grid} × {ours.grid} points and {ours.steps:,} updates{cap}, and "
            f"widths become {widths}; only KAN is too small to shrink. As in those sources, inputs "
            "are not scaled, weights start from Glorot's rule, the precision is float32, and the "
            "periodic loss matches values only, which is enough for these equations of first "
            "order. PINN, ResPINN and O-PINN show the median of three seeds at laptop scale, and "
            "the others have one."
        )
        self.document.text(
            "At laptop scale, convection has those points on 101 times, since on 51 a flow often "
            "met the equation at every node and not between them. Its pilot had 51. "
            "We depart from the sources in three ways. L-BFGS has no absolute tolerances, and it "
            "judges by slopes a change that float32 cannot show; otherwise it freezes on the "
            "plateau of reaction. A run returns its best state on held-out points, not its "
            "last. The sequence networks use exact derivatives, and only their first member meets "
            "the initial velocity. The pilot below chose α and the terms' weights, though "
            "PINNMamba keeps its authors'. Where else the paper is silent we chose: "
            "O-PINN takes two RK4 steps; RoPINN and SOAP train the plain PINN, SOAP at a rate "
            "that rises to 1e-3 and falls to 1e-4; and PirateNet is the bare network under "
            "L-BFGS, without its authors' recipe."
        )

    def headline(self) -> None:
        self.document.heading("Residual flows against the plain PINN")
        self.document.text(
            "Published figures are from Table 2, and O-PINN's from Table 3, which leaves out heat."
        )
        rows, near = [], []
        for problem, model in product(rf.PROBLEMS, rf.HEADLINE):
            runs, theirs = self.runs(problem, model), published.residual_flows(problem, model)
            start = [problem, model, number(theirs) if theirs else "–"]
            if runs.lack:
                rows.append([*start, runs.lack])
            else:
                seeds = ", ".join(number(error, 2) for error in runs.errors())
                rows.append([*start, number(runs.error), seeds, f"{runs.evaluations:,.0f}"])
            if theirs and model != "PINN":
                near.append(reproduces(f"{problem}, {model}", runs, theirs, self.scale == "paper"))
        header = ["published\nL2", f"ours, {self.scale}\nL2", "by seed", "evaluations"]
        self.document.table([*_COLUMNS, *header], rows, labels=2)
        self.document.claim(Claim.of("ResPINN and O-PINN reach the published errors.", near))
        cured = (better(p, self.runs(p, "ResPINN"), self.runs(p, "PINN")) for p in rf.PROBLEMS)
        self.document.claim(Claim.of("ResPINN is far more accurate than a plain PINN.", cured))

    def pilot(self) -> None:
        cells = rf.pilot(self.scale)
        self.document.heading("The pilot")
        self.document.text(
            f"Each trial takes {cells[0].config.steps:,} updates, on a seed that no table uses. "
            "The weight is that of every initial and boundary term, beside the equation's. Linear "
            "ends leave out the last activation of each block. Heat was not tuned."
        )
        rows = []
        for each in sorted(cells, key=lambda c: (c.config.problem, c.config.model)):
            config, runs = each.config, Runs.of(self.store, each)
            shape = f"{config.depth} layers" if config.model == "PINN" else f"α = {config.alpha:g}"
            labels = [config.problem, config.model, shape + ", linear ends" * config.linear_ends]
            rows.append([*labels, f"{config.weight:g}", runs.lack or number(runs.error)])
        self.document.table([*_COLUMNS, "shape", "weight", "L2"], rows, labels=4)

    def table_2(self) -> None:
        self.document.heading("Table 2: ten methods on four equations")
        self.compare(published.RF_TABLE_2, rf.PROBLEMS)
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
        self.document.heading("Table 2 at the published size")
        self.document.text("The published widths and grid, with one seed, run to the end.")
        rows = (
            Row(key, published.RF_TABLE_2[key[1]][rf.PROBLEMS.index(key[0])], runs)
            for key, runs in entries.items()
        )
        self.document.comparison(_COLUMNS, _BOTH, rows, "paper")
        findings = (
            better(problem, runs, entries[problem, "PINN"])
            for (problem, model), runs in entries.items()
            if model == "ResPINN"
        )
        statement = "At the published size, ResPINN beats a plain PINN."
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
        timed = {cell.config.model: Runs.of(self.store, cell) for cell in rf.table_8("paper")}
        devices = {r["hardware"]["device"] for runs in timed.values() for r in runs.finished}
        self.document.text(
            "On wave, at the published size. Time and memory are relative to the PINN's. Ours are "
            "for one update, with its share of scoring on held-out points, and for the growth of "
            f"the peak{''.join(f', on {device}' for device in sorted(devices))}. The published "
            f"ones are from a GPU. “About as much” allows {_COST_MARGIN} times the published ratio."
        )
        theirs = [f"published\n{name}" for name in ("weights", "time", "memory")]
        ours = [f"ours\n{name}" for name in ("weights", "time", "memory", "ms", "MiB")]
        rows = (_cost_row(model, runs, timed["PINN"]) for model, runs in timed.items())
        self.document.table(["model", *theirs, *ours], rows, labels=1)
        self._cost_claims(timed)

    def _cost_claims(self, timed: dict[str, Runs]) -> None:
        flow, plain = timed["ResPINN"], timed["PINN"]
        (count, seconds, memory), base = (published.RF_TABLE_8[m] for m in ("ResPINN", "PINN"))
        if not (size := lacking("weights", flow)):
            ours = flow.finished[0]["weights"]
            outcome = "for" if math.isclose(ours, count, rel_tol=0.1) else "against"
            size = Finding(outcome, "weights", f"{ours:,}")
        self.document.claim(Claim.of(f"The ResPINN described has {count:,} weights.", [size]))
        costs = (
            _cost("time", flow, plain, _milliseconds, (0, _COST_MARGIN * seconds / base[1])),
            _cost("memory", flow, plain, _megabytes, (0, _COST_MARGIN * memory / base[2])),
        )
        self.document.claim(Claim.of("ResPINN costs about as much as a plain PINN.", costs))
        dear = (
            _cost(model, timed[model], plain, _milliseconds, (6, math.inf))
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


def _cost_row(model: str, runs: Runs, plain: Runs) -> list[str]:
    (count, seconds, memory), base = published.RF_TABLE_8[model], published.RF_TABLE_8["PINN"]
    start = [model, f"{count:,}", f"{seconds / base[1]:.2f}×", f"{memory / base[2]:.2f}×"]
    if runs.lack:
        return [*start, runs.lack]
    ratios = [
        "–" if plain.lack else f"{runs.typical(m) / plain.typical(m):.2f}×"
        for m in (_milliseconds, _megabytes)
    ]
    amounts = [f"{runs.typical(_milliseconds):,.1f}", f"{runs.typical(_megabytes):,.0f}"]
    return [*start, f"{runs.finished[0]['weights']:,}", *ratios, *amounts]


def _cost(
    subject: str,
    runs: Runs,
    plain: Runs,
    measure: Callable[[dict[str, Any]], float],
    claimed: tuple[float, float],
) -> Finding:
    if lack := lacking(subject, runs, plain):
        return lack
    ratio = runs.typical(measure) / plain.typical(measure)
    outcome = "for" if claimed[0] <= ratio <= claimed[1] else "against"
    return Finding(outcome, subject, f"{ratio:.2f} times the PINN's")
