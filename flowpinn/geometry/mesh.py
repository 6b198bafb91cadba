"""Shapes from files: a closed surface, or a meshed region with its named boundaries and parts."""

import io
from collections.abc import Iterator, Mapping
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from flowpinn.errors import ProblemError
from flowpinn.geometry.boxes import Indices
from flowpinn.geometry.naming import checked_name
from flowpinn.geometry.shape import Shape
from flowpinn.geometry.solids.charts import Array, as_columns
from flowpinn.geometry.solids.outline import Outline
from flowpinn.geometry.solids.polyhedron import Polyhedron
from flowpinn.geometry.solids.solid import Primitive

MOST_BYTES = 2**29
"""Ten million triangles, which take some 10 GB as a shape."""

_AXES = ("x", "y", "z")
_SURFACES = {".stl", ".obj", ".ply", ".off"}
_MOST_EDGES = 10_000  # of an outline, against each of which every point is tested
_MOST_TESTED = 50_000  # triangles, that are looked for inside other bodies
_TOUCHING = 1e-6  # of the size, within which single precision cannot tell two surfaces apart
_STRAIGHT = 1e-12  # radians, between two edges that are one
# For each of meshio's kinds of cell, its dimension and its corners. Further nodes are passed over.
_KINDS = {"line": (1, 2), "triangle": (2, 3), "quad": (2, 4), "tetra": (3, 4), "hexahedron": (3, 8)}
_QUADS = [(0, 1, 2, 3), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)]


class Mesh(Shape):
    """A shape that is read from a file, on the axes x, y and, unless it is flat, z.

    Only the shape is taken from the file, and no solver uses its cells. STL, OBJ, PLY and OFF files
    hold a closed surface, and need trimesh. Any other that meshio reads, such as Gmsh's, holds
    cells: a named group of faces is then a boundary, and a named group of cells is a part.

    Args:
        path: the file, whose suffix tells its format.
        name: the name by which a condition selects all its walls.
    """

    def __init__(self, path: str | PathLike[str], *, name: str | None = None) -> None:
        if not isinstance(path, str | PathLike):
            raise ProblemError(f"fp.Mesh needs the path of a file, not {type(path).__name__}.")
        path, name = Path(path).expanduser(), checked_name(name)
        if path.suffix.lower() in _SURFACES:
            points, triangles = _read_surface(path)
            solid = _solid(path, points, triangles, {}, name)
        else:
            solid = _region(path, read_mesh(path), name)
        super().__init__(tuple(solid.hull), solid, {})


def read_mesh(path: Path) -> Any:
    """The `meshio.Mesh` of a file."""
    return _read(path, _library("meshio").read)


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise ImportError(f"Reading this mesh needs {name}: `pip install {name}`.") from error


def _read(path: Path, reader: Any) -> Any:
    if (size := path.stat().st_size) > MOST_BYTES:
        raise ProblemError(
            f"{path} has {size:,} bytes, over {MOST_BYTES:,}. Export a coarser mesh."
        )
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            return reader(path)
    except (Exception, SystemExit) as error:  # meshio prints its complaint, and exits
        raise _not_a_mesh(path) from error


def _not_a_mesh(path: Path) -> ProblemError:
    return ProblemError(
        f"{path} is not a mesh, or not of the kind that its suffix says. Export the shape as STL, "
        "OBJ or Gmsh's MSH."
    )


def _read_surface(path: Path) -> tuple[Array, Indices]:
    load = _library("trimesh").load_mesh
    mesh = _read(path, lambda path: load(path, process=False, skip_materials=True))
    points = np.asarray(mesh.vertices)
    if not len(mesh.faces) or not np.isfinite(points).all():
        raise _not_a_mesh(path)
    if path.suffix.lower() == ".stl":
        # A binary file has single precision. Its shortest decimals are what the designer typed.
        distinct, places = np.unique(points.astype(np.float32), return_inverse=True)
        points = distinct.astype(str).astype(np.float64)[places].reshape(points.shape)
    points, numbers = np.unique(points, axis=0, return_inverse=True)
    return points, numbers.ravel()[mesh.faces]


