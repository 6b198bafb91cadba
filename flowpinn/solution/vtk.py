"""A grid as ParaView reads it: cells in space, and a file for each time."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from flowpinn.atomic import atomic_file, atomic_path
from flowpinn.errors import ProblemError
from flowpinn.geometry import MARGIN, TIME, Domain
from flowpinn.geometry.mesh import read_mesh
from flowpinn.solution.clipping import clipped
from flowpinn.solution.grid import Evaluate, Nodes, meshgrid, within

MAX_FRAMES = 10_000
_SLOTS = ("x", "y", "z")
_QUAD = [(0, 0), (1, 0), (1, 1), (0, 1)]
_CELLS: dict[int, tuple[str, Sequence[tuple[int, ...]]]] = {
    1: ("line", [(0,), (1,)]),
    2: ("quad", _QUAD),
    3: ("hexahedron", [(*corner, level) for level in (0, 1) for corner in _QUAD]),
}
"""By dimension, meshio's name for a cell and its corners in VTK's order."""
_SIMPLICES = {1: "line", 2: "triangle", 3: "tetra"}


def write_frame(path: Path, domain: Domain, evaluate: Evaluate, nodes: Nodes, own: Any) -> None:
    """One .vtu or .vtk file, on the grid or on a user's `own` mesh."""
    if TIME in nodes and nodes[TIME].size > 1 and domain.space_axes:
        raise ProblemError(
            f"A {path.suffix} file holds one time, not {nodes[TIME].size}. For a series, export "
            f"to {path.with_suffix('.pvd').name!r}; for one time, give {TIME} a float."
        )
    frame = _frames(domain, evaluate, nodes, own)({})
    with atomic_path(path) as draft:
        if path.suffix.lower() == ".vtk":
            # Version 4.2, which older readers know too; meshio defaults to 5.1.
            frame.write(draft, file_format="vtk42")
        else:
            _write_xml(frame, draft)


def _write_xml(frame: Any, path: Path) -> None:
    """meshio writes names as they are, in the locale's encoding. So they go to it in ASCII."""
    frame.point_data = {
        name.encode("ascii", "xmlcharrefreplace").decode(): values
        for name, values in frame.point_data.items()
    }
    frame.write(path, file_format="vtu")


def write_series(path: Path, domain: Domain, evaluate: Evaluate, nodes: Nodes, own: Any) -> None:
    """A .pvd file that lists a .vtu beside it for each time. None is replaced until all exist."""
    if TIME not in nodes:
        raise ProblemError("A .pvd file is a series in time, but this problem has none. Use .vtu.")
    times = np.unique(nodes[TIME])
    if len(times) > MAX_FRAMES:
        raise ProblemError(f"A series may have {MAX_FRAMES:,} times, not {len(times):,}.")
    frame_at = _frames(domain, evaluate, nodes | {TIME: times[:1]}, own)
    index = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(index, "Collection")
    with atomic_file(path) as file, ExitStack() as drafts:
        for number, time in enumerate(times.tolist()):
            frame = frame_at({TIME: np.array(time)})
            name = f"{path.stem}_{number:04}.vtu"
            _write_xml(frame, drafts.enter_context(atomic_path(path.with_name(name))))
            ElementTree.SubElement(collection, "DataSet", timestep=repr(time), file=name)
        ElementTree.indent(index)
        ElementTree.ElementTree(index).write(file, encoding="utf-8", xml_declaration=True)


def _frames(domain: Domain, evaluate: Evaluate, nodes: Nodes, own: Any) -> Callable[[Nodes], Any]:
    """From the coordinates that are not in space to a `meshio.Mesh` with the values there."""
    meshio = _meshio()
    # Rising nodes, taken in the order of their slots, give every cell a positive volume.
    nodes = {axis: np.unique(along).squeeze() for axis, along in nodes.items()}
    free = [axis for axis in nodes if nodes[axis].ndim]
    slots = _slots(domain, free)
    nodes = {axis: nodes[axis] for axis in [*filter(None, slots), *nodes]}
    columns, cells = _grid(domain, nodes) if own is None else _given(domain, nodes, slots, own)
    count = len(next(iter(columns.values())))
    points = np.stack([columns[axis] if axis else np.zeros(count) for axis in slots], axis=1)

    def frame(fixed: Nodes) -> Any:
        at = columns | {axis: np.full(count, value) for axis, value in fixed.items()}
        return meshio.Mesh(points, cells, point_data=dict(evaluate(**at)))

    return frame


