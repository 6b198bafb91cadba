"""Cells whose sides move through their slab of time, so that a front can stand still in them.

A box is then where its cell lies at the slab's start. A time τ later, the cell's own coordinate ξ
is at x = c + v τ + (h + w τ) ξ, where its sides have the speeds v - w and v + w.
"""

from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np

from flowpinn.geometry.boxes import Boxes, Indices
from flowpinn.geometry.solids.charts import Array


@dataclass(frozen=True)
class Motion:
    """The `speeds` `(boxes, 2)` of each box's lower and upper side, along the axis beside `time`.

    Neighbours share theirs exactly, and each slab is one box thick.
    """

    time: int
    speeds: Array

    def placed(self, boxes: Boxes, owners: Indices, points: Array) -> Array:
        """Where points of the boxes have moved to by their own times."""
        time, space, own = self.time, 1 - self.time, boxes[owners]
        shares = (points[:, space] - own.low[:, space]) / (2 * own.halves[:, space])
        speeds = (1 - shares) * self.speeds[owners, 0] + shares * self.speeds[owners, 1]
        moved = points.copy()
        moved[:, space] += speeds * (points[:, time] - own.low[:, time])
        return moved

    def ended(self, boxes: Boxes) -> Boxes:
        """The boxes over the places that their cells have at the end."""
        low, high = boxes.low.copy(), boxes.high.copy()
        for corner, speeds in zip((low, high), self.speeds.T, strict=True):
            corner[:, 1 - self.time] += speeds * (boxes.high - boxes.low)[:, self.time]
        return Boxes(low, high)

    def find(self, boxes: Boxes, points: Array) -> Indices:
        """The box whose cell holds each point, or the nearest, by bisection in the point's slab."""
        time, space = self.time, 1 - self.time
        order = np.lexsort([boxes.low[:, space], boxes.low[:, time]])
        starts, firsts = np.unique(boxes.low[order, time], return_index=True)
        slabs = np.searchsorted(starts[1:], points[:, time], side="right")
        ages = (points[:, time] - starts[slabs]).clip(
            0, 2 * boxes.halves[order[firsts], time][slabs]
        )
        sides, speeds = boxes.low[order, space], self.speeds[order, 0]
        first, last = firsts[slabs], np.r_[firsts[1:], len(order)][slabs]
        while (last - first > 1).any():
            middle = (first + last) // 2
            is_past = points[:, space] >= sides[middle] + speeds[middle] * ages
            first, last = np.where(is_past, middle, first), np.where(is_past, last, middle)
        return order[first]


@cache
def chain_rule(in_time: int, in_space: int) -> dict[tuple[int, int, int], int]:
    """A derivative by t and x, as Σ factor · wᵃ qᵇ gᵃ⁺ʲ ∂τⁱ ∂ξʲ. The keys are (i, j, b).

    Here g = 1 / (h + w τ), q = v + w ξ, and a makes up the order: a + i + j = in_time + in_space.
    It follows from ∂x = g ∂ξ and ∂t = ∂τ - q g ∂ξ, with g_t = -w g² and q_t = -w q g.
    """
    if not in_time:
        return {(0, in_space, 0): 1}
    terms = Counter[tuple[int, int, int]]()
    for (i, j, b), factor in chain_rule(in_time - 1, in_space).items():
        a = in_time - 1 + in_space - i - j
        terms[i + 1, j, b] += factor
        terms[i, j + 1, b + 1] -= factor
        terms[i, j, b] -= factor * (a + j + b)
    return {key: factor for key, factor in terms.items() if factor}