def _region(path: Path, mesh: Any, name: str | None) -> Primitive:
    cells = dict(_cells(path, mesh))
    points, dimension = (
        np.asarray(mesh.points, float),
        max((d for d, _ in cells.values()), default=0),
    )
    if dimension < 2 or not np.isfinite(points).all():
        raise _not_a_mesh(path)
    groups = dict(_groups(mesh, cells))

    def of(wanted: int, chosen: Mapping[int, Any]) -> list[Indices]:
        return [cells[at][1][rows] for at, rows in chosen.items() if cells[at][0] == wanted]

    every = dict.fromkeys(cells, slice(None))
    is_flat = points.shape[1] == 2 or not np.ptp(points[:, 2])
    if dimension == 2 and not is_flat:
        faces = {label: _triangles(own) for label, rows in groups.items() if (own := of(2, rows))}
        return _solid(path, points, _triangles(of(2, every)), faces, name)
    points, join = points[:, :dimension], np.concatenate if dimension == 2 else _triangles
    faces = {label: join(own) for label, rows in groups.items() if (own := of(dimension - 1, rows))}
    solid = _solid(path, points, _boundary(points, of(dimension, every)), faces, name)
    solid.regions = {
        label: _solid(path, points, _boundary(points, own), faces, checked_name(label))
        for label, rows in groups.items()
        if (own := of(dimension, rows))
    }
    return solid


def _cells(path: Path, mesh: Any) -> Iterator[tuple[int, tuple[int, Indices]]]:
    """For each block of cells by its number, its dimension and its cells' corners."""
    for at, block in enumerate(mesh.cells):
        if (kind := block.type.rstrip("0123456789")) in _KINDS:
            yield at, (_KINDS[kind][0], np.asarray(block.data, np.int64)[:, : _KINDS[kind][1]])
        elif kind != "vertex":
            raise ProblemError(
                f"{path} has cells of kind {kind}. Mesh it with triangles or tetrahedra."
            )


def _groups(
    mesh: Any, cells: Mapping[int, tuple[int, Indices]]
) -> Iterator[tuple[str, dict[int, Any]]]:
    """Each name, with the rows that it has of each block. Older Gmsh files only have tags."""
    groups = {
        label: rows for label, rows in mesh.cell_sets.items() if not label.startswith("gmsh:")
    }
    tags = mesh.cell_data.get("gmsh:physical", ())
    for label, (tag, dimension) in mesh.field_data.items() if len(tags) else ():
        groups[label] = [
            np.flatnonzero((own == tag) & (block.dim == dimension))
            for own, block in zip(tags, mesh.cells, strict=True)
        ]
    for label, rows in groups.items():
        yield label, {at: rows[at] for at in cells if rows[at] is not None and len(rows[at])}


def _triangles(blocks: list[Indices]) -> Indices:
    """Each quadrilateral is cut from its lowest corner, so its two cells cut it alike."""
    found = [block for block in blocks if block.shape[1] == 3]
    for quads in (block for block in blocks if block.shape[1] == 4):
        turned = np.take_along_axis(quads, (quads.argmin(1)[:, None] + np.arange(4)) % 4, axis=1)
        found += [turned[:, [0, 1, 2]], turned[:, [0, 2, 3]]]
    return np.concatenate(found)


