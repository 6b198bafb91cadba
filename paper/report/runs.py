"""The records of one entry of a table, over its seeds."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median
from typing import Any

from experiments.cell import Cell
from flowpinn import StopReason
from sweep.store import Store

_MARKS = {StopReason.SECONDS: "†", StopReason.NO_DESCENT: "§", StopReason.DIVERGED: "‡"}


def number(value: float, digits: int = 3) -> str:
    return f"{value:.{digits - 1}e}".replace("e-0", "e-").replace("e+00", "").replace("e+0", "e")


@dataclass(frozen=True)
class Runs:
    """One record for each seed, or None where that was not run."""

    records: tuple[dict[str, Any] | None, ...]

    @staticmethod
    def of(store: Store, cells: Cell | Iterable[Cell]) -> "Runs":
        each = [cells] if isinstance(cells, Cell) else cells
        return Runs(tuple(store.read(cell.config) for cell in each))

    @property
    def finished(self) -> list[dict[str, Any]]:
        return [record for record in self.records if record and "failure" not in record]

    @property
    def lack(self) -> str:
        """Why there is no figure for all the seeds; empty if there is one."""
        if any(record and "failure" in record for record in self.records):
            return "failed"
        if len(self.finished) == len(self.records):
            return ""
        return f"{len(self.finished)} of {len(self.records)} run" if self.finished else "not run"

    def errors(
        self, norm: str = "l2", where: str = "off_grid", field: int | None = None
    ) -> list[float]:
        """By seed, the error of one field, or the largest. One that is not a number is infinite."""
        by_seed = [[e[norm] for e in record["errors"][where].values()] for record in self.finished]
        ordered = [[math.inf if math.isnan(e) else e for e in errors] for errors in by_seed]
        return [max(errors) if field is None else errors[field] for errors in ordered]

    @property
    def error(self) -> float:
        """What claims are judged by: the median L2 error off the grid."""
        return median(self.errors())

    def typical(self, measure: Callable[[dict[str, Any]], float]) -> float:
        return median(map(measure, self.finished))

    @property
    def evaluations(self) -> float:
        return self.typical(lambda record: record["evaluations"])

    @property
    def ran_out_of_time(self) -> bool:
        return any(record["ended"] == StopReason.SECONDS for record in self.finished)

    @property
    def marks(self) -> str:
        endings = {record["ended"] for record in self.finished}
        return "".join(mark for reason, mark in _MARKS.items() if reason in endings)
