"""Where functions of one variable pass their thresholds, however briefly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowpinn.geometry.bisection import narrowed, subdivided
from flowpinn.geometry.solids.charts import Array, Mask

MOST_ZEROS = 2000
"""More planes than this along one axis cost more to follow than they could repay."""

EPSILON = float(np.finfo(np.float64).eps)
_NODES, _FEWEST_NODES = 8192, 256  # in all, which is four to each of the most zeros; to a stretch
_END_NODES = 2.0 ** -np.arange(1, 21, 2)  # in steps from an end, so that a dip there is a dip
_MOST_TURNS = 4096  # of those that one search looks into, since rounding alone can make more
_PASSES = 3  # one switch may hide beside the zero of another, and a third beside that one
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Thresholds:
    """The rising `values` at which a quantity switches, or with None every whole number."""

    values: Array | None

    def rank(self, quantity: Array) -> Array:
        """The number of the first threshold that is not below each value."""
        if self.values is None:
            return np.ceil(quantity)
        if len(self.values) == 1:
            return (quantity > self.values[0]).astype(np.float64)
        return np.searchsorted(self.values, quantity).astype(np.float64)

    def at(self, rank: Array) -> Array:
        """The thresholds of these numbers, which are infinite past the first and the last."""
        if self.values is None:
            return rank
        return np.concatenate([[-np.inf], self.values, [np.inf]])[rank.astype(np.intp) + 1]

    def gap(self, quantity: Array, upward: Mask) -> Array:
        """How far each value is from the next threshold above it, or else below it."""
        return abs(self.at(self.rank(quantity) - ~upward) - quantity)

    def nearest(self, quantity: Array) -> Array:
        """The threshold that is closest to each finite value."""
        below, above = self.at(self.rank(quantity) - np.array([[1], [0]]))
        return np.where(above - quantity < quantity - below, above, below)


class Zeros(NamedTuple):
    """The `positions` `(Z,)` at which these `columns` of a function pass a threshold."""

    positions: Array
    columns: NDArray[np.intp]


def uneven_nodes(count: int) -> Array:
    """Rising numbers in (0, 1), which no period keeps in step with and no round number is among."""
    at = np.arange(count)
    return (at + 0.25 + (at + 1) * _GOLDEN % 1 / 2) / count


def find_zeros(
    function: Callable[[Array], Array],
    thresholds: Sequence[Thresholds],
    knots: Array,
    tolerance: float,
) -> Zeros:
    """Search the columns of a function from `(N,)` to `(N, K)`, which is NaN where undefined.

    It may jump at the rising `knots`, of which the first and the last are the ends of the search.
    Zeros closer together than `tolerance` may be missed. Of a column with more than `MOST_ZEROS`,
    only enough are found to show that.
    """
    unit = _unit_nodes(max(_NODES // (len(knots) - 1), _FEWEST_NODES))
    nodes = (knots[:-1, None] + np.diff(knots)[:, None] * unit).ravel()
    values = function(nodes)
    added = _turning_points(function, thresholds, nodes, values, tolerance)
    found = Zeros(np.empty(0), np.empty(0, dtype=np.intp))
    for _ in range(_PASSES):
        if len(added):
            nodes, order = np.unique(np.concatenate([nodes, added]), return_index=True)
            values = np.concatenate([values, function(added)])[order]
        new = _crossings(function, thresholds, nodes, values, found, tolerance)
        found = Zeros(
            np.concatenate([found.positions, new.positions]),
            np.concatenate([found.columns, new.columns]),
        )
        if len(thresholds) == 1 or not len(new.positions) or len(found.positions) > _MOST_TURNS:
            break
        beside = new.positions[:, None] + tolerance * np.array([-0.25, 0.25])
        added = beside.ravel().clip(nodes[0], nodes[-1])
    return found


def rounded(positions: Array, low: float, high: float) -> Array:
    """Replace each position on that axis by a round number, if it is one but for rounding."""
    slack = 16 * EPSILON * max(abs(low), abs(high))
    short = np.array([float(f"{position:.9g}") for position in positions])
    short[abs(positions) <= slack] = 0
    return np.where(abs(short - positions) <= slack, short, positions)


@cache
def _unit_nodes(count: int) -> Array:
    inner = uneven_nodes(count)
    return np.concatenate([inner[0] * _END_NODES[::-1], inner, 1 - (1 - inner[-1]) * _END_NODES])


def _turning_points(
    function: Callable[[Array], Array],
    thresholds: Sequence[Thresholds],
    nodes: Array,
    values: Array,
    tolerance: float,
) -> Array:
    """The true extremes near those of the samples that turn back short of a threshold."""
    steps = np.diff(values.T)
    before, after = steps[:, :-1], steps[:, 1:]
    columns, at = np.nonzero((before > 0) & (after <= 0) | (before < 0) & (after >= 0))
    upward, gaps = before[columns, at] > 0, np.empty(len(at))
    for column in np.unique(columns):
        own = columns == column
        gaps[own] = thresholds[column].gap(values[at[own] + 1, column], upward[own])
    chosen = gaps.argsort()[: min(np.isfinite(gaps).sum(), _MOST_TURNS)]
    columns, signs, rows = columns[chosen], 2.0 * upward[chosen] - 1, np.arange(len(chosen))
    low, best, high = (nodes[at[chosen] + offset] for offset in range(3))
    while (high - low > tolerance / 4).any():
        # The best so far is kept among the nodes, since a peak may be narrower than their step.
        inner = np.hstack([subdivided(low, high), best[:, None]])
        heights = signs[:, None] * _own_columns(function, inner, columns)
        best = inner[rows, np.nan_to_num(heights, nan=-np.inf).argmax(axis=1)]
        step = inner[:, 1] - inner[:, 0]
        low, high = np.maximum(best - step, low), np.minimum(best + step, high)
    return best


def _crossings(
    function: Callable[[Array], Array],
    thresholds: Sequence[Thresholds],
    nodes: Array,
    values: Array,
    known: Zeros,
    tolerance: float,
) -> Zeros:
    """The zeros between neighbouring nodes, in those gaps that hold no known one."""
    parts = [
        _brackets(each, nodes, values[:, at], np.sort(known.positions[known.columns == at]))
        for at, each in enumerate(thresholds)
    ]
    columns = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
    low, high, levels = np.concatenate(parts, axis=1)
    if not len(columns):
        return Zeros(low, columns)

    def excess(inner: Array) -> Array:
        return _own_columns(function, inner, columns) - levels[:, None]

    # The tolerance is about 1e-10 of the span, so all but the least positions come out exactly.
    ends = np.stack(narrowed(lambda inner: excess(inner) > 0, low, high, 1e-10 * tolerance), axis=1)
    misses = abs(excess(ends))
    defined = ~np.isnan(misses).any(axis=1)
    return Zeros(ends[np.arange(len(ends)), misses.argmin(axis=1)][defined], columns[defined])


def _brackets(thresholds: Thresholds, nodes: Array, values: Array, known: Array) -> Array:
    """The rows low, high and threshold `(3, B)` of each passage. A mere touch is no passage."""
    defined = np.isfinite(values)
    nodes, values = nodes[defined], values[defined]
    ranks = thresholds.rank(values)
    clear = thresholds.at(ranks) != values
    nodes, ranks = nodes[clear], ranks[clear]
    at = np.flatnonzero(ranks[1:] != ranks[:-1])
    at = at[np.searchsorted(known, nodes[at]) == np.searchsorted(known, nodes[at + 1], "right")]
    # A few spare ones, as those on the bounds are dropped before they are counted.
    most = max(MOST_ZEROS + 8 - len(known), 0)
    counts = abs(ranks[at + 1] - ranks[at]).clip(max=most).astype(np.intp)
    totals = counts.cumsum().clip(max=most)
    counts = np.diff(totals, prepend=0)
    at, within = at.repeat(counts), np.arange(counts.sum()) - (totals - counts).repeat(counts)
    levels = thresholds.at(np.minimum(ranks[at], ranks[at + 1]) + within)
    return np.stack([nodes[at], nodes[at + 1], levels])


def _own_columns(
    function: Callable[[Array], Array], nodes: Array, columns: NDArray[np.intp]
) -> Array:
    """At each row of nodes `(B, M)`, the values of that row's column."""
    return function(nodes.ravel()).reshape(*nodes.shape, -1)[np.arange(len(nodes)), :, columns]
