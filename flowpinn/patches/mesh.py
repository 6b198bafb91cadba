"""Boxes fitted to a domain, with Gauss points in their cells and on their walls and faces.

A box that a curve passes through is *cut*. Its cells keep the whole box as their frame, and only
their points follow the curve, so no sliver has a small frame of its own.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.geometry.surfaces import Arc, Flat, Surface
from flowpinn.patches.boxes import Boxes, Indices
from flowpinn.patches.cells import Cells
from flowpinn.patches.layout import Layout, level_functions, sides

Rule: TypeAlias = tuple[Array, Array]
"""Points on [0, 1] and their weights."""

_MIDPOINT: Rule = np.array([0.5]), np.array([1.0])
_SLIVER = 1e-6  # of a box's width: a thinner piece is left to its neighbours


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
        cut = arcs_through(layout, boxes) > 0
        box, anchors = np.flatnonzero(~cut), boxes.centres[~cut]
        if cut.any():
            points, owners, weights = _fill(layout, boxes[cut], _MIDPOINT)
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
        return arcs_through(self.layout, self.cells.boxes) > 0

    @cached_property
    def cut(self) -> Mask:
        """Whether each cell fills only a part of its box."""
        return self.cut_boxes[self.cells.box]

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
        points, owners, weights = _fill(self.layout, self.cells.boxes[boxes], rule)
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
        points, faces, lengths = _on_lines(self.layout, Boxes(low, high), axis, cut, rule)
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
        points, owners, lengths = _on_lines(self.layout, lines, axis, self.cut_boxes[met], rule)
        owners, normals = (
            np.flatnonzero(met)[owners],
            np.tile(flat.direction * 1.0 * ~along, (len(owners), 1)),
        )
        return points, normals, owners, lengths / (2 * boxes.halves[owners][:, along]).prod(axis=1)

    def _on_arc(self, arc: Arc, rule: Rule) -> tuple[Array, Array, Indices, Array]:
        boxes = self.cells.boxes
        start, end, lengths = _passages(arc, boxes)
        met = np.flatnonzero(lengths > _SLIVER)
        points, normals = arc.place((start[met, None] + (end - start)[met, None] * rule[0]).ravel())
        return points, normals, met.repeat(len(rule[0])), np.outer(lengths[met], rule[1]).ravel()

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


def arcs_through(layout: Layout, boxes: Boxes) -> Indices:
    """How many arcs pass through each box."""
    counts = np.zeros(len(boxes), dtype=np.int64)
    for arc in layout.arcs:
        counts += _passages(arc, boxes)[2] > _SLIVER
    return counts


def _passages(arc: Arc, boxes: Boxes) -> tuple[Array, Array, Array]:
    """The parameters between which an arc is in each box, and its chord in the box's widths."""
    start, end = arc.stretches(boxes.low, boxes.high)
    chords = np.linalg.norm((arc.at(end) - arc.at(start)) / (2 * boxes.halves), axis=1)
    return start, end, np.where(start < end, chords, 0)


def _paired(first: Points, images: Array, cells: Indices) -> Pairs:
    kept = (first.cells >= 0) & (cells >= 0) & (first.cells != cells)
    return first.at(kept), first._replace(points=images, cells=cells).at(kept)


def _on_lines(
    layout: Layout, lines: Boxes, across: int, cut: Mask, rule: Rule
) -> tuple[Array, Indices, Array]:
    """Points on lines that have no width `across` an axis, with their lines and their lengths.

    The `cut` lines get the whole rule on each stretch between two arcs.
    """
    if lines.low.shape[1] == 1:
        return lines.low, np.arange(len(lines)), np.ones(len(lines))
    along, crossings = 1 - across, []
    for arc in layout.arcs if cut.any() else ():
        found = arc.crossings(across, lines.low[:, across], layout.gaps[across])
        crossings.append(np.where(cut, found, np.nan))
    positions, owners, lengths = _between(
        lines.low[:, along], lines.high[:, along], crossings, rule
    )
    points = lines.low[owners]
    points[:, along] = positions
    return points, owners, lengths


def _between(
    start: Array, end: Array, knots: list[Array], rule: Rule
) -> tuple[Array, Indices, Array]:
    """The rule on each piece that knots cut intervals into: positions, intervals and lengths."""
    edges = np.sort(np.fmax(np.fmin([start, *knots, end], end), start), axis=0).T
    lengths = np.diff(edges, axis=1)
    owners, pieces = np.nonzero(lengths > _SLIVER * (end - start)[:, None])
    firsts, lengths = edges[owners, pieces, None], lengths[owners, pieces, None]
    return (
        (firsts + lengths * rule[0]).ravel(),
        owners.repeat(len(rule[0])),
        (lengths * rule[1]).ravel(),
    )


def _fill(layout: Layout, boxes: Boxes, rule: Rule) -> tuple[Array, Indices, Array]:
    """Points all through cut boxes, with their boxes and their shares of those.

    A box is cut into strips wherever an arc enters, leaves or ends. Within a strip, every line
    across it meets the same arcs, so Gauss's rule along and across it reaches every sliver.
    """
    knots = []
    for arc in layout.arcs:
        start, end, lengths = _passages(arc, boxes)
        knots += [np.where(lengths > _SLIVER, arc.at(s)[:, 0], np.nan) for s in (start, end)]
    positions, owners, widths = _between(boxes.low[:, 0], boxes.high[:, 0], knots, rule)
    lines = boxes[owners]
    lines.low[:, 0] = lines.high[:, 0] = positions
    points, line, lengths = _on_lines(layout, lines, 0, np.ones(len(lines), dtype=bool), rule)
    return (
        points,
        owners[line],
        widths[line] * lengths / (2 * boxes.halves).prod(axis=1)[owners[line]],
    )
