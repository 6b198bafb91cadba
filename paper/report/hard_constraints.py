"""The section on the hard-constraints paper."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from statistics import mean

from experiments import hard_constraints as hc
from experiments.cell import Scale
from report import figures, published
from report.claims import MARGIN, Claim, Finding, better, essential, lacking, no_worse, reproduces
from report.document import Document, Metric, Row, spoken
from report.runs import Runs, number
from sweep.store import Store

_L1, _L2 = Metric("L1", "l1"), Metric("L2", "l2")
_TABLE_NUMBERS = dict(zip(hc.ABLATIONS, (2, 2, 3, 4, 5, 6, 8), strict=True))
_FIELD_NAMES = {"gray_scott": ("u", "v"), "schrodinger": ("real", "imag.")}


def write(document: Document, store: Store, scale: Scale) -> None:
    section = _Section(document, store, scale)
    section.protocol()
    section.headline()
    section.second_tries()
    section.table_1()
    for problem in hc.ABLATIONS:
        section.ablation(problem)
    section.other_components()
    section.table_7()
    section.sensitivity()
    section.figure_1()
    section.snapshots()


def _labels(row: hc.Switches) -> list[str]:
    return [
        "features" if row.periodic else "value loss",
        "soft" if row.decay is None else f"C = {row.decay:g}",
        "adaptive" if row.adaptive else "–",
        "batches" if row.batched else "–",
    ]


def _described(problem: str, row: hc.Switches) -> str:
    return f"{spoken(problem)} ({', '.join(label for label in _labels(row) if label != '–')})"


@dataclass(frozen=True)
class _Section:
    document: Document
    store: Store
    scale: Scale

    def runs(self, problem: str, row: hc.Switches) -> Runs:
        return Runs.of(self.store, hc.cell(self.scale, problem, row))

    def gains(
        self, problem: str, compare: Callable[..., Finding], **switched_on: object
    ) -> Iterator[Finding]:
        """A comparison for each pair of rows that differ in this switch alone."""
        ((name, _),) = switched_on.items()
        for off in hc.ABLATIONS[problem]:
            on = off._replace(**switched_on)
            if not getattr(off, name) and on in hc.ABLATIONS[problem]:
                yield compare(
                    _described(problem, on), self.runs(problem, on), self.runs(problem, off)
                )

    def protocol(self) -> None:
        ours, theirs = (hc.full_scheme(s, "schrodinger").config for s in (self.scale, "paper"))
        self.document.heading("Stability in Training PINNs for Stiff PDEs", level=1)
        self.document.text(
            f"The paper trains seven tanh layers on {theirs.points:,} fixed points, by "
            f"{theirs.steps:,} steps of Adam and a tenth as many of L-BFGS. What it leaves open we "
            f"take from its first author's notebooks: float32; m = {theirs.modes} modes; torch's "
            "own first weights past the first layer; self-adaptive weights that start at 1; a rate "
            "that falls by 1% in 1,000 steps; and a step with mini-batches is one pass over all "
            f"five. At {self.scale} scale we take {ours.points:,} points, {ours.steps:,} steps and "
            f"m = {ours.modes}. There is one seed, and a run returns its best state on held-out "
            "points."
        )
        self.document.text(
            "The problems are the notebooks' too, where those differ from the text. Allen-Cahn has "
            "γ₁ = 1e-4, and 9,216 points at the paper's scale. Kuramoto-Sivashinsky has a fourth "
            "derivative, and ends at t = 10. Gray-Scott has k = 0.0662. Cahn-Hilliard is two "
            "equations of second order. We found no notebook for advection, and end it at t = 1, "
            "with C = 1."
        )
        self.document.text(
            "Two things are as printed, though the library avoids them. A hard start is the "
            "printed ansatz exp(−Ct) u₀ + t·u. On Allen-Cahn I it keeps the corner of u₀ at the "
            "seam for ever, so that a loss of zero is not the solution. And rows marked “value "
            "loss” match only values across the seam, which leaves these equations, other than "
            "advection, with many solutions: those rows do not measure periodic features alone."
        )

    def headline(self) -> None:
        self.document.heading("The full scheme and the plain PINN, at the published size")
        self.document.text(
            "On Kuramoto-Sivashinsky and Schrödinger the notebooks show larger errors than the "
            "paper, and ours are held to those."
        )
        rows, near, cured = [], [], []
        for problem in hc.HEADLINE:
            pair = {"HC-PINN": hc.FULL_SCHEME[problem], "PINN": hc.Switches()}
            runs = {m: Runs.of(self.store, hc.cell("paper", problem, r)) for m, r in pair.items()}
            theirs = {model: published.hard_constraints(problem, r) for model, r in pair.items()}
            rows += [Row((spoken(problem), m), [theirs[m]], runs[m]) for m in pair]
            shown = published.hc_headline(problem)
            near.append(reproduces(spoken(problem), runs["HC-PINN"], shown, is_full_size=True))
            cured.append(better(spoken(problem), *runs.values()))
        self.document.comparison(("problem", "method"), [_L2], rows, "paper")
        self.document.claim(Claim.of("HC-PINN reaches its authors' errors.", near))
        self.document.claim(Claim.of("HC-PINN is far more accurate than a plain PINN.", cured))

    def second_tries(self) -> None:
        trials = hc.pilot("paper")
        self.document.heading("The two second tries")
        self.document.text(
            f"{' and '.join(map(spoken, hc.FIRST_LAYERS))} missed at the first try, and the table "
            "above has their second. It follows the notebooks in two more details. The equation "
            "is asked for on the start and the seam too, and the adaptive weights climb with "
            "torch's ε of 1e-8, not 1e-15. The notebooks also load their first layer from a file, "
            f"which we could not read. A pilot of {trials[0].config.steps:,} steps, on seeds that "
            "no table uses, chose a factor on Glorot's weights for it. Other problems, runs "
            "without periodic features and those at laptop scale are made as the first tries were."
        )
        runs_by_kind = {
            "first try": hc.first_tries("paper"),
            "pilot": trials,
            "second try": [hc.full_scheme("paper", problem) for problem in hc.FIRST_LAYERS],
        }
        rows = []
        for problem, (kind, cells) in product(hc.FIRST_LAYERS, runs_by_kind.items()):
            for each in (cell for cell in cells if cell.config.problem == problem):
                config, runs = each.config, Runs.of(self.store, each)
                labels = [spoken(problem), kind, f"{config.first_layer:g}", str(config.seed)]
                rows.append([*labels, runs.lack or number(runs.error)])
        self.document.table(["problem", "run", "factor", "seed", "L2"], rows, labels=4)

    def table_1(self) -> None:
        self.document.heading("Table 1: against causal training and enhanced RBA")
        self.document.text(
            "All three take the same points and steps of Adam, and no L-BFGS, as the paper's "
            "caption says. The rivals were designed for 300,000 steps. The paper's "
            "own HC-PINN figures are those of its ablations, which add L-BFGS; on Allen-Cahn II "
            "and Cahn-Hilliard they are those tables' L1 errors."
        )
        entries = {
            choice: Runs.of(self.store, hc.table_1_cell(self.scale, *choice))
            for choice in product(hc.TABLE_1_PROBLEMS, hc.TABLE_1_METHODS)
        }
        rows = (
            Row((spoken(p), m), [published.HC_TABLE_1[p][hc.TABLE_1_METHODS.index(m)]], runs)
            for (p, m), runs in entries.items()
        )
        self.document.comparison(("problem", "method"), [_L2], rows, self.scale)
        for method, name in (("causal", "causal training"), ("RBA", "enhanced RBA")):
            findings = (
                better(spoken(p), entries[p, "HC-PINN"], entries[p, method])
                for p in hc.TABLE_1_PROBLEMS
            )
            self.document.claim(Claim.of(f"HC-PINN beats {name} at equal steps.", findings))

    def ablation(self, problem: str) -> None:
        self.document.heading(f"Table {_TABLE_NUMBERS[problem]}: ablation on {spoken(problem)}")
        fields = _FIELD_NAMES.get(problem, ())
        metrics = [Metric(f"L2, {name}", "l2", at) for at, name in enumerate(fields)] or [_L2, _L1]
        shown = 4 if fields else 3
        rows = (
            Row(_labels(row)[:shown], errors, self.runs(problem, row))
            for row, errors in zip(
                hc.ABLATIONS[problem], published.HC_ABLATIONS[problem], strict=True
            )
        )
        self.document.comparison(
            ("seam", "start", "weights", "")[:shown], metrics, rows, self.scale
        )
        findings = self.gains(problem, essential, decay=hc.FULL_SCHEME[problem].decay)
        self.document.claim(Claim.of(f"A hard start is essential on {spoken(problem)}.", findings))

    def other_components(self) -> None:
        self.document.heading("The other components, across the ablations")
        for switch, statement in {
            "periodic": "Periodic features lower the error.",
            "adaptive": "Self-adaptive weights lower the error.",
            "batched": "Mini-batches lower the error on systems.",
        }.items():
            findings = (
                f for problem in hc.ABLATIONS for f in self.gains(problem, better, **{switch: True})
            )
            self.document.claim(Claim.of(statement, findings))
        findings = (
            no_worse(
                f"beside {_described(p, row)}", self.runs(p, hc.FULL_SCHEME[p]), self.runs(p, row)
            )
            for p, rows in hc.ABLATIONS.items()
            for row in rows
            if row != hc.FULL_SCHEME[p]
        )
        self.document.claim(Claim.of("No other row beats the full scheme.", findings))

    def table_7(self) -> None:
        seeds = hc.TABLE_7_SEEDS[self.scale]
        self.document.heading("Table 7: advection at four speeds")
        self.document.text(
            f"Means over {len(seeds)} seeds; the paper has ten. "
            "Its L2 errors for CINN and the "
            "baseline at c = 30, 40 and 50 have the same digits as those reported for CINN's own "
            "paper (Braga-Neto, arXiv:2212.14012), so they appear to be quoted and not rerun."
        )
        entries = {
            choice: Runs.of(self.store, (hc.table_7_cell(self.scale, *choice, s) for s in seeds))
            for choice in product(hc.SPEEDS, hc.TABLE_7_METHODS)
        }
        rows = (
            Row((str(c), method), published.HC_TABLE_7[method][hc.SPEEDS.index(c)], runs)
            for (c, method), runs in entries.items()
        )
        self.document.comparison(("c", "method"), [_L1, _L2], rows, self.scale, mean)
        findings = (
            better(f"c = {c}, {method}", entries[c, "HC-PINN"], entries[c, method])
            for c, method in product(hc.SPEEDS, hc.TABLE_7_METHODS[1:])
        )
        self.document.claim(Claim.of("HC-PINN beats CINN and the baseline on advection.", findings))

    def sensitivity(self) -> None:
        self.document.heading("Sensitivity to the number of modes")
        curves = {
            spoken(p): {
                m: Runs.of(self.store, hc.modes_cell(self.scale, p, m)) for m in hc.MODES_TRIED
            }
            for p in hc.TABLE_1_PROBLEMS[:2]
        }
        caption = f"The full scheme at {self.scale} scale."
        caption += " Fewer points than the paper's may count against many modes." * (
            self.scale != "paper"
        )
        self.document.figure(figures.error_by_modes(curves), caption)
        few, most = hc.MODES_TRIED[1], hc.MODES_TRIED[-1]
        findings = (
            better(f"{name}, m = {few} and {most}", curve[few], curve[most])
            for name, curve in curves.items()
        )
        self.document.claim(Claim.of("Many Fourier modes are worse than few.", findings))

    def figure_1(self) -> None:
        self.document.heading("Figure 1: the full scheme on each problem")
        rows = []
        for problem in hc.FIGURE_1:
            maps = self.store.read_maps(hc.full_scheme(self.scale, problem).config)
            fields = [
                n.partition(".")[0] for n in maps or ["u.reference"] if n.endswith(".reference")
            ]
            rows += [(spoken(problem) + f", {f}" * (len(fields) > 1), maps, f) for f in fields]
        half = (len(rows) + 1) // 2
        for part, chosen in enumerate((rows[:half], rows[half:]), start=1):
            caption = f"Reference, prediction and error at {self.scale} scale, part {part} of 2."
            self.document.figure(figures.truth_prediction_error(chosen), caption)

    def snapshots(self) -> None:
        cell = hc.full_scheme(self.scale, "allen_cahn_2d")
        runs, maps = Runs.of(self.store, cell), self.store.read_maps(cell.config)
        self.document.heading("Allen-Cahn in two dimensions")
        rows, findings = [], []
        for time, theirs in published.HC_SNAPSHOTS.items():
            subject = f"t = {time:g}"
            if runs.lack:
                rows.append([subject, number(theirs), runs.lack])
                findings.append(lacking(subject, runs))
                continue
            (ours,) = runs.errors(where=f"at_t={time:g}")
            rows.append([subject, number(theirs), number(ours)])
            miss = (
                "against" if self.scale == "paper" else "undecided"
            )  # a smaller run may well miss
            findings.append(
                Finding("for" if ours < MARGIN * theirs else miss, subject, number(ours))
            )
        self.document.table(["", "published L2", f"ours, {self.scale}"], rows, labels=1)
        self.document.claim(
            Claim.of("HC-PINN reaches errors near 1e-4 in two dimensions.", findings)
        )
        times = enumerate(maps["t"]) if maps else ()
        panels = [(f"t = {time:g}", figures.snapshot(maps, at), "u") for at, time in times]
        caption = f"Reference, prediction and error at three times, at {self.scale} scale."
        self.document.figure(figures.truth_prediction_error(panels), caption)
