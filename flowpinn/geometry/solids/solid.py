"""A set in space, and the tiles that make up its interior and its walls."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from flowpinn.geometry.solids.charts import Array, Bounds, Chart, Columns, Level, Mask
from flowpinn.geometry.solids.traceable import TensorColumns, UntraceableSolid

HalfWidths: TypeAlias = Mapping[str, float | Array]
"""The half widths of a box around each point."""

Overlap: TypeAlias = NDArray[np.int8]
"""1 for a box inside a set, -1 for one outside it, and 0 for one that may be partly in it.

Intersection is then the minimum, union the maximum, and complement the negative.
"""


def overlap_of(meets: Mask, within: Mask) -> Overlap:
    return np.subtract(within, ~meets, dtype=np.int8)


def resolution(bounds: Bounds) -> dict[str, float]:
    """By axis, the distance below which two surfaces are one: well above rounding, but tiny."""
    return {
        axis: 1e-10 * (high - low) + 64 * sys.float_info.epsilon * max(abs(low), abs(high))
        for axis, (low, high) in bounds.items()
    }


class Solid(ABC):
    """A closed set that lies within `hull`, and extends without end along any other axis."""

    hull: Bounds

    @abstractmethod
    def overlap(self, points: Columns, reach: HalfWidths | None = None) -> Overlap:
        """Classify the box around each point, or without a `reach` the point itself."""

    def traced_overlap(self, points: TensorColumns, reach: Mapping[str, float]) -> Tensor:
        """The same in operations of torch that never branch. An empty `reach` is none."""
        raise UntraceableSolid(
            f"a program cannot tell which points lie in {self}. Make that part of boxes, balls, "
            "polygons or an Implicit"
        )

    @abstractmethod
    def normals(self, points: Columns, reach: HalfWidths) -> list[Columns]:
        """The outward normals of walls that may be within reach, and zero where none is."""

    @property
    @abstractmethod
    def interior(self) -> Sequence["Tile"]:
        """Tiles that fill the set without overlapping."""

    @property
    @abstractmethod
    def walls(self) -> Sequence["Tile"]:
        """Tiles that make up the boundary without overlapping."""

    @property
    @abstractmethod
    def primitives(self) -> Sequence["Primitive"]:
        """The simple solids that this one is made of, from left to right."""

    @property
    @abstractmethod
    def parts(self) -> Mapping[str, "Solid"]:
        """What is left of each named solid that adds to this one. No two of them overlap."""


class Primitive(Solid):
    """A solid that a user names. Its overlap is 0 only for a box that its boundary does cross."""

    kind: str
    name: str | None
    regions: Mapping[str, Solid] = MappingProxyType({})
    """The parts into which a file divides it."""

    @property
    def primitives(self) -> Sequence["Primitive"]:
        return (self,)

    @property
    def parts(self) -> Mapping[str, Solid]:
        return self.regions or ({self.name: self} if self.name else {})

    def _call(self, *arguments: str) -> str:
        named = [f"name={self.name!r}"] if self.name else []
        return f"{self.kind.title()}({', '.join([*arguments, *named])})"


@dataclass(frozen=True)
class Cut:
    """What another solid takes away from a tile.

    Keeps the points that are in `solid` (`wanted` 1) or out of it (-1) after a tiny step.

    The step is along the normal (`side` 1) or against it (-1), which decides for walls that
    coincide. It has length 1 in units of `step`, so that a thin axis gets a short one.
    """

    solid: Solid
    wanted: int
    side: int
    step: Mapping[str, float]

    def moved(self, points: Columns, normals: Columns, scale: float | Array = 1.0) -> Columns:
        slopes = {a: self.step[a] * normal for a, normal in normals.items() if a in self.step}
        length = np.sqrt(sum(slope**2 for slope in slopes.values()))
        size = scale * self.side
        return points | {a: points[a] + size * self.step[a] * s / length for a, s in slopes.items()}


@dataclass(frozen=True)
class Tile:
    """The points of a product of charts that pass every cut.

    A wall is `part` of the primitive `owner`. It is `turned` if it bounds a hole, so that its
    outward normals oppose those of its charts.
    """

    charts: tuple[Chart, ...]
    owner: Primitive | None = None
    part: str | None = None
    cuts: tuple[Cut, ...] = ()
    turned: bool = False

    @cached_property
    def dimension(self) -> int:
        return sum(chart.dimension for chart in self.charts)

    @property
    def log_measure(self) -> float:
        """Before the cuts, as `extent` is."""
        return sum(chart.log_measure for chart in self.charts)

    @property
    def extent(self) -> Bounds:
        return {axis: ends for chart in self.charts for axis, ends in chart.extent.items()}

    @property
    def outward(self) -> int:
        return -1 if self.turned else 1

    @property
    def level(self) -> Level | None:
        """For a flat wall across an axis, where it is and which way it faces."""
        for chart in self.charts:
            if isinstance(chart, Level):
                return Level(chart.axis, chart.position, self.outward * chart.direction)
        return None

    def __mul__(self, other: "Tile") -> "Tile":
        return replace(self, charts=self.charts + other.charts, cuts=self.cuts + other.cuts)

    def place(self, unit: Array) -> tuple[Columns, Columns]:
        """The points and the charts' normals, for parameters `(N, dimension)`."""
        points: Columns = {}
        normals: Columns = {}
        for chart in self.charts:
            own_points, own_normals = chart(unit[:, : chart.dimension])
            points, normals = points | own_points, normals | own_normals
            unit = unit[:, chart.dimension :]
        return points, normals

    def keeps(self, points: Columns, normals: Columns, scale: float | Array = 1.0) -> Mask:
        """Which of the placed points pass the cuts, with their steps scaled."""
        kept = np.ones(len(next(iter(points.values()))), dtype=bool)
        for cut in self.cuts:
            kept &= cut.solid.overlap(cut.moved(points, normals, scale)) == cut.wanted
        return kept
