"""The zero sets of switching functions of two axes, roughly: a few exact points on each curve."""

from collections.abc import Iterator
from itertools import product

import contourpy
import numpy as np

from flowpinn.geometry.bisection import narrowed
from flowpinn.geometry.solids.charts import Array
from flowpinn.problem.projection import LevelFunction
from flowpinn.problem.switches import Switches
from flowpinn.problem.zeros import Thresholds, uneven_nodes

_CELLS = 128  # along each axis: about a millisecond's worth of points
_NODES = [np.r_[0, uneven_nodes(_CELLS - axis), 1] for axis in (0, 1)]  # none lies on a diagonal
_MOST_PEAKS = 256  # of one function, which are looked into; rounding alone can make more
_WINDOW = np.array([*product(np.linspace(-1, 1, 9), repeat=2)])
_ZOOMS = 8  # each by 4, from a cell of the grid down to about 1e-7 of a width
_BRACKET = 1e-6  # of a cell's edge, within which a straight line is exact to rounding


def rough_levels(switches: Switches, most: int) -> Iterator[tuple[LevelFunction, Iterator[Array]]]:
    """Each visible column with each threshold that it passes, and the curves on which it does.

    A curve is its points `(V, 2)` in order, of which the last repeats the first if it is closed.
    A column gives no more than `most` thresholds.
    """
    low, high = LevelFunction(switches).box
    first = [(1 - nodes) * a + nodes * b for nodes, a, b in zip(_NODES, low, high, strict=True)]
    table = _on_grid(switches, first)
    for column in map(int, np.flatnonzero(switches.visible)):
        grid, values, thresholds = first, table[..., column], switches.thresholds[column]
        if len(peaks := _hidden_peaks(LevelFunction(switches, column), thresholds, grid, values)):
            grid = [np.union1d(first[axis], peaks[:, axis]) for axis in (0, 1)]
            values = _on_grid(switches, grid)[..., column]
        if np.isnan(values).all():
            continue
        lowest, highest = thresholds.rank(np.array([np.nanmin(values), np.nanmax(values)]))
        lowest += thresholds.at(lowest) == np.nanmin(values)  # a mere touch from above
        for threshold in thresholds.at(lowest + np.arange(min(highest - lowest, most))):
            level = LevelFunction(switches, column, float(threshold))
            yield level, _curves(level, grid, values - threshold)


def _on_grid(switches: Switches, grid: list[Array]) -> Array:
    points = np.stack(np.meshgrid(*grid, indexing="ij"), axis=-1)
    return switches.at(points.reshape(-1, 2)).reshape(*points.shape[:2], -1)


def _hidden_peaks(
    function: LevelFunction, thresholds: Thresholds, grid: list[Array], values: Array
) -> Array:
    """The extremes `(P, 2)` that pass a threshold between nodes, as a tiny disc's centre does."""
    starts, signs = [], []
    for sign in (-1.0, 1.0):
        heights = np.pad(np.nan_to_num(sign * values, nan=-np.inf), 1, mode="reflect")
        rows, columns = values.shape
        around = [heights[i : i + rows, j : j + columns] for i, j in product(range(3), repeat=2)]
        own = around.pop(4)
        peaks = np.argwhere((own >= np.max(around, axis=0)) & (own > np.min(around, axis=0)))
        gaps = thresholds.gap(values[*peaks.T], np.full(len(peaks), sign > 0))
        starts.append(peaks[gaps.argsort()[: min(np.isfinite(gaps).sum(), _MOST_PEAKS)]])
        signs += [sign] * len(starts[-1])
    i, j = np.concatenate(starts).T
    best, reach = np.stack([grid[0][i], grid[1][j]], axis=1), 2 * function.widths / _CELLS
    if not len(best):
        return best
    for zoom in range(_ZOOMS):
        points = (best[:, None] + _WINDOW * reach / 4**zoom).clip(*function.box)
        heights = np.array(signs)[:, None] * function.at(points.reshape(-1, 2)).reshape(len(i), -1)
        best = points[np.arange(len(i)), np.nan_to_num(heights, nan=-np.inf).argmax(axis=1)]
    return best[thresholds.rank(function.at(best)) != thresholds.rank(values[i, j])]


def _curves(level: LevelFunction, grid: list[Array], values: Array) -> Iterator[Array]:
    """Marching squares, with each point then moved along its cell's edge onto the zero set."""
    generator = contourpy.contour_generator(z=np.ma.masked_invalid(values.T), corner_mask=False)
    lines = [np.asarray(line) for line in generator.lines(0.0)]
    if not lines:
        return
    indices = np.concatenate(lines).round(9)  # so that a node's number is whole
    start, end = (
        np.stack([grid[axis][rounding(indices[:, axis]).astype(np.intp)] for axis in (0, 1)], 1)
        for rounding in (np.floor, np.ceil)
    )

    def along(shares: Array) -> Array:
        points = start[:, None] + shares[..., None] * (end - start)[:, None]
        return level.at(points.reshape(-1, 2)).reshape(shares.shape)

    ends = np.zeros(len(start)), np.ones(len(start))
    low, high = narrowed(lambda shares: along(shares) > 0, *ends, _BRACKET)
    below, above = along(np.stack([low, high], axis=1)).T
    share = np.divide(below, below - above, out=np.zeros_like(low), where=abs(below - above) > 0)
    points = start + (low + share.clip(0, 1) * (high - low))[:, None] * (end - start)
    yield from np.split(points, np.cumsum([len(line) for line in lines[:-1]], dtype=np.intp))
