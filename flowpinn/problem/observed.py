"""Observations as a constraint."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.geometry import Domain, Sample, Sampler
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.expression import Expression
from flowpinn.problem.symbols import Derivative, State
from flowpinn.transfer import to_device

ROWS_PER_DRAW = 8192


@dataclass(frozen=True)
class Observations(Sample):
    """Points with `values` and their `factors`, `(N, series)`. An empty cell's factor is zero."""

    values: Tensor
    factors: Tensor

    def __getitem__(self, rows: slice | Tensor) -> "Observations":
        return Observations(*(part[rows] for part in vars(self).values()))

    def to(self, like: Tensor) -> "Observations":
        return Observations(*(to_device(part, like) for part in vars(self).values()))


class Series(NamedTuple):
    """One observed column. Its factors have a mean square of 1 over all rows.

    `noise` is the stated deviation of factor · (model - value); `weight` is the mean weight.
    `symbol` is the `quantity`, if a model holds that as it is.
    """

    quantity: Expression
    symbol: Derivative | None
    noise: float | None
    weight: float


class Observed(Constraint):
    """The constraint of `Data`, whose points are the rows of its table.

    factor · (quantity - value) = noise, for each labelled series.
    """

    def __init__(
        self,
        name: str,
        domain: Domain,
        series: Mapping[str, Series],
        observations: Observations,
        skipped: int,
    ) -> None:
        symbols = (symbol for each in series.values() for symbol in each.quantity.symbols.values())
        super().__init__(name, domain, ("observations",), symbols)
        self.series = self.by_term(series)
        self.observations, self.skipped = observations, skipped
        self._labels = list(series)

    def sample(self, count: int, sampler: Sampler) -> Observations:
        """Every row, or a random `ROWS_PER_DRAW` of them, unless `count` asks for more."""
        total, count = len(self.observations.points), self.draw_size(count)
        if count == total:
            return self.observations
        return self.observations[torch.from_numpy(sampler.rng.choice(total, count, replace=False))]

    def draw_size(self, count: int) -> int:
        return min(len(self.observations.points), max(count, ROWS_PER_DRAW))

    def _components(self, state: State) -> dict[str, Tensor]:
        sample = state.sample
        assert isinstance(sample, Observations)
        return {
            label: sample.factors[:, at] * (each.quantity.column(state) - sample.values[:, at])
            for at, (label, each) in enumerate(zip(self._labels, self.series.values(), strict=True))
        }

    def __str__(self) -> str:
        used = f"{self.name!r} has {self.observations.factors.count_nonzero():,} observations"
        skipped = f"; {self.skipped:,} empty ones were skipped" if self.skipped else ""
        return f"{used} of {', '.join(self._labels)}{skipped}"
