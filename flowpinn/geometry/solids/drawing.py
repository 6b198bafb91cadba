"""Points drawn across tiles in proportion to their measures."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from flowpinn.geometry.domain import Sample
from flowpinn.geometry.sampling import Sampler
from flowpinn.geometry.solids.charts import Array
from flowpinn.geometry.solids.cover import Cover
from flowpinn.geometry.solids.solid import Tile

FEWEST = 4
"""Every tile gets this many points, however small it is."""

_MOST_WASTED = 2**18
_MOST_RAISED = 2**8


def draw(
    covers: Sequence[Cover], count: int, sampler: Sampler, across: Tile, axes: Sequence[str]
) -> Sample:
    """`count` points of the covers times a tile `across` the other axes; for a grid, about so."""
    shares = _apportion(count, np.array([cover.log_measure for cover in covers]))
    sources = [(_Source(c, across, axes), n) for c, n in zip(covers, shares, strict=True) if n]
    batches = sampler.batches([source.request(share, sampler) for source, share in sources])
    rows = [
        source.collect(share, batch, sampler)
        for (source, share), batch in zip(sources, batches, strict=True)
    ]
    points, normals = torch.from_numpy(np.concatenate(rows, axis=1))
    return Sample(points, normals)


class _Source:
    """One tile as a supply of points, of which its cuts keep a share."""

    def __init__(self, cover: Cover, across: Tile, axes: Sequence[str]) -> None:
        self._cover, self._tile, self._axes = cover, cover.tile * across, axes

    def request(self, count: int, sampler: Sampler) -> tuple[int, int]:
        """How many candidates should give `count` points, and their dimension."""
        dimension, on_grid = self._tile.dimension, sampler.kind == "grid"
        spare = 3 * math.sqrt(count) if self._tile.cuts and not on_grid else 0
        candidates = min(math.ceil((count + spare) / self._cover.rate), count + _MOST_WASTED)
        # However small its share, a grid needs two nodes a side.
        return max(candidates, min(2**dimension, _MOST_RAISED) if on_grid else 1), dimension

    def collect(self, count: int, unit: Array, sampler: Sampler) -> Array:
        """Points and normals `(2, count, axes)` from these candidates, and more if need be."""
        rows = self._accepted(unit)
        if not self._tile.dimension:
            return rows
        if sampler.kind == "grid":
            while rows.shape[1] < min(count, FEWEST):
                unit = sampler(2**self._tile.dimension * len(unit), self._tile.dimension).numpy()
                rows = self._accepted(unit)
            return rows
        while (missing := count - rows.shape[1]) > 0:
            more = self._accepted(sampler(*self.request(missing, sampler)).numpy())
            rows = np.concatenate([rows, more], axis=1)
        return rows[:, :count]

    def _accepted(self, unit: Array) -> Array:
        own = self._cover.tile.dimension
        unit = np.hstack([self._cover.spread(unit[:, :own]), unit[:, own:]])
        points, normals = self._tile.place(unit)
        rows = np.zeros((2, len(unit), len(self._axes)))
        for at, axis in enumerate(self._axes):
            rows[0, :, at] = points[axis]
            rows[1, :, at] = self._tile.outward * normals.get(axis, 0)
        return rows[:, self._tile.keeps(points, normals)] if self._tile.cuts else rows


def _apportion(count: int, log_measures: Array) -> list[int]:
    """Whole shares that add up to `count`, by measure, but of at least `FEWEST` if it allows."""
    weights = np.exp(log_measures - log_measures.max())
    floor = min(FEWEST, count // len(weights))
    surplus = (count * weights / weights.sum() - floor).clip(min=1e-9)
    ends = np.round(surplus.cumsum() / surplus.sum() * (count - floor * len(weights)))
    return (floor + np.diff(ends, prepend=0)).astype(int).tolist()
