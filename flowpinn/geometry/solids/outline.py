"""The solid of a polygon, and the charts of its edges and its inside."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry.solids.charts import (
    WHOLE,
    Array,
    Chart,
    Columns,
    Interval,
    Level,
    Mask,
    cumulative,
    extent_of,
    locate,
)
from flowpinn.geometry.solids.solid import (
    HalfWidths,
    Overlap,
    Primitive,
    Tile,
    overlap_of,
    resolution,
)
from flowpinn.geometry.solids.traceable import TensorColumns, traced_overlap_of

_PAIRS = 2**16  # of a point and an edge, held at once


class Outline(Primitive):
    """A simple polygon, with `vertices` `(E, 2)` and a name or None for the edge after each.

    With the `ends` of those edges, they may form several loops, all with the inside on one hand.
    """

    kind = "polygon"

    def __init__(
        self,
        axes: Sequence[str],
        vertices: Array,
        edges: Sequence[str | None],
        name: str | None,
        ends: Array | None = None,
    ) -> None:
        self._axes, self._edges, self.name = axes, edges, name
        self._starts, self._ends = vertices, np.roll(vertices, -1, axis=0) if ends is None else ends
        self.hull = extent_of(axes, vertices)
        dx, dy = (self._ends - vertices).T
        x, y = (vertices - vertices[0]).T
        anticlockwise = np.sign((x * dy - y * dx).sum())
        self._normals = anticlockwise * np.stack([dy, -dx], axis=1) / np.hypot(dx, dy)[:, None]

    def overlap(self, points: Columns, reach: HalfWidths | None = None) -> Overlap:
        inside = np.concatenate([self._encloses(x, y) for x, y, _, _ in self._chunks(points, None)])
        if reach is None:
            return overlap_of(inside, inside)
        chunks = self._chunks(points, reach)
        crossed = np.concatenate([self._crossings(*chunk).any(axis=1) for chunk in chunks])
        return overlap_of(inside | crossed, inside & ~crossed)

    def traced_overlap(self, points: TensorColumns, reach: Mapping[str, float]) -> Tensor:
        x, y = (points[axis][:, None] for axis in self._axes)
        (x0, y0), (x1, y1) = (torch.from_numpy(each.T) for each in (self._starts, self._ends))
        is_met = ((y0 <= y) ^ (y1 <= y)) & (x - x0 < (y - y0) / (y1 - y0) * (x1 - x0))
        inside = is_met.sum(dim=1) % 2 == 1
        if not reach:
            return traced_overlap_of(inside, inside)
        halves = (x1 - x0) / 2, (y1 - y0) / 2
        reaches = (reach[axis] for axis in self._axes)
        crossed = _touching(x - x0 - halves[0], y - y0 - halves[1], *halves, *reaches).any(dim=1)
        return traced_overlap_of(inside | crossed, inside & ~crossed)

    def normals(self, points: Columns, reach: HalfWidths) -> list[Columns]:
        """Those of the first and the last edge within reach, which differ at a vertex."""
        near = np.concatenate([self._crossings(*chunk) for chunk in self._chunks(points, reach)])
        return [
            dict(zip(self._axes, self._normals[edge].T * near.any(axis=1), strict=True))
            for edge in (near.argmax(axis=1), -1 - near[:, ::-1].argmax(axis=1))
        ]

    @cached_property
    def interior(self) -> Sequence[Tile]:
        return [Tile((_Trapezoids(self._axes, self._starts, self._ends),))]

    @cached_property
    def walls(self) -> Sequence[Tile]:
        """An edge along an axis stands alone, as it may be a face; the rest are joined by name."""
        walls, slanted = [], defaultdict(list)
        rounding = np.array(list(resolution(self.hull).values())) / 16
        for edge, part in enumerate(self._edges):
            ends = np.stack([self._starts[edge], self._ends[edge]])
            level = np.ptp(ends, axis=0) <= rounding
            if level.sum() != 1:
                slanted[part].append(edge)
                continue
            across, along = int(level.argmax()), int(level.argmin())
            direction = 1 if self._normals[edge, across] > 0 else -1
            charts = (
                Level(self._axes[across], ends[0, across].item(), direction),
                Interval(self._axes[along], *sorted(ends[:, along].tolist())),
            )
            walls.append(Tile(charts, self, part))
        for part, edges in slanted.items():
            chart = _Edges(self._axes, self._starts[edges], self._ends[edges], self._normals[edges])
            walls.append(Tile((chart,), self, part))
        return walls

    def _chunks(self, points: Columns, reach: HalfWidths | None) -> list[Array]:
        """x, y and their reaches as `(4, n, 1)` arrays, to broadcast against the edges."""
        columns = [points[a] for a in self._axes] + [reach[a] if reach else 0.0 for a in self._axes]
        table = np.stack(np.broadcast_arrays(*columns))[..., None]
        return np.array_split(table, 1 + table.shape[1] * len(self._edges) // _PAIRS, axis=1)

    def _encloses(self, x: Array, y: Array) -> Mask:
        """Whether a ray to the right crosses an odd number of edges, each open at its top."""
        (x0, y0), (x1, y1) = self._starts.T, self._ends.T
        point, edge = np.nonzero((y0 <= y) != (y1 <= y))
        share = (y[point, 0] - y0[edge]) / (y1 - y0)[edge]
        crossed = x[point, 0] - x0[edge] < share * (x1 - x0)[edge]
        return np.bincount(point[crossed], minlength=len(x)) % 2 == 1

    def _crossings(self, x: Array, y: Array, reach_x: Array, reach_y: Array) -> Mask:
        """`(n, E)`: whether neither an axis nor the edge's normal separates it from a box."""
        half_x, half_y = (self._ends - self._starts).T / 2
        x, y = x - self._starts[:, 0] - half_x, y - self._starts[:, 1] - half_y
        return _touching(x, y, half_x, half_y, reach_x, reach_y)

    def __repr__(self) -> str:
        if len(self._edges) > 12:
            return self._call(f"<{len(self._edges)} vertices in {', '.join(self._axes)}>")
        columns = zip(self._axes, self._starts.T.tolist(), strict=True)
        edges = [f"edges={list(self._edges)}"] if any(self._edges) else []
        return self._call(*(f"{axis}={column}" for axis, column in columns), *edges)


