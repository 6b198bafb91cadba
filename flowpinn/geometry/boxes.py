"""Boxes that do not overlap: the leaves of a tree that is split along one axis at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowpinn.geometry.solids.charts import Array, Mask

Indices: TypeAlias = NDArray[np.int64]
Points: TypeAlias = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Boxes:
    """Boxes from the corners `low` to `high`, each `(boxes, axes)`.

    Neighbours share their coordinates exactly, and may differ in size by any factor.
    """

    low: Array
    high: Array

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, chosen: Indices | Mask) -> "Boxes":
        return Boxes(self.low[chosen], self.high[chosen])

    @staticmethod
    def joined(parts: Sequence["Boxes"]) -> "Boxes":
        return Boxes(np.vstack([p.low for p in parts]), np.vstack([p.high for p in parts]))

    @cached_property
    def centres(self) -> Array:
        return (self.low + self.high) / 2

    @cached_property
    def halves(self) -> Array:
        """Half the width along each axis, which is the unit of a box's own coordinates."""
        return (self.high - self.low) / 2

    def split(self, axes: Indices, positions: Array) -> "Boxes":
        """Cut each box across its axis at its position. The upper parts follow the lower ones."""
        is_cut = np.arange(self.low.shape[1]) == axes[:, None]
        lower = Boxes(self.low, np.where(is_cut, positions[:, None], self.high))
        return Boxes.joined(
            [lower, Boxes(np.where(is_cut, positions[:, None], self.low), self.high)]
        )

    def cut(self, axis: int, position: float) -> "Boxes":
        """With every box that reaches across this plane split there."""
        is_crossed = (self.low[:, axis] < position) & (position < self.high[:, axis])
        count = is_crossed.sum()
        parts = self[is_crossed].split(np.full(count, axis), np.full(count, position))
        return Boxes.joined([self[~is_crossed], parts])

    def halved(self, marks: Mask) -> "Boxes":
        """Halve each box along the axes that `marks` `(boxes, axes)` chooses for it."""
        boxes = self
        for axis in range(marks.shape[1]):
            chosen, high = marks[:, axis], boxes.high.copy()
            upper = boxes[chosen]
            high[chosen, axis] = upper.low[:, axis] = boxes.centres[chosen, axis]
            boxes, marks = (
                Boxes.joined([Boxes(boxes.low, high), upper]),
                np.r_[marks, marks[chosen]],
            )
        return boxes

    def graded(
        self,
        marks: Mask,
        foci: Array,
        delays: Array,
        levels: Indices,
        can_halve: Callable[["Boxes"], Mask],
    ) -> "Boxes":
        """Halve by the marks, and then each box's `levels` more times towards its `foci`.

        Those are `(boxes, axes)`: 1 for the upper end, -1 for the lower, and 0 for neither. An
        axis sits out as many halvings as its `delays` say.
        """
        boxes, further = self.halved(marks), marks.any(axis=1, keepdims=True) & (foci != 0)
        levels = levels * further.any(axis=1)
        points = self.centres + (1 - 0.5 ** (levels[:, None] + 1)) * foci * self.halves
        for level in range(1, 1 + levels.max()):
            marks, chosen = np.zeros(boxes.low.shape, dtype=bool), levels >= level
            marks[boxes.find(points[chosen])] = (further & (delays <= level))[chosen]
            boxes = boxes.halved(marks & can_halve(boxes))
        return boxes

    def balanced(self, ratio: float, points: Points = ()) -> "Boxes":
        """Halve until no box is over `ratio` times as long as a neighbour, along their face.

        Around each of the `points` that holds for the longest sides too, or one box there could be
        cut into needles, which hide their errors.
        """
        boxes, axes = self, self.low.shape[1]
        widths = self.high.max(axis=0) - self.low.min(axis=0)
        while True:
            marks = np.zeros(boxes.low.shape, dtype=bool)
            for axis in range(axes):
                pairs, along = np.stack(boxes.neighbours(axis)), np.arange(axes) != axis
                own, other = boxes.halves[pairs], boxes.halves[pairs[::-1]]
                np.logical_or.at(marks, pairs, along & (own > ratio * other))
            for point in points:
                own = boxes.halves[is_there := boxes.ends_at([point]).any(axis=1)] / widths
                marks[is_there] |= own > ratio * own.max(axis=1).min(initial=np.inf)
            if not marks.any():
                return boxes
            boxes = boxes.halved(marks)

    def ends_at(self, points: Points) -> Array:
        """Those foci, for each box that has one of these points in a corner."""
        foci = np.zeros_like(self.low)
        for point in points:
            ends = 1.0 * (self.high == point) - (self.low == point)
            foci = np.where(ends.all(axis=1, keepdims=True), ends, foci)
        return foci

    def find(self, points: Array) -> Indices:
        """The box of each point, or -1. One beyond the bounds of them all is moved onto those."""
        ranks = [
            edges[1:-1].searchsorted(column, side="right")
            for edges, column in zip(self._edges, points.T, strict=True)
        ]
        keys, owners, ends = self._strips
        own = self._keys(ranks)
        last = keys.searchsorted(own, side="right") - 1
        return np.where((last >= 0) & (own < ends[last]), owners[last], -1)

    def neighbours(self, axis: int) -> tuple[Indices, Indices]:
        """The lower and the upper box of each face across an axis."""
        return self._facing(axis, self._ranks[1, :, axis])

    def images(self, axis: int) -> tuple[Indices, Indices]:
        """The same for the faces that join the upper end of an axis to its lower end."""
        return self._facing(axis, self._ranks[1, :, axis] - (len(self._edges[axis]) - 1))

    def _facing(self, axis: int, ends: Indices) -> tuple[Indices, Indices]:
        """Each box with those that begin on the edge at which it `ends`, if they overlap."""
        low, high = self._ranks
        order = low[:, axis].argsort(kind="stable")
        first, last = (np.searchsorted(low[order, axis], ends, side) for side in ("left", "right"))
        lower, offsets = repeated(last - first)
        upper, along = order[first[lower] + offsets], np.arange(low.shape[1]) != axis
        low, high = low[:, along], high[:, along]
        meet = ((low[lower] < high[upper]) & (low[upper] < high[lower])).all(axis=1)
        return lower[meet], upper[meet]

    @cached_property
    def _edges(self) -> list[Array]:
        return [np.unique(column) for column in np.vstack([self.low, self.high]).T]

    @cached_property
    def _ranks(self) -> Indices:
        """The corners as places among the edges, `(2, boxes, axes)`."""
        corners = np.stack([self.low, self.high])
        return np.stack([np.searchsorted(e, corners[..., a]) for a, e in enumerate(self._edges)], 2)

    @cached_property
    def _strips(self) -> tuple[Indices, Indices, Indices]:
        """Sorted keys of the place where each box begins in each strip, the boxes, and their ends.

        The strips run along the last axis, between the edges of the others.
        """
        low, high = self._ranks
        owners, starts = np.arange(len(self)), low
        for axis in range(low.shape[1] - 1):
            rows, offsets = repeated((high - low)[owners, axis])
            owners, starts = owners[rows], starts[rows]
            starts[:, axis] += offsets
        order = (keys := self._keys([*starts.T])).argsort()
        return keys[order], owners[order], (keys + (high - low)[owners, -1])[order]

    def _keys(self, ranks: Sequence[Indices]) -> Indices:
        return np.ravel_multi_index(tuple(ranks), [*map(len, self._edges)])


def repeated(counts: Indices) -> tuple[Indices, Indices]:
    """Each index as many times as its count says, and the numbers from 0 up to that count."""
    indices = np.arange(len(counts)).repeat(counts)
    return indices, np.arange(len(indices)) - (counts.cumsum() - counts)[indices]
