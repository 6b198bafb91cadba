"""Exactly which parameters of a wall of one dimension pass its cuts."""

from collections.abc import Mapping

import numpy as np

from flowpinn.geometry.bisection import narrowed
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.geometry.solids.cover import Cover, judge
from flowpinn.geometry.solids.solid import Tile

_PARTS, _ROUNDS = 32, 6  # down to a billionth of the stretch between two knots
_MOST_DOUBTFUL = 128  # beside one for each knot; walls that coincide stay doubtful throughout
_SCALES = np.array([1, 1 / 4, 1 / 16])  # of the cuts' step, from which its limit is extrapolated
_REACH = 1e-4  # the step moves a change by up to its own square root, where two walls touch
_BLUR = 8  # in tolerances: how far the step can move a change where three walls meet
_EPSILON = float(np.finfo(np.float64).eps)


def knots_of(tile: Tile) -> Array:
    """The parameters between which both coordinates of a wall only rise or only fall."""
    (knots,) = (each for chart in tile.charts for each in chart.knots or ())
    return knots


def kept_stretches(cover: Cover, tolerance: Mapping[str, float]) -> Array:
    """The first and last parameter `(S, 2)` of each stretch that is left of a wall.

    A stretch or a gap that is no longer than a few times the `tolerance` of each axis is ignored.
    """
    tile = cover.tile
    if not tile.cuts:
        return np.array([[0.0, 1.0]])
    lengths = {axis: high - low for axis, (low, high) in tile.extent.items() if high > low}
    shortest = min(tolerance[axis] / length for axis, length in lengths.items())
    least = max(_BLUR * shortest, 4 * _EPSILON)
    ends = knots_of(tile)
    for change in _changes(tile, np.union1d(_probes(tile), cover.hits[:, 0])):
        if abs(ends - change).min() > least:
            ends = np.insert(ends, np.searchsorted(ends, change), change)
    kept = _keeps(tile, (ends[1:] + ends[:-1]) / 2)
    return ends[np.diff(kept, prepend=False, append=False)].reshape(-1, 2)


def _keeps(tile: Tile, parameters: Array, scale: float | Array = 1.0) -> Mask:
    return tile.keeps(*tile.place(parameters.reshape(-1, 1)), scale).reshape(parameters.shape)


def _probes(tile: Tile) -> Array:
    """The middles of cells, which are split wherever a cut may cross them, however narrowly."""
    knots = knots_of(tile)
    nodes, middles = knots[None], []
    for _ in range(_ROUNDS + 1):
        cells = np.stack([nodes[:, :-1].ravel(), nodes[:, 1:].ravel()], axis=1)
        middles.append(cells.mean(axis=1))
        doubtful = cells[judge(tile, cells[..., None]) == 0]
        if not 0 < len(doubtful) <= _MOST_DOUBTFUL + len(knots):
            break
        nodes = np.linspace(doubtful[:, 0], doubtful[:, 1], _PARTS + 1, axis=1)
    return np.concatenate(middles)


def _changes(tile: Tile, probes: Array) -> Array:
    """Where the answer of the cuts changes, in the limit of no step off the wall.

    That step moves a change in proportion where walls cross, and by its root where they touch.
    """
    at = np.flatnonzero(np.diff(_keeps(tile, probes)))
    if not len(at):
        return np.empty(0)
    before, after = probes[at], probes[at + 1]
    between = np.r_[probes[0], (after[:-1] + before[1:]) / 2, probes[-1]]
    low = np.tile(np.maximum(before - _REACH, between[:-1]), len(_SCALES))
    high = np.tile(np.minimum(after + _REACH, between[1:]), len(_SCALES))
    scales = _SCALES.repeat(len(at))

    def side(nodes: Array) -> Mask:
        return _keeps(tile, nodes, scales.repeat(nodes.shape[1]))

    lasting = np.diff(side(np.stack([low, high], axis=1))).reshape(len(_SCALES), -1).all(axis=0)
    coarse, fine, finest = narrowed(side, low, high, _EPSILON / 16)[0].reshape(len(_SCALES), -1)
    touching = abs(finest - fine) > 3 / 8 * abs(fine - coarse)  # between 1/4 and 1/2
    return np.where(lasting, finest + (finest - fine) / np.where(touching, 1, 3), coarse)