def _boundary(points: Array, blocks: list[Indices]) -> Indices:
    """The faces that only one of these cells has. In a plane, the cell is on the left of each."""
    if points.shape[1] == 2:
        cells = _triangles(blocks)
        is_clockwise = np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]]) < 0
        cells = np.where(np.expand_dims(is_clockwise, 1), cells[:, ::-1], cells)
        faces = cells[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    else:
        sides: dict[int, Any] = {4: list(combinations(range(4), 3)), 8: _QUADS}
        faces = _triangles([np.concatenate(block[:, sides[block.shape[1]]]) for block in blocks])
    _, firsts, counts = np.unique(np.sort(faces), axis=0, return_index=True, return_counts=True)
    return faces[firsts[counts == 1]]


def _solid(
    path: Path, points: Array, faces: Indices, groups: Mapping[str, Indices], name: str | None
) -> Primitive:
    """What lies within edges or triangles, of which some are in named groups."""
    rims = np.sort(
        np.concatenate(faces[:, list(combinations(range(len(faces.T)), len(faces.T) - 1))])
    )
    rims, counts = np.unique(
        rims[np.ptp(rims, axis=1) > 0] if len(rims.T) > 1 else rims, axis=0, return_counts=True
    )
    if len(loose := rims[counts % 2 == 1]):
        place = ", ".join(f"{x:g}" for x in points[loose[0, 0]])
        raise ProblemError(
            f"The surface in {path} is not closed: {len(loose):,} edges have a face on one side "
            f"only, such as one at ({place}). Fill its holes, or export it as a solid."
        )
    names, numbers = [None, *map(checked_name, groups)], np.zeros(len(faces), dtype=np.int64)
    for number, own in enumerate(groups.values(), start=1):
        kinds = np.unique(np.sort(np.r_[faces, own]), axis=0, return_inverse=True)[1].ravel()
        is_own = np.isin(kinds[: len(faces)], kinds[len(faces) :])
        if names[number] == "boundary" and is_own.all():
            continue
        if (twice := numbers[is_own]).any():
            raise ProblemError(
                f"In {path}, {names[twice.max()]!r} and {names[number]!r} share faces. Give each "
                "face one name, and list the names in a condition."
            )
        numbers[is_own] = number
    if points.shape[1] == 3:
        _check_apart(path, points, faces)
        return Polyhedron(_AXES, points[faces], numbers, names, name)
    starts, ends, numbers = _straightened(points, faces, numbers)
    if len(numbers) > _MOST_EDGES:
        raise ProblemError(
            f"{path} has {len(numbers):,} edges on its outline, over {_MOST_EDGES:,}."
        )
    return Outline(_AXES[:2], starts, [names[number] for number in numbers], name, ends)


def _check_apart(path: Path, points: Array, faces: Indices) -> None:
    """One body may be a cavity in another, but where two overlap, both would have a hole."""
    ends = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    links = scipy.sparse.coo_array((np.ones(faces.size), ends), shape=(len(points), len(points)))
    bodies = scipy.sparse.csgraph.connected_components(links, directed=False)[1][faces[:, 0]]
    if not np.ptp(bodies):
        return
    step = -(-len(faces) // _MOST_TESTED)
    owners, places = np.tile(bodies[::step], 4), points[faces[::step]]
    places = np.concatenate([*places.swapaxes(0, 1), places.mean(axis=1)])
    reach = dict(zip(_AXES, _TOUCHING * np.ptp(points, axis=0), strict=True))
    for body in np.unique(bodies):
        own = points[faces[bodies == body]]
        is_near = ((own.min((0, 1)) < places) & (places < own.max((0, 1)))).all(axis=1)
        if (is_near := is_near & (owners != body)).any():
            solid = Polyhedron(_AXES, own, np.zeros(len(own), np.int64), [None], None)
            sides = np.full(len(places), -1)
            sides[is_near] = solid.overlap(as_columns(_AXES, places[is_near]), reach)
            if np.intersect1d(owners[sides > 0], owners[sides < 0]).size:
                raise ProblemError(
                    f"Two bodies in {path} overlap. Unite them before you export, or export each "
                    "alone and join them with |."
                )


def _straightened(points: Array, edges: Indices, numbers: Indices) -> tuple[Array, Array, Indices]:
    """The starts, ends and numbers of edges in order, with each straight run of one name as one."""
    waiting, runs = dict[int, list[int]](), list[list[int]]()
    for edge, start in enumerate(edges[:, 0].tolist()):
        waiting.setdefault(start, []).append(edge)
    for at in list(waiting):
        while waiting[at]:
            edge = waiting[at].pop()
            start, at = edges[edge].tolist()
            if runs and runs[-1][1:] == [start, numbers[edge]]:
                steps = np.diff(points[[runs[-1][0], start, at]], axis=0)
                is_straight = abs(np.linalg.det(steps)) <= _STRAIGHT * (steps[0] @ steps[1])
                start = runs.pop()[0] if is_straight else start
            runs.append([start, at, numbers[edge]])
    starts, ends, numbers = np.array(runs).T
    return points[starts], points[ends], numbers
