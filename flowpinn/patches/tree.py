"""A binary tree of linear tests, which finds a point's cell in the same steps wherever it lies."""

from dataclasses import dataclass

import numpy as np

from flowpinn.geometry.boxes import Boxes, Indices
from flowpinn.geometry.solids.charts import Array
from flowpinn.patches.cells import Cells

# Where no cell lies, the boxes are grown by each of these shares of their half widths in turn. The
# first takes in a point on a wall, and the others give one beyond it a cell that is near.
_SKINS = (0.0, 1e-9, 1e-3, 1.0)
_ROUNDINGS = 4  # numbers by which a point that is meant to lie on a wall may miss it


@dataclass(frozen=True)
class Tree:
    """Tests w · z ≥ b, where z is a point's coordinates followed by the bits of its zone.

    A descent starts at node 0. It goes to the node `lower`, or to the next one if the test holds.
    A leaf fails every test and is its own `lower`, so `depth` steps end on a leaf from anywhere.

    Attributes:
        tests: `(nodes, axes + bits + 1)`, w and then b.
        lower, cells: `(nodes,)`. The second has the cell of each leaf.
        bits: those of a zone that z has, which are none unless cells share a box.
    """

    tests: Array
    lower: Indices
    cells: Indices
    bits: list[int]
    depth: int

    @staticmethod
    def of(cells: Cells) -> "Tree":
        growth = _Growth(cells)
        growth.group(0, np.arange(len(cells)))
        tests, lower, leaves = map(np.array, (growth.tests, growth.lower, growth.leaves))
        return Tree(tests, lower, leaves, growth.bits, max(growth.depths))


class _Growth:
    """The nodes of a tree while it is built.

    The first tests part the zones, or the slabs of moving cells. The later ones halve the number
    of boxes in a region. They may cut through a box, so that even graded cells give a low tree.
    """

    def __init__(self, cells: Cells) -> None:
        self._cells, self._axes = cells, cells.boxes.low.shape[1]
        differing = int(np.bitwise_or.reduce(cells.zones ^ cells.zones[0])) * cells.share_boxes
        self.bits = [bit for bit in range(differing.bit_length()) if differing >> bit & 1]
        self._keys: dict[int, Array | Indices] = {
            self._axes + at: cells.zones >> bit & 1 for at, bit in enumerate(self.bits)
        }
        if cells.motion is not None:
            self._keys[cells.motion.time] = cells.frames.low[:, cells.motion.time]
        self.tests, self.lower = list[Array](), list[int]()
        self.leaves, self.depths = list[int](), list[int]()
        self._add(0)

    def group(self, node: int, members: Indices) -> None:
        """Grow the tree of these cells from a node."""
        for column, keys in self._keys.items():
            if len(distinct := np.unique(keys[members])) > 1:
                position = distinct[len(distinct) // 2]
                below, is_above = self._split(node, column, position), keys[members] >= position
                self.group(below, members[~is_above])
                self.group(below + 1, members[is_above])
                return
        frames = self._cells.frames[members]
        skins = [_grown(frames, skin) for skin in _SKINS]
        pending = [
            (node, frames.low.min(axis=0), frames.high.max(axis=0), 0, np.arange(len(members)))
        ]
        while pending:
            node, low, high, skin, near = pending.pop()
            boxes = skins[skin][near]
            meets = ((boxes.low < high) & (low < boxes.high)).all(axis=1)
            covers = ((boxes.low <= low) & (high <= boxes.high)).all(axis=1)
            if covers.any():
                self.leaves[node] = members[near[covers.argmax()]]
            elif meets.any():
                near, boxes = near[meets], boxes[meets]
                axis, position = _halving(boxes, low, high)
                below, is_cut = self._split(node, axis, position), np.arange(self._axes) == axis
                if self._cells.motion is not None:
                    self._move(node, members[near[(boxes.low[:, axis] == position).argmax()]])
                pending.append((below, low, np.where(is_cut, position, high), skin, near))
                pending.append((below + 1, np.where(is_cut, position, low), high, skin, near))
            elif skin + 1 < len(skins):
                pending.append((node, low, high, skin + 1, np.arange(len(members))))
            else:
                distances = abs((low + high) / 2 - frames.centres) / frames.halves
                self.leaves[node] = members[distances.max(axis=1).argmin()]

    def _add(self, depth: int) -> None:
        self.lower.append(len(self.tests))
        self.tests.append(np.r_[np.zeros(self._axes + len(self.bits)), 1.0])
        self.leaves.append(0)
        self.depths.append(depth)

    def _split(self, node: int, column: int, position: float) -> int:
        """Make a leaf test one column of z, and return the first of its two new children."""
        self.tests[node][[column, -1]], self.lower[node] = (1, position), len(self.tests)
        for _ in range(2):
            self._add(self.depths[node] + 1)
        return self.lower[node]

    def _move(self, node: int, cell: int) -> None:
        """Let a test x ≥ b follow a cell's lower side, as x - v t ≥ b - v t₀."""
        motion = self._cells.motion
        assert motion is not None
        speed = motion.speeds[self._cells.box[cell], 0]
        self.tests[node][motion.time] = -speed
        self.tests[node][-1] -= speed * self._cells.frames.low[cell, motion.time]


def _grown(boxes: Boxes, share: float) -> Boxes:
    rounding = _ROUNDINGS * np.spacing(np.maximum(abs(boxes.low), abs(boxes.high)))
    skin = share * boxes.halves + bool(share) * rounding
    return Boxes(boxes.low - skin, boxes.high + skin)


def _halving(boxes: Boxes, low: Array, high: Array) -> tuple[int, float]:
    """The axis and position of the side within a region that leaves the fewest boxes beside it."""
    choices = []
    for axis in range(len(low)):
        starts, ends = np.sort(boxes.low[:, axis]), np.sort(boxes.high[:, axis])
        sides = np.concatenate([starts, ends])
        if len(sides := sides[(low[axis] < sides) & (sides < high[axis])]):
            below, above = starts.searchsorted(sides), len(ends) - ends.searchsorted(sides, "right")
            costs = below**2 + above**2  # least for even halves, and for few boxes in both
            choices.append((costs.min(), axis, sides[costs.argmin()]))
    return min(choices)[1:]
