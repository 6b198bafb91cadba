"""Closing in on the places where a yes-or-no answer changes along a line."""

from collections.abc import Callable

import numpy as np

from flowpinn.geometry.solids.charts import Array, Mask

# A call costs about as much as this many points in it, so few brackets are each cut many ways.
_POINTS_PER_CALL = 2048
_FEWEST_PARTS, _MOST_PARTS = 4, 128


def subdivided(low: Array, high: Array) -> Array:
    """Evenly spaced nodes `(B, M)` across each of the brackets `(B,)`, with its exact ends."""
    parts = min(max(_POINTS_PER_CALL // len(low), _FEWEST_PARTS), _MOST_PARTS)
    nodes = low[:, None] + (high - low)[:, None] * (np.arange(parts + 1) / parts)
    nodes[:, -1] = high
    return nodes


def narrowed(
    side: Callable[[Array], Mask], low: Array, high: Array, width: float
) -> tuple[Array, Array]:
    """Shrink brackets `(B,)` around a change of `side`, to that width or to adjacent numbers.

    `side` answers for nodes `(B, M)`, of which each row lies in one bracket.
    """
    rows = np.arange(len(low))
    while (high - low > np.maximum(width, np.spacing(np.maximum(abs(low), abs(high))))).any():
        nodes = subdivided(low, high)
        sides = side(nodes)
        first = (sides[:, 1:] != sides[:, :1]).argmax(axis=1)
        low, high = nodes[rows, first], nodes[rows, first + 1]
    return low, high
