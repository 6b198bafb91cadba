"""Whether given points are in a solid, and the normals at those on its boundary.

Where two walls are near a point, their overlaps cannot tell a corner from a glued edge, or from an
edge that a cut has removed. A cloud of points around it can.
"""

from collections.abc import Mapping

import numpy as np

from flowpinn.geometry.sampling import probe_points
from flowpinn.geometry.solids.charts import Array, Columns, Mask
from flowpinn.geometry.solids.solid import Solid, resolution

_CLOUD = 128
_CHUNK = 512


def touches(solid: Solid, points: Columns, reach: Mapping[str, float]) -> Mask:
    """Whether the box of half widths `reach` around each point meets the solid."""
    overlap = solid.overlap(points, reach)
    met, doubtful = overlap >= 0, np.flatnonzero(overlap == 0)
    if not len(doubtful):
        return met
    near = _rows(points, doubtful)
    crossed = np.sum([each.overlap(near, reach) == 0 for each in solid.primitives], axis=0)
    doubtful = doubtful[crossed > 1]
    # The small cloud is for a part thinner than the gaps in the large one.
    for size in (resolution(solid.hull), reach):
        if len(doubtful):
            met[doubtful] = _cloud(solid, _rows(points, doubtful), size)[1].any(axis=1)
            doubtful = doubtful[~met[doubtful]]
    return met


def outward_normals(solid: Solid, points: Columns, reach: Mapping[str, float]) -> Array:
    """`(N, axes)` in the order of `solid.hull`, and zero with no boundary within reach."""
    overlap = solid.overlap(points, reach)
    normals = np.zeros((len(overlap), len(solid.hull)))
    rows = np.flatnonzero((overlap == 0) & touches(solid, points, reach))
    if not len(rows):
        return normals
    near, zeros = _rows(points, rows), np.zeros(len(rows))
    offsets, inside = _cloud(solid, near, {axis: 4 * reach[axis] for axis in solid.hull})
    walls = np.array([[n.get(a, zeros) for a in solid.hull] for n in solid.normals(near, reach)])
    # Of the walls nearby, take the one that best faces away from the inside of the cloud.
    scaled = walls * np.array([reach[axis] for axis in solid.hull])[:, None]
    lengths = np.linalg.norm(scaled, axis=1)
    facing = -(scaled * (inside @ offsets).T).sum(axis=1)
    scores = np.divide(facing, lengths, out=np.full_like(facing, -np.inf), where=lengths > 0)
    normals[rows] = walls[scores.argmax(axis=0), :, np.arange(len(rows))]
    normals[rows[inside.all(axis=1)]] = 0
    return normals


def _cloud(solid: Solid, points: Columns, reach: Mapping[str, float]) -> tuple[Array, Mask]:
    """Symmetric offsets `(K, axes)` in [-1, 1], and which lead into the solid, `(N, K)`."""
    half = 2 * probe_points(_CLOUD, len(solid.hull)) - 1
    offsets = np.concatenate([half, -half])
    inside = []
    for start in range(0, len(next(iter(points.values()))), _CHUNK):
        cloud = {
            axis: (points[axis][start : start + _CHUNK, None] + reach[axis] * along).ravel()
            for axis, along in zip(solid.hull, offsets.T, strict=True)
        }
        inside.append(solid.overlap(cloud).reshape(-1, len(offsets)) > 0)
    return offsets, np.concatenate(inside)


def _rows(points: Columns, rows: np.ndarray) -> Columns:
    return {axis: column[rows] for axis, column in points.items()}
