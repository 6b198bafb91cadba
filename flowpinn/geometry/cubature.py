"""Points and weights for integrals over a domain, over its walls, and over sections through it.

`quadrature.py` places the points at which conditions are imposed, whose weights need only be rough.
These follow each curve exactly, so that a smooth function is integrated to about ten digits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from flowpinn.errors import ProblemError
from flowpinn.geometry.box import Box
from flowpinn.geometry.boxes import Boxes, Indices, repeated
from flowpinn.geometry.domain import END, START, TIME, Domain, Region, Sample
from flowpinn.geometry.parts import Joint, Parts
from flowpinn.geometry.quadrature import SLIVER, Rule, between, gauss_rule, passages
from flowpinn.geometry.solids.charts import Array
from flowpinn.geometry.surfaces import Arc, Flat, Surface

MOST_TERMS = 2**25
"""Of all the sums that are laid out at once, each of which takes about a hundred bytes."""

_THIN = 1e-12  # of a line: a shorter stretch of it adds nothing to an integral
_SCATTERED = 64  # times the square of a rule's count, where Sobol points must do
_CORRECTIONS = 2  # of a point on an arc, each of which gains four digits or more


@dataclass(frozen=True)
class Reach:
    """What an integral runs over.

    Attributes:
        axes: those that it runs along. It has one value for each place along the others.
        region: the pieces of the boundary that it lies on, beside any `joint`. By default it
            fills the interior.
        parts: those of the domain to which it keeps.
    """

    axes: tuple[int, ...]
    region: Region = ()
    joint: Joint | None = None
    parts: Parts | None = None

    @property
    def is_on_walls(self) -> bool:
        return bool(self.region or self.joint)


class Nodes(NamedTuple):
    """Points `(Q, axes)` with their normals and weights, each in one of some boxes, its `owner`."""

    points: Array
    normals: Array
    weights: Array
    owners: Indices

    def at(self, chosen: np.ndarray) -> "Nodes":
        return Nodes._make(part[chosen] for part in self)


class Sums(NamedTuple):
    """Integrals as sums over nodes that they share: term k adds node `picks[k]` to `sums[k]`.

    Its weight is that node's, times its own of the `factors`.
    """

    nodes: Nodes
    sums: Indices
    picks: Indices
    factors: Array | float = 1.0


class Cubature:
    """Integrates over a domain by a rule in each of some `boxes`, which no flat wall crosses.

    Its rules break at the `arcs`, which must include the domain's own.
    """

    def __init__(self, domain: Domain, boxes: Boxes, arcs: Sequence[Arc]) -> None:
        self.domain, self.boxes, self.arcs = domain, boxes, arcs
        self._plane = list(arcs[0].axes) if arcs else []

    @staticmethod
    def around(domain: Domain, surfaces: Sequence[Surface], boxes: Boxes | int) -> "Cubature":
        """On these boxes, or so many along each axis, cut by the walls and other surfaces."""
        if isinstance(boxes, int):
            count, (low, high) = boxes, domain.bounding_box
            boxes = Boxes(low[None], high[None])
            for axis in range(len(low) if domain.has_walls else 0):
                for position in np.linspace(low[axis], high[axis], count + 1):
                    boxes = boxes.cut(axis, position)
        walls = domain.walls.values() if domain.has_walls else ()
        every = {id(each): each for wall in (*walls, surfaces) for each in wall}.values()
        for plane in sorted({(s.axis, s.position) for s in every if isinstance(s, Flat)}):
            boxes = boxes.cut(*plane)
        return Cubature(domain, boxes, [each for each in every if isinstance(each, Arc)])

    def sums(self, places: Array, reach: Reach, count: int, edges: Array | None = None) -> Sums:
        """The integral at each of the places `(M, axes)`, by `count` points along each side.

        Along a single axis, it may run only between the first and the last of a place's rising
        `edges` `(M, K)`, and its rule then breaks at each of the others.
        """
        sums, sections = self.sections(places, reach.axes)
        if edges is not None:
            sums, sections = _within(sums, sections, reach.axes[0], edges)
        corners, kinds = np.unique(np.c_[sections.low, sections.high], axis=0, return_inverse=True)
        nodes = self.nodes(Boxes(*np.hsplit(corners, 2)), reach, count)
        nodes = self.placed(nodes, reach) if edges is None else nodes
        nodes = nodes.at(nodes.owners.argsort(kind="stable"))
        counts, kinds = np.bincount(nodes.owners, minlength=len(corners)), kinds.ravel()
        if (total := counts[kinds].sum()) > MOST_TERMS:
            raise ProblemError(
                f"an integral at {len(places):,} places takes {total:,} terms, and the limit is "
                f"{MOST_TERMS:,}. Use fewer points, or integrate over fewer axes."
            )
        rows, offsets = repeated(counts[kinds])
        return Sums(nodes, sums[rows], (counts.cumsum() - counts)[kinds[rows]] + offsets)

    def nodes(self, sections: Boxes, reach: Reach, count: int) -> Nodes:
        """Those in boxes that have a width only along the axes of the reach."""
        rule, domain = gauss_rule(count), self.domain
        if not domain.has_walls:
            nodes = self._scattered(sections, reach, rule)
        elif not reach.is_on_walls:
            nodes = self._filling(sections, reach.axes, rule)
        else:
            walls = (wall for piece in reach.region for wall in domain.walls[piece])
            found = [self._on(wall, sections, reach.axes, rule) for wall in walls]
            for wall in reach.joint.surfaces if reach.joint else ():
                assert reach.joint is not None
                own = self._on(wall, sections, reach.axes, rule)
                behind = reach.joint.beside(Sample(*map(torch.from_numpy, own[:2])), -1)
                found.append(own._replace(points=behind.points.numpy()))
            nodes = _joined(found)
        if reach.parts is None:
            return nodes
        return nodes.at(reach.parts.holds(torch.from_numpy(nodes.points)).numpy())

    def placed(self, nodes: Nodes, reach: Reach) -> Nodes:
        """The nodes where they would serve better, if the boxes stand for cells that move."""
        return nodes

    def sections(self, places: Array, axes: Sequence[int]) -> tuple[Indices, Boxes]:
        """What each box holds of the section along these axes through each place."""
        boxes, is_free = self.boxes, np.isin(range(places.shape[1]), axes)
        places = places.clip(boxes.low.min(axis=0), last := boxes.high.max(axis=0))
        meets = np.ones((len(places), len(boxes)), dtype=bool)
        for axis in np.flatnonzero(~is_free):
            at, high = places[:, axis, None], boxes.high[:, axis]
            meets &= (boxes.low[:, axis] <= at) & ((at < high) | (high == last[axis]))
        sums, met = np.nonzero(meets)
        ends = (np.where(is_free, end[met], places[sums]) for end in (boxes.low, boxes.high))
        return sums, Boxes(*ends)

    def _filling(self, sections: Boxes, axes: Sequence[int], rule: Rule) -> Nodes:
        """One axis after another, with those of the arcs' plane first.

        Between the places where arcs enter and leave a box, each line across meets the same arcs.
        """
        boxes, owners, weights = sections, np.arange(len(sections)), np.ones(len(sections))
        in_plane = [axis for axis in self._plane if axis in axes]
        for axis in (*in_plane, *(each for each in axes if each not in in_plane)):
            ends, knots = (boxes.low[:, axis], boxes.high[:, axis]), list[Array]()
            if axis in in_plane:
                is_first = in_plane == [axis, self._plane[1]]
                knots = self._strips(boxes) if is_first else self._crossings(boxes, axis)
            is_strip = np.isfinite(knots).any(axis=0) if knots and is_first else 0 * ends[0] > 0
            pieces = []
            for rows, own in ((~is_strip, rule), (is_strip, _crowded(rule))):
                cuts = [each[rows] for each in knots]
                positions, lines, lengths = between(ends[0][rows], ends[1][rows], cuts, own, _THIN)
                pieces.append((positions, np.flatnonzero(rows)[lines], lengths))
            positions, lines, lengths = map(np.concatenate, zip(*pieces, strict=True))
            boxes, owners, weights = boxes[lines], owners[lines], weights[lines] * lengths
            boxes.low[:, axis] = boxes.high[:, axis] = positions
        nodes = Nodes(boxes.low, np.zeros_like(boxes.low), weights, owners)
        if isinstance(self.domain, Box):
            return nodes
        return nodes.at(self.domain.contains(torch.from_numpy(nodes.points)).numpy())

    def _strips(self, boxes: Boxes) -> list[Array]:
        """Where along the plane's first axis each arc enters and leaves each box, or NaN."""
        flat, knots = self._projected(boxes), list[Array]()
        for arc in self.arcs:
            start, end, lengths = passages(arc, flat)
            if (met := lengths > SLIVER).any():
                knots += [np.where(met, arc.at(each)[:, 0], np.nan) for each in (start, end)]
        return knots

    def _crossings(self, lines: Boxes, axis: int) -> list[Array]:
        across = 1 - self._plane.index(axis)
        positions, back = np.unique(lines.low[:, self._plane[across]], return_inverse=True)
        return [arc.exact_crossings(across, positions)[back] for arc in self.arcs]

    def _projected(self, boxes: Boxes) -> Boxes:
        return Boxes(boxes.low[:, self._plane], boxes.high[:, self._plane])

    def _on(self, wall: Surface, sections: Boxes, axes: Sequence[int], rule: Rule) -> Nodes:
        if isinstance(wall, Arc):
            nodes = _on_arc(wall, sections, rule)
            for axis in (each for each in axes if each not in wall.axes):
                nodes = _extruded(nodes, sections, axis, rule)
            return nodes
        low, high = np.maximum(sections.low, wall.low), np.minimum(sections.high, wall.high)
        far_side = (sections.low if wall.direction > 0 else sections.high)[:, wall.axis]
        met = np.flatnonzero((low <= high).all(axis=1) & (far_side != wall.position))
        along = [axis for axis in axes if axis != wall.axis]
        points, normals, weights, owners = self._filling(Boxes(low[met], high[met]), along, rule)
        normals[:, wall.axis] = wall.direction
        return Nodes(points, normals, weights, met[owners])

    def _scattered(self, sections: Boxes, reach: Reach, rule: Rule) -> Nodes:
        """In a solid of three axes or more, whose walls cannot be traced."""
        domain, count = self.domain, _SCATTERED * len(rule[0]) ** 2
        in_space = np.isin(domain.axes, domain.space_axes)
        is_free = np.isin(range(len(in_space)), reach.axes)
        if (is_partial := (in_space & ~is_free).any()) and (
            isinstance(domain, Box) or not (in_space & is_free).any()
        ):
            return self._filling(sections, reach.axes, rule)
        if is_partial or reach.joint:
            raise ProblemError(
                f"on {domain}, an integral runs over all of space or its boundary, or over none."
            )
        ends = [piece for piece in reach.region if piece in (START, END)]
        sample, weights = domain.weighted(() if ends else reach.region, count)
        owners, picks = np.divmod(np.arange(len(sections) * len(weights)), len(weights))
        points = np.where(in_space, sample.points.numpy()[picks], sections.low[owners])
        nodes = Nodes(points, sample.normals.numpy()[picks], weights.numpy()[picks], owners)
        for axis in map(int, np.flatnonzero(is_free & ~in_space)):
            if ends and domain.axes[axis] == TIME:
                nodes.points[:, axis] = domain.bounds[TIME][ends == [END]]
            else:
                nodes = _extruded(nodes, sections, axis, rule)
        return nodes


