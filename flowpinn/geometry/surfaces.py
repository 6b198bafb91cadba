"""Walls and interfaces, in pieces that a box can be cut against."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeAlias, overload

import numpy as np

from flowpinn.geometry.solids.charts import Array, Bounds
from flowpinn.geometry.solids.solid import resolution

Placement: TypeAlias = Callable[[Array], tuple[Array, Array]]
"""From parameters `(N,)` to the exact points `(N, 2)` of a curve and its unit normals there."""

DEVIATION = 1e-7
"""How far an arc's polyline may stray from it, as a share of the size of the whole curve."""

_LEVEL = 1e-9  # a segment of a smaller slope lies along an axis
_GLANCING = 1e-3  # a line at a smaller angle to a curve may miss it, and still meet its tangent
_SHARP = np.cos(np.radians(10))  # a turn of more than this angle is a corner


@dataclass(frozen=True)
class Flat:
    """A piece of a plane across `axis`: the box from `low` to `high`, which has no width there.

    As a wall it faces up (`direction` 1) or down (-1) along that axis.
    """

    axis: int
    low: Array
    high: Array
    direction: int = 1

    @staticmethod
    def across(axis: int, position: float, low: Array, high: Array, direction: int = 1) -> "Flat":
        """The section of the box from `low` to `high` at that position."""
        is_axis = np.arange(len(low)) == axis
        low, high = np.where(is_axis, position, [low, high])
        return Flat(axis, low, high, direction)

    @property
    def position(self) -> float:
        return float(self.low[self.axis])


@dataclass(frozen=True)
class Arc:
    """A piece of a curve along which both coordinates only rise or only fall.

    It therefore meets a line along an axis once at most, and a box in one stretch. Both are found
    on the polyline of `vertices` `(V, 2)`, which lie at the rising `parameters` `(V,)`. The points
    at which a condition is imposed come from `place`, and are exact. The coordinates are those
    of two `axes`, and along any other it is the same.
    """

    vertices: Array
    parameters: Array
    place: Placement
    axes: tuple[int, int] = (0, 1)

    def crossings(self, axis: int, positions: Array, margin: float) -> Array:
        """The other coordinate where `axis` has these positions; NaN past the ends' `margin`."""
        coordinates, others = self._rising(axis, self.vertices[:, 1 - axis])
        met = (coordinates[0] - margin <= positions) & (positions <= coordinates[-1] + margin)
        return np.where(met, np.interp(positions, coordinates, others), np.nan)

    def exact_crossings(self, axis: int, positions: Array) -> Array:
        """The same on the curve itself, by its tangent at the polyline's crossing."""
        rough = self.crossings(axis, positions, 0)
        met = np.flatnonzero(~np.isnan(rough))
        points, normals = self.place(
            np.interp(positions[met], *self._rising(axis, self.parameters))
        )
        shifts = (points[:, axis] - positions[met]) * normals[:, axis]
        with np.errstate(all="ignore"):
            exact = points[:, 1 - axis] + shifts / normals[:, 1 - axis]
        rough[met] = np.where(abs(normals[:, 1 - axis]) > _GLANCING, exact, rough[met])
        return rough

    def stretches(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The parameters at which it enters and leaves each box `(B, 2)`, if the first is lower."""
        corners = np.stack([low, high])
        ends = [np.interp(corners[..., a], *self._rising(a, self.parameters)) for a in (0, 1)]
        return np.min(ends, axis=1).max(axis=0), np.max(ends, axis=1).min(axis=0)

    def at(self, parameters: Array) -> Array:
        """The polyline's points `(N, 2)`."""
        return np.stack([np.interp(parameters, self.parameters, x) for x in self.vertices.T], 1)

    def _rising(self, axis: int, values: Array) -> tuple[Array, Array]:
        order = 1 if self.vertices[-1, axis] > self.vertices[0, axis] else -1
        return self.vertices[::order, axis], values[::order]


Surface: TypeAlias = Flat | Arc


class Marks:
    """The positions of the planes met so far along each axis, beginning with the bounds.

    A later position within `tolerances` of one is replaced by it, so that planes that are meant
    to coincide compare as equal.
    """

    def __init__(self, bounds: Bounds) -> None:
        self.positions = [np.array(ends) for ends in bounds.values()]
        self.tolerances = np.array([*resolution(bounds).values()])

    def add(self, surfaces: Iterable[Surface]) -> None:
        """Mark the planes of the flats among these."""
        for flat in (surface for surface in surfaces if isinstance(surface, Flat)):
            marks, position = self.positions[flat.axis], self.snapped(flat.axis, flat.position)
            if position not in marks:
                self.positions[flat.axis] = np.append(marks, position)

    def snapped(self, axis: int, position: float) -> float:
        gaps = abs(self.positions[axis] - position)
        nearest = gaps.argmin()
        return self.positions[axis][nearest] if gaps[nearest] <= self.tolerances[axis] else position

    @overload
    def aligned(self, surface: Flat) -> Flat: ...
    @overload
    def aligned(self, surface: Surface) -> Surface: ...
    def aligned(self, surface: Surface) -> Surface:
        """The surface with its ends moved onto any marks that they nearly meet."""
        if isinstance(surface, Flat):
            return replace(surface, low=self._point(surface.low), high=self._point(surface.high))
        ends = np.array([self._point(surface.vertices[at]) for at in (0, -1)])
        vertices = surface.vertices.clip(ends.min(axis=0), ends.max(axis=0))
        vertices[[0, -1]] = ends
        return replace(surface, vertices=vertices)

    def _point(self, point: Array) -> Array:
        return np.array([self.snapped(axis, position) for axis, position in enumerate(point)])


def traced(parameters: Array, place: Placement, widths: Array) -> list[Surface]:
    """Cut an unbroken curve at its corners and extremes, in a domain of these `widths` `(2,)`.

    The rising `parameters` must follow it closely, with two steps or more on each straight side.
    """
    vertices, normals = place(parameters)
    moves = np.r_[True, np.diff(vertices, axis=0).any(axis=1)]
    vertices, normals, parameters = vertices[moves], normals[moves], parameters[moves]
    steps = np.diff(vertices, axis=0) / widths
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    signs = np.sign(steps) * (abs(steps) > _LEVEL)
    turns = (signs[1:] != signs[:-1]).any(axis=1) | ((steps[1:] * steps[:-1]).sum(axis=1) < _SHARP)
    pieces: list[Surface] = []
    for first, last in pairwise([0, *np.flatnonzero(turns) + 1, len(steps)] if len(steps) else []):
        run = slice(first, last + 1)
        if signs[first].all():
            pieces.append(Arc(vertices[run], parameters[run], place))
        elif last - first > 1:  # a single level step is the chord across a curve's extreme
            axis, middle = int(abs(signs[first]).argmin()), (first + last) // 2
            ends = vertices[run].min(axis=0), vertices[run].max(axis=0)
            direction = 1 if normals[middle, axis] > 0 else -1
            pieces.append(Flat.across(axis, vertices[middle, axis], *ends, direction))
    return pieces
