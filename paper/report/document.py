"""The report as plain data, which `layout.typ` sets. Strings reach the page as text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, get_args

from matplotlib.figure import Figure

from report.claims import Claim, Outcome
from report.runs import Runs, number

_NAMES = {
    "allen_cahn_case1": "Allen-Cahn I",
    "allen_cahn_case2": "Allen-Cahn II",
    "allen_cahn_2d": "Allen-Cahn in 2D",
    "cahn_hilliard": "Cahn-Hilliard",
    "kuramoto_sivashinsky": "Kuramoto-Sivashinsky",
    "gray_scott": "Gray-Scott",
    "schrodinger": "Schrödinger",
    "advection50": "advection at c = 50",
    "advection60": "advection at c = 60",
}
_EXAMPLES_SHOWN = 4


class Metric(NamedTuple):
    """A pair of columns: the paper's figure and ours, on the grid."""

    title: str
    norm: str
    field: int | None = None


class Row(NamedTuple):
    labels: Sequence[str]
    published: Sequence[float]
    runs: Runs


def spoken(problem: str) -> str:
    return _NAMES.get(problem, problem)


@dataclass
class Document:
    """Blocks in reading order. Pictures are written to `folder`."""

    folder: Path
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def heading(self, text: str, level: int = 2) -> None:
        self.blocks.append({"kind": "heading", "text": text, "level": level})

    def text(self, text: str) -> None:
        self.blocks.append({"kind": "text", "text": text})

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]], labels: int) -> None:
        """The first `labels` columns name a row. The last cell of a short row fills it."""
        body = [list(row) for row in rows]
        self.blocks.append({"kind": "table", "header": header, "rows": body, "labels": labels})

    def comparison(
        self,
        labels: Sequence[str],
        metrics: Sequence[Metric],
        rows: Iterable[Row],
        scale: str,
        average: Callable[[list[float]], float] = median,
    ) -> None:
        """Published errors, then ours at the stated scale with what they cost."""

        def cells(row: Row) -> list[str]:
            runs, start = row.runs, [*row.labels, *map(number, row.published)]
            if runs.lack:
                return [*start, runs.lack]
            return [
                *start,
                *(number(average(runs.errors(m.norm, "on_grid", m.field))) for m in metrics),
                number(average(runs.errors())),
                f"{runs.evaluations:,.0f}{runs.marks}",
                f"{runs.typical(lambda record: record['core_seconds']):.0f}",
            ]

        header = [
            *labels,
            *(f"published\n{metric.title}" for metric in metrics),
            *(f"ours, {scale}\n{metric.title}" for metric in metrics),
            "off the grid\nL2",
            "evalu-\nations",
            "core\nseconds",
        ]
        self.table(header, map(cells, rows), len(labels))

    def figure(self, figure: Figure | None, caption: str) -> None:
        if figure is None:
            self.text(f"{caption} There is no finished run to draw.")
            return
        name = f"figure-{len(self.blocks)}.png"
        figure.savefig(self.folder / name, dpi=170)
        self.blocks.append({"kind": "figure", "file": name, "text": caption})

    def claim(self, claim: Claim) -> None:
        outcomes = get_args(Outcome)
        tally = ", ".join(f"{claim.counts[each]} {each}" for each in outcomes if claim.counts[each])
        telling = [f for f in claim.findings if f.outcome == "against"]
        if not telling and len(claim.findings) <= _EXAMPLES_SHOWN:
            telling = [finding for finding in claim.findings if finding.detail]
        examples = [f"{f.subject}: {f.detail}" for f in telling[:_EXAMPLES_SHOWN]]
        examples += ["and more"] * (len(telling) > _EXAMPLES_SHOWN)
        self.blocks.append(
            {
                "kind": "claim",
                "text": claim.statement,
                "verdict": claim.verdict,
                "tally": tally,
                "examples": "; ".join(examples),
            }
        )
