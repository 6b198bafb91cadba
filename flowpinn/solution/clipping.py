"""What a domain leaves of the grid's cells on its boundary, as simplices that end on it."""

from collections.abc import Callable, Iterator
from itertools import combinations, permutations

import numpy as np

from flowpinn.geometry.boxes import Indices
from flowpinn.geometry.solids.charts import Array, Mask

_HALVINGS = 30  # of an edge, which finds the boundary as closely as a shape knows it
_SLIVER = 1e-6  # of the volume of a cell


def clipped(
    points: Array, inside: Mask, corners: Indices, contains: Callable[[Array], Mask]
) -> tuple[Array, Indices]:
    """New points, numbered after the old, and the simplices `(S, d + 1)` that fill these cells.

    `corners` `(C, 2, …, 2)` are the numbers of each cell's points `(N, d)`, some of which are
    `inside`. Every simplex has a positive volume.
    """
    dimension = points.shape[1]
    steps = np.tri(dimension + 1, dimension, -1, dtype=np.int64)
    paths = (corners[:, *steps[:, order].T] for order in permutations(range(dimension)))
    whole = np.concatenate([*paths])
    # Those inside first, and otherwise in rising order, so that neighbours are cut alike.
    whole = np.take_along_axis(whole, np.argsort(~inside[whole], axis=1, kind="stable"), axis=1)
    pieces = [
        whole[inside[whole].sum(axis=1) == count][:, staircase]
        for count in range(1, dimension + 2)
        for staircase in _staircases(count, dimension + 1 - count)
    ]
    edges, numbers = np.unique(np.concatenate(pieces).reshape(-1, 2), axis=0, return_inverse=True)
    is_new = edges[:, 0] != edges[:, 1]
    near, far = points[edges[is_new].T]
    for _ in range(_HALVINGS if len(near) else 0):
        is_in = contains(middles := (near + far) / 2)[:, None]
        near, far = np.where(is_in, middles, near), np.where(is_in, far, middles)
    numbering = np.where(is_new, len(points) + is_new.cumsum() - 1, edges[:, 0])
    simplices = numbering[numbers].reshape(-1, dimension + 1)
    places = np.r_[points, near][simplices]
    volumes = np.linalg.det(places[:, 1:] - places[:, :1])
    simplices[volumes < 0, :2] = simplices[volumes < 0, 1::-1]
    return near, simplices[abs(volumes) > _SLIVER * abs(volumes).max(initial=0)]


def _staircases(inner: int, outer: int) -> Iterator[list[tuple[int, int]]]:
    """What is left of a simplex is a product of two, and each staircase through that is a simplex.

    Its corners are pairs: one of the `inner` corners with itself, or with one of the `outer` ones
    for the place where their edge leaves.
    """
    for rises in combinations(range(inner - 1 + outer), outer):
        path = [(0, 0)]
        for step in range(inner - 1 + outer):
            path.append((path[-1][0] + (step not in rises), path[-1][1] + (step in rises)))
        yield [(own, inner + other - 1 if other else own) for own, other in path]
