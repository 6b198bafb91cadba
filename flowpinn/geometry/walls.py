"""The walls of a shape of one or two axes, as flats and arcs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from flowpinn.geometry.solids.charts import Array, Bounds, Curve, Sphere
from flowpinn.geometry.solids.cover import Cover
from flowpinn.geometry.solids.solid import Tile, resolution
from flowpinn.geometry.solids.stretches import kept_stretches, knots_of
from flowpinn.geometry.surfaces import DEVIATION, Arc, Flat, Marks, Surface, traced

_MOST_STEPS = 4096  # to a quarter circle, which only a very thin shape asks for


def trace_walls(pieces: Mapping[str, Sequence[Cover]], bounds: Bounds) -> dict[str, list[Surface]]:
    """The surfaces of each piece, on the one or two axes of `bounds` and in their order."""
    walls = {
        name: [surface for cover in covers for surface in _surfaces(cover, bounds)]
        for name, covers in pieces.items()
    }
    marks = Marks(bounds)
    marks.add(surface for surfaces in walls.values() for surface in surfaces)
    return {name: [marks.aligned(each) for each in surfaces] for name, surfaces in walls.items()}


def extruded(surface: Surface, axis: int, ends: tuple[float, float]) -> Surface:
    """A surface of two axes, drawn out between the `ends` of a third that is put in at `axis`."""
    first, second = (each for each in range(3) if each != axis)
    if isinstance(surface, Arc):
        return replace(surface, axes=(first, second))
    low, high = np.insert(surface.low, axis, ends[0]), np.insert(surface.high, axis, ends[1])
    return Flat((first, second)[surface.axis], low, high, surface.direction)


@dataclass(frozen=True)
class _Stretch:
    """The placement of a wall between two parameters, at which its chart may jump."""

    tile: Tile
    axes: tuple[str, ...]
    first: float
    last: float

    def __call__(self, parameters: Array) -> tuple[Array, Array]:
        # A knot itself belongs to the stretch before it.
        start = np.nextafter(self.first, 1) if self.first else 0.0
        points, normals = self.tile.place(parameters.clip(start, self.last)[:, None])
        zeros = np.zeros(len(parameters))
        return (
            np.stack([points[axis] for axis in self.axes], axis=1),
            self.tile.outward * np.stack([normals.get(a, zeros) for a in self.axes], axis=1),
        )


def _surfaces(cover: Cover, bounds: Bounds) -> Iterator[Surface]:
    tile, axes, level = cover.tile, tuple(bounds), cover.tile.level
    low, high = np.array([*bounds.values()]).T
    if level and not tile.dimension:
        yield Flat.across(axes.index(level.axis), level.position, low, high, level.direction)
        return
    knots, chart = knots_of(tile), tile.charts[0]
    for first, last in kept_stretches(cover, resolution(bounds)):
        place = _Stretch(tile, axes, first, last)
        ends = np.r_[first, knots[(first < knots) & (knots < last)], last]
        if level:
            start, end = place(ends)[0]
            yield Flat.across(axes.index(level.axis), level.position, start, end, level.direction)
        elif isinstance(chart, Sphere):
            yield from _quadrants(place, ends, chart.radius, (high - low).min())
        elif isinstance(chart, Curve):
            marks = np.r_[first, chart.marks[(first < chart.marks) & (chart.marks < last)], last]
            yield Arc(place(marks)[0], marks, place)
        else:
            yield from _edges(place, ends, high - low)


def _quadrants(place: _Stretch, ends: Array, radius: float, width: float) -> Iterator[Arc]:
    """A chord across an angle θ strays from its circle by r θ² / 8."""
    angle = math.sqrt(8 * DEVIATION * min(width / radius, 2))
    for first, last in pairwise(ends):
        steps = min(math.ceil(2 * math.pi * (last - first) / angle), _MOST_STEPS)
        parameters = np.linspace(first, last, steps + 1)
        yield Arc(place(parameters)[0], parameters, place)


def _edges(place: _Stretch, ends: Array, widths: Array) -> Iterator[Surface]:
    """The slanted edges of a polygon, of which one need not start where the last one ended."""
    gaps = place(np.nextafter(ends[1:-1], 1))[0] - place(ends[1:-1])[0]
    jumps = np.flatnonzero((abs(gaps) > DEVIATION * widths).any(axis=1)) + 1
    for first, last in pairwise([0, *jumps, len(ends) - 1]):
        run = ends[first : last + 1]
        parameters = np.union1d(run, (run[1:] + run[:-1]) / 2)
        for surface in traced(parameters, replace(place, first=run[0], last=run[-1]), widths):
            if isinstance(surface, Arc):
                own = replace(place, first=surface.parameters[0], last=surface.parameters[-1])
                surface = replace(surface, place=own)
            yield surface
