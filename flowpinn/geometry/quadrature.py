"""Gauss points in boxes and on their sides, which follow the arcs that pass through them.

Arcs lie in the plane of two axes. With a third axis they are the same all along it, so every rule
is one of that plane times Gauss's rule along the third.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial import legendre

from flowpinn.geometry.boxes import Boxes, Indices
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.geometry.surfaces import Arc

Rule: TypeAlias = tuple[Array, Array]
"""Points on [0, 1] and their weights."""

SLIVER = 1e-6
"""Of a box's width: a thinner piece is left to its neighbours."""


@cache
def gauss_rule(count: int) -> Rule:
    """Gauss's points on [0, 1], and their weights."""
    nodes, weights = legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


class GaussPoints(NamedTuple):
    """Points `(N, axes)`, the box of each, and its weight."""

    points: Array
    owners: Indices
    weights: Array


class Quadrature:
    """Places points among these arcs. `gaps` `(axes,)` are distances too small to matter."""

    def __init__(self, arcs: Sequence[Arc], gaps: Array) -> None:
        self._arcs, self._gaps, axes = arcs, gaps, range(len(gaps))
        self._plane = list(arcs[0].axes if arcs else axes[-2:])
        self._third = next((axis for axis in axes if axis not in self._plane), None)

    def arcs_through(self, boxes: Boxes) -> Indices:
        """How many arcs pass through each box."""
        counts = np.zeros(len(boxes), dtype=np.int64)
        for arc in self._arcs:
            counts += passages(arc, self._projected(boxes))[2] > SLIVER
        return counts

    def inside(self, boxes: Boxes, rule: Rule) -> GaussPoints:
        """All through cut boxes. The weights are shares of a box."""
        return self._extruded(self._filled(self._projected(boxes), rule), boxes, rule)

    def on_arc(self, arc: Arc, boxes: Boxes, rule: Rule) -> tuple[GaussPoints, Array]:
        """With the normals. The weights are lengths in the widths of a box."""
        start, end, lengths = passages(arc, self._projected(boxes))
        met = np.flatnonzero(lengths > SLIVER)
        owners, weights = met.repeat(len(rule[0])), np.outer(lengths[met], rule[1]).ravel()
        parameters = (start[met, None] + (end - start)[met, None] * rule[0]).reshape(-1, 1)
        # Each point stands for its parameter until its copies along any third axis are made.
        nodes = self._extruded(
            GaussPoints(parameters.repeat(2, axis=1), owners, weights), boxes, rule
        )
        normals = np.zeros_like(nodes.points)
        placed = arc.place(nodes.points[:, self._plane[0]])
        nodes.points[:, self._plane], normals[:, self._plane] = placed
        return nodes, normals

    def on_sides(self, sides: Boxes, across: int, cut: Mask, rule: Rule) -> GaussPoints:
        """On boxes that have no width `across` an axis. The weights are their lengths or areas."""
        if len(self._gaps) == 1:
            return GaussPoints(sides.low, np.arange(len(sides)), np.ones(len(sides)))
        flat = self._projected(sides)
        if across != self._third:
            nodes = self._on_lines(flat, self._plane.index(across), cut, rule)
            points, owners, weights = self._extruded(nodes, sides, rule)
            depths = 1 if self._third is None else 2 * sides.halves[owners, self._third]
            return GaussPoints(points, owners, weights * depths)
        places, owners, shares = self._filled(flat, rule)
        points, count = sides.low[owners], len(rule[0])
        points[:, self._plane] = places
        ranks = np.arange(len(owners)) - np.searchsorted(owners, owners)
        nodes = GaussPoints(points, owners, shares * (2 * flat.halves).prod(axis=1)[owners])
        # A side that is not cut has one rule's worth of lines, and so makes a whole chessboard.
        return _black(nodes, ranks // count + ranks % count, ~cut[owners])

    def _projected(self, boxes: Boxes) -> Boxes:
        if self._third is None:
            return boxes
        return Boxes(boxes.low[:, self._plane], boxes.high[:, self._plane])

    def _extruded(self, nodes: GaussPoints, boxes: Boxes, rule: Rule) -> GaussPoints:
        """From the plane to all along the third axis of the boxes, with the same total weights."""
        if (third := self._third) is None:
            return nodes
        count = len(rule[0])
        rows, steps = np.divmod(np.arange(len(nodes.owners) * count), count)
        owners = nodes.owners[rows]
        points = boxes.low[owners]
        points[:, self._plane] = nodes.points[rows]
        points[:, third] += 2 * boxes.halves[owners, third] * rule[0][steps]
        every = GaussPoints(points, owners, nodes.weights[rows] * rule[1][steps])
        return _black(every, rows % count + steps, np.full(len(rows), count > 1))

    def _on_lines(self, lines: Boxes, across: int, cut: Mask, rule: Rule) -> GaussPoints:
        """In the plane. The `cut` lines get the whole rule on each stretch between two arcs."""
        along, crossings, gap = 1 - across, [], self._gaps[self._plane[across]]
        for arc in self._arcs if cut.any() else ():
            crossings.append(
                np.where(cut, arc.crossings(across, lines.low[:, across], gap), np.nan)
            )
        positions, owners, lengths = between(
            lines.low[:, along], lines.high[:, along], crossings, rule
        )
        points = lines.low[owners]
        points[:, along] = positions
        return GaussPoints(points, owners, lengths)

    def _filled(self, boxes: Boxes, rule: Rule) -> GaussPoints:
        """In the plane, with weights that are shares of a box.

        A box is cut into strips wherever an arc enters, leaves or ends. Within a strip, every line
        across it meets the same arcs, so Gauss's rule along and across it reaches every sliver.
        """
        knots, cut = [], np.zeros(len(boxes), dtype=bool)
        for arc in self._arcs:
            start, end, lengths = passages(arc, boxes)
            knots += [np.where(lengths > SLIVER, arc.at(s)[:, 0], np.nan) for s in (start, end)]
            cut |= lengths > SLIVER
        positions, owners, widths = between(boxes.low[:, 0], boxes.high[:, 0], knots, rule)
        lines = boxes[owners]
        lines.low[:, 0] = lines.high[:, 0] = positions
        points, line, lengths = self._on_lines(lines, 0, cut[owners], rule)
        owners = owners[line]
        return GaussPoints(
            points, owners, widths[line] * lengths / (2 * boxes.halves).prod(axis=1)[owners]
        )


def _black(nodes: GaussPoints, squares: Indices, is_thinned: Mask) -> GaussPoints:
    """Less those on the odd squares of a chessboard, which halves the links between two cells.

    The rest still determine a polynomial of the trunk's total degree; see `Trunk.nodes`.
    """
    kept = ~is_thinned | (squares % 2 == 0)
    return GaussPoints(
        nodes.points[kept], nodes.owners[kept], (nodes.weights * (1 + is_thinned))[kept]
    )


def passages(arc: Arc, boxes: Boxes) -> tuple[Array, Array, Array]:
    """The parameters between which an arc is in each box, and its chord in the box's widths."""
    start, end = arc.stretches(boxes.low, boxes.high)
    chords = np.linalg.norm((arc.at(end) - arc.at(start)) / (2 * boxes.halves), axis=1)
    return start, end, np.where(start < end, chords, 0)


def between(
    start: Array, end: Array, knots: list[Array], rule: Rule, sliver: float = SLIVER
) -> tuple[Array, Indices, Array]:
    """The rule on each piece that knots cut intervals into: positions, intervals and lengths."""
    edges = np.sort(np.fmax(np.fmin([start, *knots, end], end), start), axis=0).T
    lengths = np.diff(edges, axis=1)
    owners, pieces = np.nonzero(lengths > sliver * (end - start)[:, None])
    firsts, lengths = edges[owners, pieces, None], lengths[owners, pieces, None]
    return (
        (firsts + lengths * rule[0]).ravel(),
        owners.repeat(len(rule[0])),
        (lengths * rule[1]).ravel(),
    )