def _grid(domain: Domain, nodes: Nodes) -> tuple[Nodes, list[tuple[str, np.ndarray]]]:
    """The points that the cells in the domain use, and those cells, cut off at its boundary."""
    free = [axis for axis in nodes if nodes[axis].ndim]
    (kind, order), inside = _CELLS[len(free)], within(domain, arrays := meshgrid(nodes))
    points = np.stack([arrays[axis].ravel() for axis in free], axis=1)

    def columns(points: np.ndarray) -> Nodes:
        fixed = {axis: np.full(len(points), nodes[axis]) for axis in nodes if axis not in free}
        return fixed | dict(zip(free, points.T, strict=True))

    numbers, shape = np.arange(inside.size).reshape(inside.shape), (2,) * len(free)
    corners = sliding_window_view(numbers, shape).reshape(-1, *shape)
    cells, inside = corners[:, *np.transpose(order)], inside.ravel()
    is_whole, is_met = inside[cells].all(axis=1), inside[cells].any(axis=1)
    added, simplices = clipped(
        points, inside, corners[is_met & ~is_whole], lambda at: within(domain, columns(at), 0)
    )
    cells = cells[is_whole]
    cells = cells[within(domain, columns((points[cells[:, 0]] + points[cells.max(axis=1)]) / 2))]
    blocks = [(kind, cells), (_SIMPLICES[len(free)], simplices)]
    if not len(used := np.unique(np.r_[cells.ravel(), simplices.ravel()])):
        raise ProblemError(f"No cell of the grid lies in {domain}. Ask for more nodes.")
    blocks = [(kind, np.searchsorted(used, block)) for kind, block in blocks if len(block)]
    return columns(np.r_[points, added][used]), blocks


def _given(
    domain: Domain, nodes: Nodes, slots: Sequence[str | None], own: Any
) -> tuple[Nodes, Any]:
    """The same for a user's mesh."""
    own = read_mesh(Path(own).expanduser()) if isinstance(own, str | PathLike) else own
    if not isinstance(own, _meshio().Mesh):
        raise ProblemError(f"mesh must be a file or a meshio.Mesh, not {own!r}.")
    points = np.pad(np.asarray(own.points, float), ((0, 0), (0, 3 - own.points.shape[1])))
    columns = {axis: points[:, at] for at, axis in enumerate(slots) if axis}
    columns |= {axis: np.full(len(points), at) for axis, at in nodes.items() if axis not in columns}
    if count := (~within(domain, columns, MARGIN)).sum():
        raise ProblemError(f"{count:,} points of the mesh lie outside {domain}. Check its units.")
    return columns, own.cells


def _slots(domain: Domain, free: Sequence[str]) -> list[str | None]:
    """The axis for each of VTK's coordinates: x, y and z take their own, and others the rest."""
    space = domain.space_axes
    if not space:
        raise ProblemError("A VTK file needs an axis in space, but there is none. Use .npz.")
    if swept := [axis for axis in free if axis not in space]:
        raise ProblemError(
            f"A VTK file holds one value of the parameter {swept[0]}. Give it a float, or use .npz."
        )
    if len(free) not in _CELLS:
        raise ProblemError(
            f"A VTK file needs one to three axes with several nodes, not {len(free)}. "
            "Fix any others by giving them floats, or use .npz."
        )
    shown = space if len(space) <= len(_SLOTS) else free
    others = (axis for axis in shown if axis not in _SLOTS)
    return [slot if slot in shown else next(others, None) for slot in _SLOTS]


def _meshio() -> Any:
    try:
        import meshio
    except ImportError as error:
        raise ImportError(
            "VTK files need meshio. Install it with `pip install meshio`, or export to .npz."
        ) from error
    return meshio
