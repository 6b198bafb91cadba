"""From a few points on a zero set to flats and arcs that follow it closely."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.geometry.surfaces import DEVIATION, Surface, traced
from flowpinn.problem.projection import LevelFunction, lengths, unit

# All lengths and normals here are in widths of the domain.
_SAME = 1e-9  # two points this close are one
_SMALLEST = 1e-6  # a smaller curve comes from a guard against dividing by zero
_SHARP = 0.1  # radians: so large a turn between neighbouring points may be a corner
_NARROW = 0.5  # radians: the sides of a narrower wedge do not tell which way it faces
_FARTHEST = 32  # in spans of a segment: how far off the tip of a wedge of two degrees is
_STEP = 1 / 16  # of a segment: how close to a corner its far end is brought at once
_TIGHT = 1e-7  # of a curve's size: tangents this close together meet at their corner to rounding
_CROWD = 1e-4  # of its size: a step shorter than those on a circle, yet with a slope clear of noise
_ROUNDS = 64  # of splitting: about ten for a smooth curve, and fifty for the tip of a wedge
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
        vertices = _with_extremes(level, _refined(level, curve, size))[:, :2]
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


class _Segments:
    """The segments of a curve that start at the vertices `at`, measured from their starts."""

    @np.errstate(all="ignore")
    def __init__(self, curve: Array, at: NDArray[np.intp], widths: Array) -> None:
        self.first, self.second = first, second = curve[at, 2:], curve[at + 1, 2:]
        self.chords = (curve[at + 1, :2] - curve[at, :2]) / widths
        self.spans, self.sharp = lengths(self.chords), lengths(first - second) >= _SHARP
        leans = [np.einsum("na,na->n", self.chords, normals) for normals in (first, second)]
        # This shows a bend that the middle does not, as it does not in the shape of an S.
        self.bends = (abs(leans[0]) + abs(leans[1])) / 8
        self.meetings = _turned(first) * (leans[1] / _cross(first, second))[:, None]

    @np.errstate(all="ignore")
    def splits(self, orientation: float) -> tuple[Array, Array]:
        """Where to split each: in the middle, or if it is sharp where its ends' tangents meet.

        They meet at or behind an end that is next to a corner. Then the other end must come closer.
        The second choice lies half way along the longer tangent, clear of the other side.
        """
        ahead = orientation * _cross(self.first, self.meetings) / self.spans
        behind = orientation * _cross(self.second, self.chords - self.meetings) / self.spans
        near = self.sharp & (np.maximum(abs(ahead), abs(behind)) < _FARTHEST)
        beside = [near & (ahead < _STEP), near & (behind < _STEP)]
        on_chords = np.select(beside, [_STEP, 1 - _STEP], 0.5)[:, None] * self.chords
        between = (near & (np.minimum(ahead, behind) > _STEP**2))[:, None]
        on_tangents = (self.meetings + (behind > ahead)[:, None] * self.chords) / 2
        return (
            np.where(between, self.meetings, on_chords),
            np.where(between, on_tangents, self.chords / 2),
        )


def _refined(level: LevelFunction, curve: Array, size: float) -> Array:
    """Split each segment at least once, and then until it is nearly straight or holds a corner."""
    widths, at = level.widths, np.arange(len(curve) - 1)
    orientation = np.sign(_cross(curve[:-1, 2:], np.diff(curve[:, :2], axis=0) / widths).sum())
    for _ in range(_ROUNDS):
        if not len(at) or len(curve) > _MOST_VERTICES:
            break
        segments = _Segments(curve, at, widths)
        splits, others = segments.splits(orientation)
        added, strays, settled = _split(level, curve, at, splits, orientation)
        if (retry := segments.sharp & ~settled).any():
            second = _split(level, curve, at[retry], others[retry], orientation)
            added[retry], strays[retry], settled[retry] = second
        # Each half strays a quarter as far as the whole.
        bent = np.maximum(strays, segments.bends) > 4 * DEVIATION * size
        again = np.where(segments.sharp, segments.spans > _TIGHT * size, bent)[settled]
        at = at[settled]
        curve = np.insert(curve, at + 1, added[settled], axis=0)
        at = ((at + np.arange(len(at)))[again, None] + [0, 1]).ravel()
    return _with_corners(curve, widths, size)


def _split(
    level: LevelFunction, curve: Array, at: NDArray[np.intp], offsets: Array, orientation: float
) -> tuple[Array, Array, Mask]:
    """New vertices from near those `at`, how far each was projected, and whether it is usable.

    Near a corner, a point may land out of order, or on another branch of the zero set.
    """
    widths, start, end = level.widths, curve[at], curve[at + 1]
    rough = start[:, :2] + offsets * widths
    points, gradients, settled = level.project(rough)
    normals, strays = unit(gradients), lengths((points - rough) / widths)
    settled &= strays < lengths((end - start)[:, :2] / widths)
    ahead = orientation * _cross(start[:, 2:], (points - start[:, :2]) / widths) >= 0
    behind = orientation * _cross(end[:, 2:], (end[:, :2] - points) / widths) >= 0
    on_first_side = np.einsum("na,na->n", normals, (start - end)[:, 2:]) > 0
    settled &= np.where(on_first_side, ahead, behind)
    facing = (start + end)[:, 2:]
    settled &= (np.einsum("na,na->n", normals, facing) >= 0) | (lengths(facing) < _NARROW)
    return np.hstack([points, normals]), strays, settled


def _with_corners(curve: Array, widths: Array, size: float) -> Array:
    """Replace the crowd of vertices around each corner by the corner itself."""
    segments = _Segments(curve, np.arange(len(curve) - 1), widths)
    at = np.flatnonzero(segments.sharp & (segments.spans <= _TIGHT * size))
    if not len(at):
        return curve
    distances, reach = np.r_[0, segments.spans.cumsum()], _CROWD * size
    at = at[np.diff(distances[at], prepend=-np.inf) > reach]
    # Where two branches cross, the tangents are lost, and the end with no normal is the corner.
    crossing = segments.chords[at] * ~segments.second[at].any(axis=1, keepdims=True)
    met = lengths(segments.meetings[at]) < _FARTHEST * _TIGHT * size
    curve = curve.copy()
    curve[at, :2] += np.where(met[:, None], segments.meetings[at], crossing) * widths
    marks = np.r_[-np.inf, distances[at], np.inf]
    after = np.searchsorted(marks, distances)
    kept = np.minimum(marks[after] - distances, distances - marks[after - 1]) > reach
    kept[at[(distances[at] > _SAME) & (distances[at] < distances[-1] - _SAME)]] = True
    kept[[0, -1]] = True
    return curve[kept]


def _turned(vectors: Array) -> Array:
    """By a right angle, anticlockwise."""
    return vectors[:, ::-1] * [-1, 1]


def _cross(first: Array, second: Array) -> Array:
    return first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]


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
