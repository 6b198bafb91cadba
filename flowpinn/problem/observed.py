"""Observations as a constraint."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry import Sampler
from flowpinn.problem.context import Context
from flowpinn.problem.expression import Expression
from flowpinn.problem.groups import Groups
from flowpinn.problem.soft import Misfits, Observations, Soft
from flowpinn.problem.symbols import Derivative, State

ROWS_PER_DRAW = 8192
_AT_ONCE = 2**14  # rows of a large table whose misfits are found in one pass


class Series(NamedTuple):
    """One observed column. Its factors have a mean square of 1 over all rows.

    `noise` is the stated deviation of factor · (model - value); `weight` is the mean weight.
    `symbol` is the `quantity`, if a model holds that as it is. `spread` is the size of the values.
    """

    quantity: Expression
    symbol: Derivative | None
    noise: float | None
    weight: float
    spread: float


class Observed(Soft):
    """The constraint of `Data`, whose points are the rows of its table.

    factor · (quantity - value) = noise, for each labelled series.

    Attributes:
        crowding: how many rows each of its `condensed` ones stands for. The noise of those is
            less by the root of that.
        freedom: the share of the noise's variance that the fit of the unknowns leaves in a misfit.
    """

    freedom = 1.0

    def __init__(
        self,
        name: str,
        context: Context,
        series: Mapping[str, Series],
        observations: Observations,
        skipped: int,
    ) -> None:
        symbols = (symbol for each in series.values() for symbol in each.quantity.symbols.values())
        super().__init__(name, context.domain, ("observations",), symbols)
        self.series = self.by_term(series)
        self.observations, self.skipped = observations, skipped
        self._labels, self._partition = list(series), context.partition
        self.crowding = max(len(observations.points) / ROWS_PER_DRAW, 1)

    def sample(self, count: int, sampler: Sampler) -> Observations:
        """Every row, or a random `ROWS_PER_DRAW` of them, unless `count` asks for more."""
        total, count = len(self.observations.points), self.draw_size(count)
        if count == total:
            return self.observations
        return self.observations[torch.from_numpy(sampler.rng.choice(total, count, replace=False))]

    @torch.no_grad()
    def condensed(self, misfits: Misfits) -> Observations:
        """Every row, or one for each group of neighbours, which has that group's mean misfit.

        A model's slopes by its weights vary little within a group. So the gradient of the loss is
        that of the whole table, without the bias that a mean of the values themselves would have.
        """
        rows = self.observations
        if self.crowding == 1:
            return rows
        members, leaders = self._groups
        # With unit factors and no values, the residuals are the quantities themselves.
        bare = Observations(rows.points, rows.normals, 0 * rows.values, 1 + 0 * rows.values)
        parts = (misfits(self, bare[at : at + _AT_ONCE]) for at in range(0, len(members), _AT_ONCE))
        model = torch.cat([torch.stack([*each.values()], dim=1).to(rows.values) for each in parts])
        shares, chosen = rows.factors.square(), rows[leaders]
        gaps = (shares * (model - rows.values)).where(shares > 0, 0)
        sums, totals = (0 * chosen.values).index_add(0, members, gaps), 0 * chosen.values
        totals.index_add_(0, members, shares)
        values = model[leaders] - sums / totals.where(totals > 0, 1)
        return Observations(chosen.points, chosen.normals, values, (totals / self.crowding).sqrt())

    def rows_of(self, label: str) -> tuple[np.ndarray, np.ndarray]:
        """The points `(N, axes)` and the values of the observations of one name, if any."""
        rows, at = self.observations, self._labels.index(label) if label in self._labels else 0
        is_filled = (rows.factors[:, at] > 0) & (label in self._labels)
        return rows.points[is_filled].numpy(), rows.values[is_filled, at].numpy()

    @cached_property
    def _groups(self) -> Groups:
        points, partition = self.observations.points, self._partition
        kinds = np.zeros(len(points), np.int64) if partition is None else partition.labels(points)
        places = (points / self.domain.half_widths).numpy()
        return Groups.of(places, np.asarray(kinds), ROWS_PER_DRAW)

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
