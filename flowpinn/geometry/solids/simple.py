"""The solids of a box and of a ball."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry.solids.charts import (
    Bounds,
    Columns,
    FilledSphere,
    Interval,
    Level,
    Sphere,
)
from flowpinn.geometry.solids.solid import HalfWidths, Overlap, Primitive, Tile, overlap_of
from flowpinn.geometry.solids.traceable import TensorColumns, traced_overlap_of


def filling(bounds: Bounds) -> Tile:
    """The inside of a box."""
    return Tile(tuple(Interval(axis, *ends) for axis, ends in bounds.items()))


class Block(Primitive):
    """A box with its faces along the axes, as a solid."""

    kind = "box"

    def __init__(self, bounds: Bounds, name: str | None = None) -> None:
        self.hull, self.name = bounds, name

    def overlap(self, points: Columns, reach: HalfWidths | None = None) -> Overlap:
        overlaps = []
        for axis, (low, high) in self.hull.items():
            depth = np.minimum(points[axis] - low, high - points[axis])
            margin = reach[axis] if reach else 0.0
            overlaps.append(overlap_of(depth >= -margin, depth > margin))
        return reduce(np.minimum, overlaps)

    def traced_overlap(self, points: TensorColumns, reach: Mapping[str, float]) -> Tensor:
        overlaps = []
        for axis, (low, high) in self.hull.items():
            depth, margin = (points[axis] - low).minimum(high - points[axis]), reach.get(axis, 0.0)
            overlaps.append(traced_overlap_of(depth >= -margin, depth > margin))
        return reduce(torch.minimum, overlaps)

    def normals(self, points: Columns, reach: HalfWidths) -> list[Columns]:
        near = self.overlap(points, reach) == 0
        return [
            {axis: direction * (near & (abs(points[axis] - position) <= reach[axis]))}
            for axis, ends in self.hull.items()
            for position, direction in zip(ends, (-1.0, 1.0), strict=True)
        ]

    @cached_property
    def interior(self) -> Sequence[Tile]:
        return [filling(self.hull)]

    @cached_property
    def walls(self) -> Sequence[Tile]:
        return [
            Tile((Level(axis, position, direction),), self, f"{axis}_{end}")
            * filling({other: ends for other, ends in self.hull.items() if other != axis})
            for axis, (low, high) in self.hull.items()
            for end, position, direction in (("min", low, -1), ("max", high, 1))
        ]

    def __repr__(self) -> str:
        return self._call(*(f"{axis}={ends}" for axis, ends in self.hull.items()))


class Round(Primitive):
    """A ball of any dimension, as a solid."""

    kind = "ball"

    def __init__(self, centre: Mapping[str, float], radius: float, name: str | None) -> None:
        self.centre, self.radius, self.name = centre, radius, name
        self.hull = {axis: (at - radius, at + radius) for axis, at in centre.items()}

    def overlap(self, points: Columns, reach: HalfWidths | None = None) -> Overlap:
        gaps = {axis: abs(points[axis] - at) for axis, at in self.centre.items()}
        if reach is None:
            nearest = farthest = reduce(np.add, map(np.square, gaps.values()))
        else:
            nearest = reduce(np.add, ((g - reach[a]).clip(min=0) ** 2 for a, g in gaps.items()))
            farthest = reduce(np.add, ((g + reach[a]) ** 2 for a, g in gaps.items()))
        return overlap_of(nearest <= self.radius**2, farthest < self.radius**2)

    def traced_overlap(self, points: TensorColumns, reach: Mapping[str, float]) -> Tensor:
        gaps = torch.stack([abs(points[axis] - at) for axis, at in self.centre.items()], dim=1)
        margins = gaps.new_tensor([reach.get(axis, 0.0) for axis in self.centre])
        nearest = (gaps - margins).clamp(min=0).square().sum(dim=1)
        farthest = (gaps + margins).square().sum(dim=1)
        return traced_overlap_of(nearest <= self.radius**2, farthest < self.radius**2)

    def normals(self, points: Columns, reach: HalfWidths) -> list[Columns]:
        offsets = np.stack([points[axis] - at for axis, at in self.centre.items()])
        lengths = np.linalg.norm(offsets, axis=0)
        near = (self.overlap(points, reach) == 0) & (lengths > 0)
        normals = np.divide(offsets, lengths, out=np.zeros_like(offsets), where=near)
        return [dict(zip(self.centre, normals, strict=True))]

    @cached_property
    def interior(self) -> Sequence[Tile]:
        if len(self.hull) == 1:
            return [filling(self.hull)]
        return [Tile((FilledSphere(Sphere(self.centre, self.radius)),))]

    @cached_property
    def walls(self) -> Sequence[Tile]:
        if len(self.hull) == 1:
            return [Tile(end.charts, self, end.part) for end in Block(self.hull).walls]
        return [Tile((Sphere(self.centre, self.radius),), self)]

    def __repr__(self) -> str:
        return self._call(*(f"{a}={at}" for a, at in self.centre.items()), f"radius={self.radius}")
