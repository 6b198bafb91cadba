"""Boxes fitted to a domain, with Gauss points in their cells and on their walls and faces.

A box that a curve passes through is *cut*. Its cells keep the whole box as their frame, and only
their points follow the curve, so no sliver has a small frame of its own.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

from flowpinn.geometry.boxes import Boxes, Indices
from flowpinn.geometry.parts import Parts
from flowpinn.geometry.quadrature import Rule
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.geometry.surfaces import Arc, Flat, Surface
from flowpinn.patches.cells import Cells
from flowpinn.patches.layout import Layout, level_functions, sides

_MIDPOINT: Rule = np.array([0.5]), np.array([1.0])


class Points(NamedTuple):
    """Points `(N, axes)` with normals, cells, and `weights` that are shares of a box."""

    points: Array
    normals: Array
    cells: Indices
    weights: Array

    def at(self, chosen: Mask) -> "Points":
        return Points._make(part[chosen] for part in self)

    @staticmethod
    def joined(parts: "list[Points]") -> "Points":
        return (
            parts[0] if len(parts) == 1 else Points(*map(np.concatenate, zip(*parts, strict=True)))
        )


Pairs: TypeAlias = tuple[Points, Points]
"""The same places as the cells on their two sides see them."""


@dataclass(frozen=True)
class Mesh:
    """The cells of a problem, or of one slab of its time."""

    layout: Layout
    cells: Cells

    @staticmethod
    def of(layout: Layout, boxes: Boxes) -> "Mesh":
        """The cells of these boxes, leaving out what lies outside the domain."""
        cut = layout.quadrature.arcs_through(boxes) > 0
        box, anchors = np.flatnonzero(~cut), boxes.centres[~cut]
        if cut.any():
            points, owners, weights = layout.quadrature.inside(boxes[cut], _MIDPOINT)
            largest_first = np.argsort(-weights)
            box = np.r_[box, np.flatnonzero(cut)[owners[largest_first]]]
            anchors = np.r_[anchors, points[largest_first]]
        zones = layout.zones(anchors)
        order = np.lexsort([zones, box])
        is_first = np.r_[True, (np.diff(box[order]) != 0) | (np.diff(zones[order]) != 0)]
        order = order[is_first & (zones[order] >= 0)]
        kept, box = np.unique(box[order], return_inverse=True)
        return Mesh(layout, Cells(boxes[kept], box, zones[order], anchors[order]))

    @cached_property
    def cut_boxes(self) -> Mask:
        return self.layout.quadrature.arcs_through(self.cells.boxes) > 0

    @cached_property
    def cut(self) -> Mask:
        """Whether each cell fills only a part of its box."""
        return self.cut_boxes[self.cells.box]

    @cached_property
    def labels(self) -> Indices:
        """The part of the domain in which each cell lies."""
        partition, anchors = self.layout.problem.partition, torch.from_numpy(self.cells.anchors)
        return np.zeros(len(anchors), np.int64) if partition is None else partition.labels(anchors)

    def within(self, parts: Parts | None) -> Mask:
        """Whether each cell lies in these parts."""
        return np.isin(self.labels, [*parts.labels]) if parts else self.labels >= 0

    @cached_property
    def is_graded(self) -> bool:
        """Whether its cells differ in size."""
        return bool(np.ptp(self.cells.boxes.halves, axis=0).any())

    def locate(self, points: Array) -> Indices:
        """The cell of each point of the domain."""
        levels = level_functions(self.layout.problem)
        return self.cells.locate(points, sides(levels, points) if self.cells.share_boxes else None)

    def inside_cut_cells(self, rule: Rule) -> Points:
        boxes = np.flatnonzero(self.cut_boxes)
        points, owners, weights = self.layout.quadrature.inside(self.cells.boxes[boxes], rule)
        cells = self._cells_at(boxes[owners], points)
        return Points(points, np.zeros_like(points), cells, weights).at(cells >= 0)

    def on(self, wall: Surface, rule: Rule) -> Points:
        """The points of a wall, in the cells behind it."""
        if isinstance(wall, Arc):
            points, normals, boxes, weights = self._on_arc(wall, rule)
            behind = points - self._step(normals)
        else:
            points, normals, boxes, weights = self._on_flat(wall, rule)
            behind = points
        cells = self._cells_at(boxes, behind)
        return Points(points, normals, cells, weights).at(cells >= 0)

    def across(self, arc: Arc, rule: Rule) -> Pairs:
        """The points of a curve in the domain, in the cells behind it and before it."""
        points, normals, boxes, weights = self._on_arc(arc, rule)
        step = self._step(normals)
        behind, before = (self._cells_at(boxes, points + side * step) for side in (-1, 1))
        return _paired(Points(points, normals, behind, weights), points, before)

    def faces(self, axis: int, rule: Rule, wrapped: bool = False) -> Pairs:
        """The points between neighbours along an axis, or those that join its two ends."""
        boxes, along = self.cells.boxes, np.arange(len(self.layout.widths)) != axis
        lower, upper = boxes.images(axis) if wrapped else boxes.neighbours(axis)
        low = np.where(along, np.maximum(boxes.low[lower], boxes.low[upper]), boxes.high[lower])
        high = np.where(along, np.minimum(boxes.high[lower], boxes.high[upper]), boxes.high[lower])
        cut = self.cut_boxes[lower] | self.cut_boxes[upper]
        points, faces, lengths = self.layout.quadrature.on_sides(Boxes(low, high), axis, cut, rule)
        lower, upper, normals = lower[faces], upper[faces], np.tile(1.0 * ~along, (len(faces), 1))
        images, step = np.where(along, points, boxes.low[upper]), self.layout.gaps * ~along
        widths = 2 * np.minimum(boxes.halves[lower], boxes.halves[upper])[:, along]
        below = Points(
            points, normals, self._cells_at(lower, points - step), lengths / widths.prod(1)
        )
        return _paired(below, images, self._cells_at(upper, images + step))

    def _on_flat(self, flat: Flat, rule: Rule) -> tuple[Array, Array, Indices, Array]:
        boxes, axis = self.cells.boxes, flat.axis
        along = np.arange(len(flat.low)) != axis
        low, high = np.maximum(boxes.low, flat.low), np.minimum(boxes.high, flat.high)
        far_side = (boxes.low if flat.direction > 0 else boxes.high)[:, axis]
        met = np.where(along, low < high, low <= high).all(axis=1) & (far_side != flat.position)
        lines = Boxes(low[met], high[met])
        points, owners, lengths = self.layout.quadrature.on_sides(
            lines, axis, self.cut_boxes[met], rule
        )
        owners, normals = (
            np.flatnonzero(met)[owners],
            np.tile(flat.direction * 1.0 * ~along, (len(owners), 1)),
        )
        return points, normals, owners, lengths / (2 * boxes.halves[owners][:, along]).prod(axis=1)

    def _on_arc(self, arc: Arc, rule: Rule) -> tuple[Array, Array, Indices, Array]:
        (points, boxes, weights), normals = self.layout.quadrature.on_arc(
            arc, self.cells.boxes, rule
        )
        return points, normals, boxes, weights

    def _step(self, normals: Array) -> Array:
        """A tiny step across a surface, which is short along a short axis."""
        slopes = normals * self.layout.gaps
        return self.layout.gaps * slopes / np.linalg.norm(slopes, axis=1, keepdims=True)

    def _cells_at(self, boxes: Indices, points: Array) -> Indices:
        """The cell of each point in its box, or -1 outside the domain."""
        cells, cut = self.cells.of(boxes), self.cut_boxes[boxes]
        if cut.any():
            cells[cut] = self.cells.of(boxes[cut], self.layout.zones(points[cut]))
        return cells

    def after(self, earlier: "Mesh", rule: Rule) -> Pairs:
        """The points at which this slab begins, in the `earlier` one's cells and in its own."""
        time, count = self.layout.time, len(earlier.cells)
        assert time is not None
        past = earlier.cells
        if past.motion is not None:
            past = replace(past, boxes=past.motion.ended(past.boxes))
        both = replace(self, cells=Cells.joined([past, self.cells]))
        old, new = both.faces(time, rule)
        # A share of the new side, since the fine cells of a sharp past must not outweigh the rest.
        along = np.arange(len(self.layout.widths)) != time
        halves = both.cells.frames.halves[:, along]
        weights = old.weights * np.minimum(halves[old.cells] / halves[new.cells], 1).prod(axis=1)
        return old._replace(weights=weights), new._replace(cells=new.cells - count, weights=weights)


def _paired(first: Points, images: Array, cells: Indices) -> Pairs:
    kept = (first.cells >= 0) & (cells >= 0) & (first.cells != cells)
    return first.at(kept), first._replace(points=images, cells=cells).at(kept)
