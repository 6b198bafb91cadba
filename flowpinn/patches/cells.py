"""The parts of a domain that each have a head of their own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flowpinn.geometry.boxes import Boxes, Indices
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.patches.motion import Motion

_PAIRS = 2**20  # of a point and a cell, whose distances are held at once


@dataclass(frozen=True)
class Cells:
    """A cell is what one box holds of one zone, and a zone is one side of every interface.

    Attributes:
        boxes: each has one cell or more.
        box: `(cells,)`, the box of each cell, in rising order.
        zones: `(cells,)`, with one bit for each interface.
        anchors: `(cells, axes)`, a point in each. A file keeps these in place of the zones, whose
            numbers mean nothing outside one process.
        motion: how the sides of the boxes move, if they do. Each box then has one cell.
    """

    boxes: Boxes
    box: Indices
    zones: Indices
    anchors: Array
    motion: Motion | None = None

    def __len__(self) -> int:
        return len(self.box)

    @staticmethod
    def joined(parts: Sequence["Cells"]) -> "Cells":
        firsts = np.cumsum([0, *(len(part.boxes) for part in parts)])
        motion = next((part.motion for part in parts if part.motion), None)
        if motion is not None:
            speeds = (part.motion.speeds if part.motion else 0 * part.boxes.low for part in parts)
            motion = Motion(motion.time, np.vstack([*speeds]))
        return Cells(
            Boxes.joined([part.boxes for part in parts]),
            np.concatenate([part.box + first for part, first in zip(parts, firsts, strict=False)]),
            np.concatenate([part.zones for part in parts]),
            np.vstack([part.anchors for part in parts]),
            motion,
        )

    def within(self, chosen: Mask) -> "Cells":
        """The cells of the chosen boxes."""
        kept = chosen[self.box]
        box = (chosen.cumsum() - 1)[self.box[kept]]
        motion = self.motion and Motion(self.motion.time, self.motion.speeds[chosen])
        return Cells(self.boxes[chosen], box, self.zones[kept], self.anchors[kept], motion)

    def slabs(self, time: int | None) -> Iterator[tuple[Indices, "Cells"]]:
        """Those of each span along `time` that no box reaches out of, in order, and their numbers.

        Without that axis they are all one slab.
        """
        numbers = np.zeros(len(self.boxes), dtype=np.int64)
        if time is not None:
            starts, ends = self.boxes.low[:, time], self.boxes.high[:, time]
            order = starts.argsort(kind="stable")
            is_new = starts[order][1:] >= np.maximum.accumulate(ends[order])[:-1]
            numbers[order] = np.r_[0, is_new.cumsum()]
        for slab in range(numbers.max() + 1):
            yield np.flatnonzero(numbers[self.box] == slab), self.within(numbers == slab)

    @cached_property
    def frames(self) -> Boxes:
        """The box of each cell, across which its own coordinates run from -1 to 1."""
        return self.boxes[self.box]

    @property
    def share_boxes(self) -> bool:
        """Whether it takes a point's zone to find its cell."""
        return len(self) > len(self.boxes)

    def placed(self, owners: Indices, points: Array) -> Array:
        """Where points of these cells' frames lie, once the cells have moved."""
        return points if self.motion is None else self.motion.placed(self.frames, owners, points)

    def clipped(self, owners: Indices, points: Array) -> Array:
        """The points, each moved into the frame of its cell as that lies at the time."""
        frames = self.frames[owners]
        within = points.clip(frames.low, frames.high)
        if self.motion is None:
            return within
        is_time = np.arange(2) == self.motion.time
        ends = (np.where(is_time, within, corner) for corner in (frames.low, frames.high))
        return points.clip(*(self.placed(owners, end) for end in ends))

    def of(self, boxes: Indices, zones: Indices | None = None) -> Indices:
        """The cell of each box and zone, or -1 if there is none. Without zones, its first."""
        firsts = self._firsts[boxes]
        found = np.where(boxes >= 0, firsts, -1)
        if zones is not None:
            counts, found = self._firsts[boxes + 1] - firsts, np.full_like(found, -1)
            for later in range(counts.max(initial=0)):
                cells = np.minimum(firsts + later, len(self) - 1)
                found = np.where((later < counts) & (self.zones[cells] == zones), cells, found)
        return found

    def locate(self, points: Array, zones: Indices | None = None) -> Indices:
        """The cell of each point, or else the nearest one, if possible of the same zone."""
        motion, boxes = self.motion, self.boxes
        found = self.of(motion.find(boxes, points) if motion else boxes.find(points), zones)
        (missed,), frames, count = np.nonzero(found < 0), self.frames, 1 + _PAIRS // len(self)
        for start in range(0, len(missed), count):
            part = missed[start : start + count]
            # In each cell's own units, which tell how far its head would be extrapolated.
            distances = (abs(points[part, None] - frames.centres) / frames.halves).max(axis=2)
            if zones is not None:
                distances *= np.where(zones[part, None] == self.zones, 1, 1e30)
            found[part] = distances.argmin(axis=1)
        return found

    @cached_property
    def _firsts(self) -> Indices:
        return np.searchsorted(self.box, np.arange(len(self.boxes) + 1))
