"""The tightest box around what is left of a solid."""

from collections.abc import Sequence

from flowpinn.geometry.sampling import probe_points
from flowpinn.geometry.solids.cover import Cover
from flowpinn.geometry.solids.solid import Solid

_ZOOMS = 24
_PROBES = 256
_SNAP = 1e-6  # of a width


def tight_bounds(solid: Solid, walls: Sequence[Cover]) -> dict[str, tuple[float, float]]:
    """Exact at a flat face or a primitive's own end, and found by a search elsewhere."""
    bounds = {}
    for axis in solid.hull:
        low, high = (sign * _farthest(solid, walls, axis, sign) for sign in (-1, 1))
        levels = (wall.tile.level for wall in walls)
        faces = [level.position for level in levels if level and level.axis == axis]
        ends = [end for each in solid.primitives for end in each.hull.get(axis, ())]
        tolerance = _SNAP * (high - low)
        bounds[axis] = _snap(low, faces, ends, tolerance), _snap(high, faces, ends, tolerance)
    return bounds


def _snap(found: float, faces: list[float], ends: list[float], tolerance: float) -> float:
    for marks in (faces, ends):
        if near := [mark for mark in marks if abs(mark - found) <= tolerance]:
            return min(near, key=lambda mark: abs(mark - found))
    return found


def _farthest(solid: Solid, walls: Sequence[Cover], axis: str, sign: int) -> float:
    """The largest value of sign · axis on the walls."""

    def limit(wall: Cover) -> float:
        return min(sign * ends[sign > 0] for ends in (wall.tile.extent[axis], solid.hull[axis]))

    def reaches_its_limit(wall: Cover) -> bool:
        low, high = wall.tile.extent[axis]
        return low == high or not wall.tile.cuts or not wall.searchable

    best = max((limit(wall) for wall in walls if reaches_its_limit(wall)), default=-float("inf"))
    for wall in walls:
        if limit(wall) > best:
            best = max(best, _search(wall, axis, sign))
    return best


def _search(wall: Cover, axis: str, sign: int) -> float:
    """Close in on the farthest of the points that the cuts keep."""
    tile, unit = wall.tile, wall.hits
    offsets = (2 * probe_points(_PROBES, tile.dimension) - 1) * (unit.max(0) - unit.min(0))
    offsets[0] = 0
    for zoom in range(_ZOOMS):
        points, normals = tile.place(unit)
        kept = tile.keeps(points, normals)
        heights = sign * points[axis][kept]
        unit = unit[kept][heights.argmax()] + offsets / 2 ** (zoom + 2)
        # Not clipped: on the very rim of a tile, a cut could go either way.
        unit = unit[((unit > 0) & (unit < 1)).all(axis=1)]
    return heights.max().item()
