"""From a few points on a zero set to flats and arcs that follow it closely."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flowpinn.geometry.solids.charts import Array
from flowpinn.geometry.surfaces import DEVIATION, Surface, traced
from flowpinn.problem.projection import LevelFunction, lengths, unit

# All lengths and normals here are in widths of the domain.
_SAME = 1e-9  # two points this close are one
_SMALLEST = 1e-6  # a smaller curve comes from a guard against dividing by zero
_SHARP = 0.1  # radians: so large a turn between neighbouring points may be a corner
_ROUNDS = 24  # of halving; a smooth curve takes about ten at most, and a corner a few more
_MOST_VERTICES = 2**17  # a curve that asks for more is noise
_REACHES = 32.0 ** -np.arange(5) / 50  # from two cells of the grid, each a step of the last
_STRIDES = np.arange(1, 33)[:, None] / 32


@dataclass(frozen=True)
class _Placement:
    """Projects the points of a polyline, whose vertices have the parameters 0, 1, 2 and so on."""

    level: LevelFunction
    vertices: Array

    def __call__(self, parameters: Array) -> tuple[Array, Array]:
        numbers = np.arange(len(self.vertices))
        rough = np.stack([np.interp(parameters, numbers, x) for x in self.vertices.T], axis=1)
        points, gradients, _ = self.level.project(rough)
        return points, unit(gradients / self.level.widths)


def follow(level: LevelFunction, rough: Array) -> Iterator[Surface]:
    """The surfaces along a curve through the points `(V, 2)`, at which a level changes sign.

    Where it does so by a jump, the curve belongs to the switch of that jump, and is left out.
    """
    widths = level.widths
    rough = rough[np.r_[True, lengths(np.diff(rough, axis=0) / widths) > _SAME]]
    points, gradients, settled = level.project(rough)
    exact = settled & (lengths((points - rough) / widths) < _SMALLEST)
    for first, last in np.flatnonzero(np.diff(exact, prepend=False, append=False)).reshape(-1, 2):
        curve = np.hstack([points, unit(gradients)])[first:last]
        if (size := (np.ptp(curve[:, :2], axis=0) / widths).max()) < _SMALLEST:
            continue
        closed = lengths((curve[:1, :2] - curve[-1:, :2]) / widths)[0] <= _SAME
        if not closed:
            curve = _extended(level, _extended(level, curve)[::-1])[::-1]
        vertices = _with_extremes(level, _refined(level, curve, DEVIATION * size))[:, :2]
        if closed:  # begin at a corner or an extreme, where the curve is cut in any case
            start = ((vertices[:-1] - vertices[0]) / widths @ [1, _SAME]).argmin()
            vertices = np.concatenate([vertices[start:-1], vertices[: start + 1]])
        parameters = np.arange(len(vertices), dtype=float)
        yield from traced(parameters, _Placement(level, vertices), widths)


# A curve below is a table `(V, 4)` of points and their unit normals.


def _extended(level: LevelFunction, curve: Array) -> Array:
    """Carry a last point that lies within the box on to where the zero set ends."""
    (low, high), widths = level.box, level.widths
    for reach in _REACHES:
        end, normal = curve[-1, :2], curve[-1, 2:]
        if (np.minimum(end - low, high - end) <= _SAME * widths).any():
            break
        tangent = normal[::-1] * [1, -1]
        tangent *= np.sign(tangent @ ((end - curve[-2, :2]) / widths))
        ahead = end + reach * _STRIDES * tangent * widths
        points, gradients, settled = level.project(ahead)
        close = lengths((points - ahead) / widths) < _SHARP * reach * _STRIDES[:, 0]
        inside = ((low <= points) & (points <= high)).all(axis=1)
        if count := int(np.cumprod(settled & close & inside).sum()):
            curve = np.vstack([curve, np.hstack([points, unit(gradients)])[count - 1]])
    return curve


@np.errstate(all="ignore")
def _refined(level: LevelFunction, curve: Array, deviation: float) -> Array:
    """Split each segment at least once, and then until it strays by no more than `deviation`.

    A segment that turns sharply is split where its ends' tangents meet, which finds a corner.
    """
    widths, at = level.widths, np.arange(len(curve) - 1)
    for _ in range(_ROUNDS):
        if not len(at) or len(curve) > _MOST_VERTICES:
            break
        start, first, second = curve[at, :2], curve[at, 2:], curve[at + 1, 2:]
        chords = (curve[at + 1, :2] - start) / widths
        spans, sines = lengths(chords), first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
        leans = [np.einsum("na,na->n", chords, normals) for normals in (first, second)]
        meeting = first[:, ::-1] * [-1, 1] * (leans[1] / sines)[:, None]
        nearest, farthest = np.sort([lengths(meeting), lengths(meeting - chords)], axis=0)
        sharp = ~(lengths(first - second) < _SHARP)
        corner = sharp & (nearest > _SAME / 100) & (farthest < spans / _SHARP)
        rough = start + np.where(corner[:, None], meeting, chords / 2) * widths
        points, gradients, settled = level.project(rough)
        strays = lengths((points - rough) / widths)
        settled &= strays < spans
        # The leans show a bend that the middle does not, as it does not in the shape of an S.
        strays = np.maximum(strays, ~sharp * (abs(leans[0]) + abs(leans[1])) / 8)
        again = (corner | (strays > 4 * deviation))[settled]  # each half strays a quarter as far
        at = at[settled]
        curve = np.insert(curve, at + 1, np.hstack([points, unit(gradients)])[settled], axis=0)
        at = ((at + np.arange(len(at)))[again, None] + [0, 1]).ravel()
    return curve[np.r_[True, lengths(np.diff(curve[:, :2], axis=0) / widths) > _SAME / 10]]


def _with_extremes(level: LevelFunction, curve: Array) -> Array:
    """Move the nearest vertex onto each place where the curve runs along an axis and turns back."""
    before, after = curve[:-1, 2:], curve[1:, 2:]
    smooth = lengths(after - before) < _SHARP
    turning = (before * after < 0) & (abs(after - before) > _SAME) & smooth[:, None]
    at, axis = np.nonzero(turning)
    shares = before[at, axis] / (before - after)[at, axis]
    rough = curve[at, :2] + shares[:, None] * (curve[at + 1, :2] - curve[at, :2])
    curve = curve.copy()
    curve[(at + (shares > 0.5)).clip(1, len(curve) - 2), :2] = level.project(rough)[0]
    return curve