def _within(sums: Indices, sections: Boxes, axis: int, edges: Array) -> tuple[Indices, Boxes]:
    """The pieces into which each sum's edges cut its sections, less what lies beyond them."""
    low, high = sections.low[:, axis, None], sections.high[:, axis, None]
    cuts = edges[sums].clip(low, high)
    rows, pieces = np.nonzero(np.diff(cuts, axis=1) > 0)
    sections = sections[rows]
    sections.low[:, axis], sections.high[:, axis] = cuts[rows, pieces], cuts[rows, pieces + 1]
    return sums[rows], sections


def _crowded(rule: Rule) -> Rule:
    """Twice the points, crowded to the ends, where a strip that meets a tangent has a root."""
    nodes, weights = gauss_rule(2 * len(rule[0]))
    return (1 - np.cos(np.pi * nodes)) / 2, weights * np.pi / 2 * np.sin(np.pi * nodes)


def _on_arc(arc: Arc, sections: Boxes, rule: Rule) -> Nodes:
    """By a coordinate c along the arc's diagonal, in which it is smooth even where it is steep."""
    plane = list(arc.axes)
    start, end = arc.stretches(sections.low[:, plane], sections.high[:, plane])
    met, diagonal = np.flatnonzero(start < end), 1 / (arc.vertices[-1] - arc.vertices[0])
    marks = arc.vertices @ diagonal
    first, last = (np.interp(each[met], arc.parameters, marks) for each in (start, end))
    aims = wanted = (first[:, None] + (last - first)[:, None] * rule[0]).ravel()
    for _ in range(1 + _CORRECTIONS):
        places, facing = arc.place(np.interp(aims, marks, arc.parameters))
        aims = aims + wanted - places @ diagonal
    owners = met.repeat(len(rule[0]))
    points, normals = sections.low[owners], np.zeros((len(owners), sections.low.shape[1]))
    points[:, plane], normals[:, plane] = places, facing
    slopes = abs(facing[:, ::-1]) @ abs(diagonal)  # dc by length
    return Nodes(points, normals, np.outer(last - first, rule[1]).ravel() / slopes, owners)


def _extruded(nodes: Nodes, sections: Boxes, axis: int, rule: Rule) -> Nodes:
    ends = sections.low[nodes.owners, axis], sections.high[nodes.owners, axis]
    positions, rows, lengths = between(*ends, [], rule)
    nodes = nodes.at(rows)
    nodes.points[:, axis] = positions
    return nodes._replace(weights=nodes.weights * lengths)


def _joined(parts: Sequence[Nodes]) -> Nodes:
    return Nodes._make(map(np.concatenate, zip(*parts, strict=True)))