def _touching(x: Any, y: Any, half_x: Any, half_y: Any, reach_x: Any, reach_y: Any) -> Any:
    """Whether a box at (x, y) from the middle of an edge meets it, for arrays or for tensors."""
    return (
        (abs(x) <= abs(half_x) + reach_x)
        & (abs(y) <= abs(half_y) + reach_y)
        & (abs(x * half_y - y * half_x) <= reach_x * abs(half_y) + reach_y * abs(half_x))
    )


class _Edges(Chart):
    """Straight edges, laid end to end by their lengths."""

    def __init__(self, axes: Sequence[str], starts: Array, ends: Array, normals: Array) -> None:
        self._starts, self._steps, self._normals = starts, ends - starts, normals
        lengths = np.linalg.norm(self._steps, axis=1)
        self._shares = cumulative(lengths)
        self.dimension, self.knots = 1, (self._shares,)
        self.log_measure = math.log(lengths.sum())
        self.extent = extent_of(axes, np.concatenate([starts, ends]))

    def __call__(self, unit: Array) -> tuple[Columns, Columns]:
        edge, along = locate(self._shares, unit[:, 0])
        points = self._starts[edge].T + along * self._steps[edge].T
        return (
            dict(zip(self.extent, points, strict=True)),
            dict(zip(self.extent, self._normals[edge].T, strict=True)),
        )


class _Trapezoids(Chart):
    """A polygon cut into trapezoids by a line across the first axis at every vertex."""

    def __init__(self, axes: Sequence[str], starts: Array, ends: Array) -> None:
        (x0, y0), (x1, y1) = starts.T, ends.T
        slabs = []
        for left, right in pairwise(np.unique(x0)):
            spans = (np.minimum(x0, x1) <= left) & (right <= np.maximum(x0, x1))
            sides = np.array([left, right])
            shares = (sides - x0[spans, None]) / (x1 - x0)[spans, None]
            levels = y0[spans, None] + shares * (y1 - y0)[spans, None]
            levels = levels[levels.sum(axis=1).argsort()]
            floors, heights = levels[::2], (levels[1::2] - levels[::2]).clip(min=0)
            slabs.append(np.hstack([np.broadcast_to(sides, floors.shape), floors, heights]))
        table = np.concatenate(slabs)
        areas = (table[:, 1] - table[:, 0]) * table[:, 4:].mean(axis=1)
        self._table, self._shares = table[areas > 0], cumulative(areas[areas > 0])
        self.dimension, self.knots = 2, (self._shares, WHOLE)
        self.log_measure, self.extent = math.log(areas.sum()), extent_of(axes, starts)

    def __call__(self, unit: Array) -> tuple[Columns, Columns]:
        """Between heights a and b, a share s of the area lies before h = √((1 - s) a² + s b²)."""
        part, share = locate(self._shares, unit[:, 0])
        left, right, left_floor, right_floor, a, b = self._table[part].T
        height = np.sqrt((1 - share) * a**2 + share * b**2)
        along = np.divide(share * (a + b), a + height, out=np.zeros_like(a), where=a + height > 0)
        x = left + along * (right - left)
        y = left_floor + along * (right_floor - left_floor) + unit[:, 1] * height
        return dict(zip(self.extent, (x, y), strict=True)), {}
