"""Triangles and tetrahedra for boxes with holes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

_CLEARANCE = 0.4  # in spacings, between a hole and the nearest node of the lattice


class Hole(NamedTuple):
    """A round hole that a mesh leaves out."""

    centre: tuple[float, ...]
    radius: float

    def distance(self, points: np.ndarray) -> np.ndarray:
        """From the surface to points `(…, axes)`; negative inside."""
        return np.linalg.norm(points - self.centre, axis=-1) - self.radius


class Mesh(NamedTuple):
    """A mesh of triangles or tetrahedra for a reference solver.

    `nodes` is `(N, axes)`, and `cells` has the numbers of each simplex's nodes.
    """

    nodes: np.ndarray
    cells: np.ndarray
    holes: Sequence[Hole] = ()

    def without(self, dropped: np.ndarray) -> "Mesh":
        """Less the cells that are marked, and the nodes that only they had."""
        used, cells = np.unique(self.cells[~dropped], return_inverse=True)
        return Mesh(self.nodes[used], cells.reshape(-1, self.cells.shape[1]), self.holes)


def lattice(x: np.ndarray, y: np.ndarray) -> Mesh:
    """The rectangles between these lines, each cut along the diagonal that points to the middle.

    So no triangle in a corner has two sides on the boundary, where it would lock a flow.
    """
    number = np.arange(len(x) * len(y)).reshape(len(x), len(y))
    ring = np.stack([number[:-1, :-1], number[1:, :-1], number[1:, 1:], number[:-1, 1:]], axis=-1)
    is_rising = np.equal.outer(x[:-1] < x.mean(), y[:-1] < y.mean())[..., None]
    ring = np.where(is_rising, ring, np.roll(ring, 1, axis=-1)).reshape(-1, 4)
    return Mesh(_grid([x, y]), np.concatenate([ring[:, :3], ring[:, [0, 2, 3]]]))


def graded(edges: Sequence[float], cells: float) -> np.ndarray:
    """Lines that crowd towards each edge, about `cells` of them between two."""
    fractions = (1 - np.cos(np.linspace(0, np.pi, max(round(cells), 2) + 1)[1:])) / 2
    ends = np.asarray(edges, dtype=float)
    return np.append(ends[0], ends[:-1, None] + np.diff(ends)[:, None] * fractions)


def perforated(
    bounds: Sequence[tuple[float, float]], holes: Sequence[Hole], spacing: float
) -> Mesh:
    """A box less round holes, on the body-centred lattice, whose tetrahedra have no slivers."""
    lines = [np.linspace(a, b, max(round((b - a) / spacing), 2) + 1) for a, b in bounds]
    nodes = np.concatenate([_grid(lines), _grid([(each[1:] + each[:-1]) / 2 for each in lines])])
    is_clear = np.all([hole.distance(nodes) > _CLEARANCE * spacing for hole in holes], axis=0)
    parts = [nodes[is_clear], *(_on_surface(hole, 0.6 * spacing) for hole in holes)]
    nodes, owners = np.concatenate(parts), np.repeat(range(len(parts)), [len(p) for p in parts])
    cells = scipy.spatial.Delaunay(nodes).simplices
    in_hole = (owners[cells] == owners[cells[:, :1]]).all(axis=1) & (owners[cells[:, 0]] > 0)
    volumes = abs(np.linalg.det(nodes[cells[:, 1:]] - nodes[cells[:, :1]]))
    return Mesh(nodes, cells, holes).without(in_hole | (volumes < 1e-9 * np.median(volumes)))


def _grid(lines: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))


def _on_surface(hole: Hole, spacing: float) -> np.ndarray:
    """Even points on a circle, or Fibonacci's spiral on a sphere."""
    around = max(round(2 * np.pi * hole.radius / spacing), 8)
    if len(hole.centre) == 2:
        turns = np.linspace(0, 2 * np.pi, around, endpoint=False)
        return hole.centre + hole.radius * np.stack([np.cos(turns), np.sin(turns)], axis=1)
    steps = np.arange(round(around**2 / np.pi))
    heights, angles = 1 - (2 * steps + 1) / len(steps), np.pi * (3 - 5**0.5) * steps
    across = np.sqrt(1 - heights**2)
    directions = np.stack([across * np.cos(angles), across * np.sin(angles), heights], axis=1)
    return hole.centre + hole.radius * directions
