"""The solid within a closed surface of triangles.

Triangles are sorted into the columns of a grid, so a point meets only the few above and below it.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from flowpinn.geometry.boxes import Indices, repeated
from flowpinn.geometry.solids.charts import (
    Array,
    Chart,
    Columns,
    Level,
    Mask,
    as_columns,
    cumulative,
    extent_of,
    locate,
)
from flowpinn.geometry.solids.simple import filling
from flowpinn.geometry.solids.solid import Cut, HalfWidths, Overlap, Primitive, Tile, overlap_of

_ENTRIES = 8  # in the grid for each triangle, at most; long ones make it coarser
_PAIRS = 2**18  # of a point and a triangle, held at once
_STEP = 1e-7  # of the size, by which a point is moved off a triangle to tell which way it faces


class Polyhedron(Primitive):
    """What lies within `triangles` `(T, 3, 3)`, which may wind either way.

    `faces` `(T,)` numbers the name of each in `names`, where None stands for no name.
    """

    kind = "mesh"

    def __init__(
        self,
        axes: Sequence[str],
        triangles: Array,
        faces: Indices,
        names: Sequence[str | None],
        name: str | None,
    ) -> None:
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        has_area = normals.any(axis=1)
        self._triangles, self._faces, self._names = triangles[has_area], faces[has_area], names
        self._areas = np.linalg.norm(normals[has_area], axis=1) / 2
        self._planes = normals[has_area] / (2 * self._areas[:, None])
        self.name, self.hull = name, extent_of(axes, triangles.reshape(-1, 3))
        self._low, self._high = self._triangles.min(axis=1), self._triangles.max(axis=1)
        self._corner, self._widths = self._low.min(axis=0), np.ptp([*self.hull.values()], axis=1)
        self._side = math.isqrt(len(self._areas))
        while self._spans(self._low, self._high)[1].prod(axis=1).sum() > _ENTRIES * len(
            self._areas
        ):
            self._side //= 2
        members, columns = self._columns(self._low, self._high)
        self._members = members[columns.argsort(kind="stable")]
        self._counts = np.bincount(columns, minlength=self._side**2)
        self._starts = self._counts.cumsum() - self._counts

    def overlap(self, points: Columns, reach: HalfWidths | None = None) -> Overlap:
        inside = self._encloses(table := self._table(points))
        if reach is None:
            return overlap_of(inside, inside)
        crossed = self._crossed(table, reach) >= 0
        return overlap_of(inside | crossed, inside & ~crossed)

    def normals(self, points: Columns, reach: HalfWidths) -> list[Columns]:
        found = self._crossed(self._table(points), reach)
        return [as_columns(self.hull, self._outward[found] * (found >= 0)[:, None])]

    @cached_property
    def interior(self) -> Sequence[Tile]:
        return [Tile(filling(self.hull).charts, cuts=(Cut(self, 1, 0, {}),))]

    @cached_property
    def walls(self) -> Sequence[Tile]:
        """Those on a face of its hull stand alone, as they may be one of the domain."""
        axes, sides = list(self.hull), np.full(len(self._areas), -1)
        for axis, (low, high) in enumerate(self.hull.values()):
            sides[self._high[:, axis] == low], sides[self._low[:, axis] == high] = (
                2 * axis,
                2 * axis + 1,
            )
        walls = []
        for face, side in np.unique(np.c_[self._faces, sides], axis=0).tolist():
            own = (self._faces == face) & (sides == side)
            triangles, areas, (axis, is_high) = (
                self._triangles[own],
                self._areas[own],
                divmod(side, 2),
            )
            charts: tuple[Chart, ...] = (_Triangles(axes, triangles, areas, self._outward[own]),)
            if side >= 0:
                level = Level(axes[axis], self.hull[axes[axis]][is_high], 2 * is_high - 1)
                others = axes[:axis] + axes[axis + 1 :]
                charts = level, _Triangles(others, np.delete(triangles, axis, axis=2), areas, None)
            walls.append(Tile(charts, self, self._names[face]))
        return walls

    @cached_property
    def _outward(self) -> Array:
        ahead = self._triangles.mean(axis=1) + _STEP * self._widths.min() * self._planes
        return np.where(self._encloses(ahead)[:, None], -self._planes, self._planes)

    def _table(self, points: Columns) -> Array:
        return np.stack([points[axis] for axis in self.hull], axis=1)

    def _spans(self, low: Array, high: Array) -> tuple[Indices, Indices]:
        """The first column `(N, 2)` that each box reaches into, and how many it does along each."""
        shares = np.nan_to_num((np.stack([low, high]) - self._corner) / self._widths)[..., :2]
        first, last = (shares * self._side).clip(0, self._side - 1).astype(np.int64)
        return first, last - first + 1

    def _columns(self, low: Array, high: Array) -> tuple[Indices, Indices]:
        """Each box with each column that it reaches into."""
        first, counts = self._spans(low, high)
        boxes, offsets = repeated(counts.prod(axis=1))
        along, across = np.divmod(offsets, counts[boxes, 1])
        return boxes, (first[boxes, 0] + along) * self._side + first[boxes, 1] + across

    def _pairs(self, low: Array, high: Array) -> Iterator[tuple[Indices, Indices]]:
        """Each box with each triangle whose own box it meets, some at a time."""
        boxes, columns = self._columns(low, high)
        counts = self._counts[columns]
        cuts = np.searchsorted(counts.cumsum(), np.arange(_PAIRS, counts.sum(), _PAIRS))
        for part in np.split(np.arange(len(boxes)), cuts):
            rows, offsets = repeated(counts[part])
            own, met = boxes[part[rows]], self._members[self._starts[columns[part[rows]]] + offsets]
            meets = ((low[own] <= self._high[met]) & (self._low[met] <= high[own])).all(axis=1)
            yield own[meets], met[meets]

    def _encloses(self, points: Array) -> Mask:
        """Whether a ray upward passes an odd number of triangles."""
        passes = np.zeros(len(points), dtype=np.int64)
        for own, met in self._pairs(points, points + np.array([0, 0, np.inf])):
            corners, (x, y, _) = self._triangles[met], points[own].T[..., None]
            # Both triangles of an edge take it from its lower end, so they agree to the last bit.
            ends = np.stack([corners, np.roll(corners, 1, axis=1)])
            (x0, y0, _), (x1, y1, _) = np.moveaxis(
                np.where(ends[:1, ..., 1:2] <= ends[1:, ..., 1:2], ends, ends[::-1]), 3, 1
            )
            is_crossed = (y0 <= y) & (y < y1) & ((x - x0) * (y1 - y0) < (y - y0) * (x1 - x0))
            heights = np.einsum("na,na->n", corners[:, 0] - points[own], self._planes[met])
            is_above = (is_crossed.sum(axis=1) % 2 == 1) & (heights * self._planes[met, 2] > 0)
            passes += np.bincount(own[is_above], minlength=len(points))
        return passes % 2 == 1

    def _crossed(self, points: Array, reach: HalfWidths) -> Indices:
        """For the box around each point, a triangle that no plane separates it from, or -1."""
        halves = np.stack([np.broadcast_to(reach[axis], len(points)) for axis in self.hull], axis=1)
        found = np.full(len(points), -1)
        for own, met in self._pairs(points - halves, points + halves):
            corners = self._triangles[met] - points[own, None]
            edges = corners - np.roll(corners, 1, axis=1)
            across = np.cross(edges[:, :, None], np.eye(3)).reshape(len(met), 9, 3)
            directions = np.concatenate([self._planes[met, None], across], axis=1)
            spans, radii = (
                directions @ corners.swapaxes(1, 2),
                abs(directions) @ halves[own, :, None],
            )
            meets = ((spans <= radii).any(axis=2) & (-radii <= spans).any(axis=2)).all(axis=1)
            found[own[meets]] = met[meets]
        return found

    def __repr__(self) -> str:
        return self._call(f"<{len(self._areas):,} triangles>")


class _Triangles(Chart):
    """Triangles `(T, 3, axes)`, laid end to end by their areas."""

    def __init__(
        self, axes: Sequence[str], triangles: Array, areas: Array, normals: Array | None
    ) -> None:
        self._triangles, self._normals, self._shares = triangles, normals, cumulative(areas)
        self.dimension, self.knots, self.log_measure = 2, None, math.log(areas.sum())
        self.extent = extent_of(axes, triangles.reshape(-1, len(axes)))

    def __call__(self, unit: Array) -> tuple[Columns, Columns]:
        chosen, share = locate(self._shares, unit[:, 0])
        (apex, first, second), along = self._triangles[chosen].swapaxes(0, 1), unit[:, 1:]
        points = apex + np.sqrt(share)[:, None] * (first - apex + along * (second - first))
        normals = {} if self._normals is None else as_columns(self.extent, self._normals[chosen])
        return as_columns(self.extent, points), normals
