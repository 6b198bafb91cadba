"""Maps from the unit cube that spread points evenly over a simple set."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import scipy
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Bounds: TypeAlias = Mapping[str, tuple[float, float]]
Columns: TypeAlias = dict[str, Array]
"""An `(N,)` array for each axis. A normal may leave out the axes along which it is zero."""

WHOLE = np.array([0.0, 1.0])


class Chart(ABC):
    """A map from [0, 1]^dimension with a constant Jacobian, onto a set within `extent`.

    Between the `knots` of each parameter, every coordinate is monotone in it, so the corners of a
    cell bound its image. A chart for which that fails has no knots.
    """

    dimension: int
    log_measure: float  # the measure itself would overflow in many dimensions
    extent: Bounds
    knots: tuple[Array, ...] | None

    @abstractmethod
    def __call__(self, unit: Array) -> tuple[Columns, Columns]:
        """The points and their unit normals, for parameters `(N, dimension)`."""


class Interval(Chart):
    """A whole stretch of one axis, from which boxes and their faces are built."""

    def __init__(self, axis: str, low: float, high: float) -> None:
        self.dimension, self.knots = 1, (WHOLE,)
        self.log_measure, self.extent = math.log(high - low), {axis: (low, high)}

    def __call__(self, unit: Array) -> tuple[Columns, Columns]:
        ((axis, (low, high)),) = self.extent.items()
        return {axis: ((1 - unit[:, 0]) * low + unit[:, 0] * high).clip(low, high)}, {}


class Level(Chart):
    """One value of an axis, facing up (`direction` 1) or down (-1) along it."""

    def __init__(self, axis: str, position: float, direction: int) -> None:
        self.axis, self.position, self.direction = axis, position, direction
        self.dimension, self.knots = 0, ()
        self.log_measure, self.extent = 0.0, {axis: (position, position)}

    def __call__(self, unit: Array) -> tuple[Columns, Columns]:
        ones = np.ones(len(unit))
        return {self.axis: self.position * ones}, {self.axis: self.direction * ones}


class Sphere(Chart):
    """The surface of a ball in two or more dimensions."""

    def __init__(self, centre: Mapping[str, float], radius: float) -> None:
        self.centre, self.radius, d = centre, radius, len(centre)
        quadrants, hemispheres = np.linspace(0, 1, 5), np.linspace(0, 1, 3)
        self.knots = (quadrants, hemispheres)[: d - 1] if d <= 3 else None
        self.dimension = d - 1 if d <= 3 else d
        unit_sphere = math.log(2) + d / 2 * math.log(math.pi) - math.lgamma(d / 2)
        self.log_measure = unit_sphere + (d - 1) * math.log(radius)
        self.extent = {axis: (at - radius, at + radius) for axis, at in centre.items()}

    def __call__(self, unit: Array) -> tuple[Columns, Columns]:
        normals = dict(zip(self.centre, self._directions(unit), strict=True))
        return {a: at + self.radius * normals[a] for a, at in self.centre.items()}, normals

    def _directions(self, unit: Array) -> list[Array]:
        if len(self.centre) > 3:
            # The uneven margins keep a grid's ends finite, and its middle node off the origin.
            gaussian = scipy.special.ndtri(1e-12 + (1 - 3e-12) * unit)
            return list(gaussian.T / np.linalg.norm(gaussian, axis=1))
        angle = 2 * np.pi * unit[:, 0]
        if len(self.centre) == 2:
            return [np.cos(angle), np.sin(angle)]
        height = 2 * unit[:, 1] - 1  # equal heights of a sphere have equal areas
        girth = np.sqrt(1 - height**2)
        return [girth * np.cos(angle), girth * np.sin(angle), height]


class FilledSphere(Chart):
    """The inside of a sphere: a point of it, moved to a fraction u^(1/d) of the radius."""

    def __init__(self, sphere: Sphere) -> None:
        self._sphere, self.extent = sphere, sphere.extent
        self.dimension = sphere.dimension + 1
        self.knots = None if sphere.knots is None else (WHOLE, *sphere.knots)
        self.log_measure = sphere.log_measure + math.log(sphere.radius / len(sphere.centre))

    def __call__(self, unit: Array) -> tuple[Columns, Columns]:
        centre, directions = self._sphere.centre, self._sphere(unit[:, 1:])[1]
        radii = self._sphere.radius * unit[:, 0] ** (1 / len(centre))
        return {axis: at + radii * directions[axis] for axis, at in centre.items()}, {}


class Curve(Chart):
    """A curve in a plane that only rises or falls along each axis, by its length.

    It passes through `vertices` `(V, 2)` at the rising `parameters`, for which `place` gives exact
    points and normals. `marks` are the shares of its length at the vertices.
    """

    def __init__(
        self,
        axes: Sequence[str],
        vertices: Array,
        parameters: Array,
        place: Callable[[Array], tuple[Array, Array]],
    ) -> None:
        lengths = np.linalg.norm(np.diff(vertices, axis=0), axis=1)
        self.marks, self._parameters, self._place = cumulative(lengths), parameters, place
        self.dimension, self.knots = 1, (WHOLE,)
        self.log_measure, self.extent = math.log(lengths.sum()), extent_of(axes, vertices)

    def __call__(self, unit: Array) -> tuple[Columns, Columns]:
        points, normals = self._place(np.interp(unit[:, 0], self.marks, self._parameters))
        return as_columns(self.extent, points), as_columns(self.extent, normals)


def extent_of(axes: Iterable[str], points: Array) -> Bounds:
    """The box around points `(N, axes)`."""
    return {a: (x.min().item(), x.max().item()) for a, x in zip(axes, points.T, strict=True)}


def as_columns(axes: Iterable[str], table: Array) -> Columns:
    return dict(zip(axes, table.T, strict=True))


def cumulative(weights: Array) -> Array:
    """The knots `(parts + 1,)` that cut [0, 1] in proportion to positive weights."""
    sums = np.concatenate([[0.0], weights.cumsum()])
    return sums / sums[-1]


def locate(knots: Array, unit: Array) -> tuple[NDArray[np.intp], Array]:
    """The part that each number of [0, 1] falls in, and how far through that part it is."""
    part = (np.searchsorted(knots, unit) - 1).clip(min=0)
    return part, (unit - knots[part]) / (knots[part + 1] - knots[part])
