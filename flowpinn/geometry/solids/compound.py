"""Solids made of two others."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from flowpinn.geometry.solids.charts import Columns
from flowpinn.geometry.solids.simple import filling
from flowpinn.geometry.solids.solid import (
    Cut,
    HalfWidths,
    Overlap,
    Primitive,
    Solid,
    Tile,
    resolution,
)
from flowpinn.geometry.solids.traceable import TensorColumns

_IN, _OUT = 1, -1
_BEHIND, _AHEAD, _BOTH = (-1,), (1,), (-1, 1)


class Compound(Solid):
    """A solid that is made of two others.

    Where the walls of the two solids coincide, the one on the left keeps them.
    """

    symbol: str

    def __init__(self, left: Solid, right: Solid) -> None:
        self.left, self.right = left, right
        self.hull = {**right.hull, **left.hull} | {
            axis: self._ends(ends, right.hull[axis])
            for axis, ends in left.hull.items()
            if axis in right.hull
        }

    def _ends(self, left: tuple[float, float], right: tuple[float, float]) -> tuple[float, float]:
        return max(left[0], right[0]), min(left[1], right[1])

    def overlap(self, points: Columns, reach: HalfWidths | None = None) -> Overlap:
        return np.minimum(self.left.overlap(points, reach), self.right.overlap(points, reach))

    def traced_overlap(self, points: TensorColumns, reach: Mapping[str, float]) -> Tensor:
        left, right = (each.traced_overlap(points, reach) for each in (self.left, self.right))
        return left.minimum(right)

    def normals(self, points: Columns, reach: HalfWidths) -> list[Columns]:
        return self.left.normals(points, reach) + self.right.normals(points, reach)

    @property
    def primitives(self) -> Sequence[Primitive]:
        return (*self.left.primitives, *self.right.primitives)

    @cached_property
    def parts(self) -> Mapping[str, Solid]:
        if self.left.parts or isinstance(self, Difference):
            return {name: type(self)(part, self.right) for name, part in self.left.parts.items()}
        return {name: type(self)(part, self.left) for name, part in self.right.parts.items()}

    def _extended(self, tiles: Sequence[Tile]) -> list[Tile]:
        """The tiles, drawn out along any axes that they lack."""
        if any(low >= high for low, high in self.hull.values()):
            return []
        return [
            tile * filling({a: ends for a, ends in self.hull.items() if a not in tile.extent})
            for tile in tiles
        ]

    def _cut(
        self, tiles: Sequence[Tile], other: Solid, wanted: int, sides: Sequence[int] = _BEHIND
    ) -> list[Tile]:
        """What is left of the tiles where these sides of them are in, or out of, `other`."""
        step, left = resolution(self.hull), []
        for tile in self._extended(tiles):
            # Most holes are clear of most walls, and then a draw has nothing to test.
            centre = {a: np.array([(low + high) / 2]) for a, (low, high) in tile.extent.items()}
            reach = {a: (high - low) / 2 + 2 * step[a] for a, (low, high) in tile.extent.items()}
            overlap = other.overlap(centre, reach).item()
            if overlap == wanted:
                left.append(tile)
            elif overlap == 0:
                cuts = tuple(Cut(other, wanted, side * tile.outward, step) for side in sides)
                left.append(replace(tile, cuts=tile.cuts + cuts))
        return left

    def __repr__(self) -> str:
        left = self.left if type(self.left) is type(self) else bracketed(self.left)
        return f"{left} {self.symbol} {bracketed(self.right)}"


def bracketed(solid: Solid) -> str:
    return f"({solid})" if isinstance(solid, Compound) else repr(solid)


class Product(Compound):
    """The Cartesian product of two solids on different axes, such as a disc times a length."""

    symbol = "*"

    @cached_property
    def interior(self) -> Sequence[Tile]:
        return [first * second for first in self.left.interior for second in self.right.interior]

    @cached_property
    def walls(self) -> Sequence[Tile]:
        pairs = (self.left, self.right), (self.right, self.left)
        return [wall * inside for a, b in pairs for wall in a.walls for inside in b.interior]


class Intersection(Compound):
    """The points that are in both solids."""

    symbol = "&"

    @cached_property
    def interior(self) -> Sequence[Tile]:
        """Cut from the smaller of the two, which wastes fewer points."""
        return min(
            self._cut(self.left.interior, self.right, _IN),
            self._cut(self.right.interior, self.left, _IN),
            key=lambda tiles: np.logaddexp.reduce([tile.log_measure for tile in tiles]),
        )

    @cached_property
    def walls(self) -> Sequence[Tile]:
        ours = self._cut(self.left.walls, self.right, _IN, _BEHIND)
        return ours + self._cut(self.right.walls, self.left, _IN, _BOTH)


class Union(Compound):
    """The points that are in either solid."""

    symbol = "|"

    def _ends(self, left: tuple[float, float], right: tuple[float, float]) -> tuple[float, float]:
        return min(left[0], right[0]), max(left[1], right[1])

    def overlap(self, points: Columns, reach: HalfWidths | None = None) -> Overlap:
        return np.maximum(self.left.overlap(points, reach), self.right.overlap(points, reach))

    def traced_overlap(self, points: TensorColumns, reach: Mapping[str, float]) -> Tensor:
        left, right = (each.traced_overlap(points, reach) for each in (self.left, self.right))
        return left.maximum(right)

    @cached_property
    def interior(self) -> Sequence[Tile]:
        return [*self.left.interior, *self._cut(self.right.interior, self.left, _OUT)]

    @cached_property
    def walls(self) -> Sequence[Tile]:
        ours = self._cut(self.left.walls, self.right, _OUT, _AHEAD)
        return ours + self._cut(self.right.walls, self.left, _OUT, _BOTH)

    @cached_property
    def joint(self) -> Sequence[Tile]:
        """The walls of the left solid that have the right one just outside them."""
        return self._cut(self.left.walls, self.right, _IN, _AHEAD)

    @cached_property
    def parts(self) -> Mapping[str, Solid]:
        """Where two overlap, the smaller one keeps what they share, as a core does in a shell."""
        found, sides = dict[str, Solid](), (self.left.parts, self.right.parts)
        for own, others in (sides, sides[::-1]):
            for name, part in own.items():
                size = _size(name, part)
                for other in (each for each in others if each != name):
                    if _size(other, others[other]) < size:
                        part = Difference(part, others[other])
                found[name] = Union(found[name], part) if name in found else part
        return found


def _size(name: str, solid: Solid) -> tuple[float, str]:
    """That of its hull, with its name to decide a tie."""
    return math.prod(high - low for low, high in solid.hull.values()), name


class Difference(Compound):
    """The points of the left solid that are not inside the right one."""

    symbol = "-"

    def _ends(self, left: tuple[float, float], right: tuple[float, float]) -> tuple[float, float]:
        return left

    def overlap(self, points: Columns, reach: HalfWidths | None = None) -> Overlap:
        return np.minimum(self.left.overlap(points, reach), -self.right.overlap(points, reach))

    def traced_overlap(self, points: TensorColumns, reach: Mapping[str, float]) -> Tensor:
        left, right = (each.traced_overlap(points, reach) for each in (self.left, self.right))
        return left.minimum(-right)

    def normals(self, points: Columns, reach: HalfWidths) -> list[Columns]:
        turned = [{a: -n for a, n in each.items()} for each in self.right.normals(points, reach)]
        return self.left.normals(points, reach) + turned

    @cached_property
    def interior(self) -> Sequence[Tile]:
        return self._cut(self.left.interior, self.right, _OUT)

    @cached_property
    def walls(self) -> Sequence[Tile]:
        ours = self._cut(self.left.walls, self.right, _OUT, _BEHIND)
        theirs = self._cut(self.right.walls, self.left, _IN, _BOTH)
        return ours + [replace(wall, turned=not wall.turned) for wall in theirs]
