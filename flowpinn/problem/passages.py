"""Where switching functions change sign along given curves, such as the walls of a shape."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from flowpinn.geometry.solids.charts import Array
from flowpinn.problem.switches import Switches, spread_points
from flowpinn.problem.zeros import EPSILON, find_zeros

_TOLERANCE = 1e-10  # of a curve, as `resolution` is of an axis
_SHARES = np.array([0, 0.19, 0.43, 0.62, 0.87, 1])  # the ends, and uneven places between them


def find_passages(
    switches: Switches, curves: Sequence[Callable[[Array], Array]]
) -> tuple[NDArray[np.intp], Array]:
    """The number of the curve and the share of its length `(Z,)` at which each switch lies.

    A curve maps shares `(N,)` in [0, 1] to points `(N, axes)`. An end at which a function is at its
    threshold counts, since the sign may change from one curve to the next. A function that stays
    at its threshold all along a curve, as `x**2 + y**2 < 1` does on the unit circle, is ignored.
    """
    distances = _distances(switches, np.concatenate([curve(_SHARES) for curve in curves]))
    usual = np.nan_to_num(abs(switches.at(spread_points(switches.domain)))).mean(axis=0)
    on_it = (distances <= 64 * EPSILON * usual).reshape(len(curves), len(_SHARES), -1)
    ignored = on_it.all(axis=1)

    def along(nodes: Array) -> Array:
        numbers = nodes.astype(np.intp).clip(max=len(curves) - 1)
        points = np.empty((len(nodes), len(switches.domain.axes)))
        for number in np.unique(numbers):
            own = numbers == number
            points[own] = curves[number](nodes[own] - number)
        return np.where(ignored[numbers], np.nan, switches.at(points))

    knots = np.arange(len(curves) + 1.0)
    positions, columns = find_zeros(along, switches.thresholds, knots, _TOLERANCE)
    inner = abs(positions - positions.round()) > _TOLERANCE
    within = positions[switches.visible[columns] & inner]
    ends = on_it[:, [0, -1]] & (~ignored & switches.visible)[:, None]
    numbers, sides = np.nonzero(ends.any(axis=2))
    return np.r_[within.astype(np.intp), numbers], np.r_[within % 1, sides]


def segment(start: Array, end: Array) -> Callable[[Array], Array]:
    """The straight curve between two points, on which a coordinate that they share is exact."""
    return lambda shares: start + shares[:, None] * (end - start)


def _distances(switches: Switches, points: Array) -> Array:
    values = switches.at(points)
    columns = zip(switches.thresholds, np.nan_to_num(values).T, strict=True)
    return abs(values - np.stack([each.nearest(column) for each, column in columns], axis=1))
