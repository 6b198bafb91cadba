"""A grid as ParaView reads it: cells in space, and a file for each time."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from flowpinn.atomic import atomic_file, atomic_path
from flowpinn.errors import ProblemError
from flowpinn.geometry import TIME, Domain
from flowpinn.solution.grid import Evaluate, Nodes, fields_on, mesh, within

MAX_FRAMES = 10_000
_SLOTS = ("x", "y", "z")
_QUAD = [(0, 0), (1, 0), (1, 1), (0, 1)]
_CELLS: dict[int, tuple[str, Sequence[tuple[int, ...]]]] = {
    1: ("line", [(0,), (1,)]),
    2: ("quad", _QUAD),
    3: ("hexahedron", [(*corner, level) for level in (0, 1) for corner in _QUAD]),
}
"""By dimension, meshio's name for a cell and its corners in VTK's order."""


def write_frame(path: Path, domain: Domain, evaluate: Evaluate, nodes: Nodes) -> None:
    """One .vtu or .vtk file."""
    if TIME in nodes and nodes[TIME].size > 1 and domain.space_axes:
        raise ProblemError(
            f"A {path.suffix} file holds one time, not {nodes[TIME].size}. For a series, export "
            f"to {path.with_suffix('.pvd').name!r}; for one time, give {TIME} a float."
        )
    frame = _frame(domain, evaluate, nodes)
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


def write_series(path: Path, domain: Domain, evaluate: Evaluate, nodes: Nodes) -> None:
    """A .pvd file that lists a .vtu beside it for each time. None is replaced until all exist."""
    if TIME not in nodes:
        raise ProblemError("A .pvd file is a series in time, but this problem has none. Use .vtu.")
    times = np.unique(nodes[TIME])
    if len(times) > MAX_FRAMES:
        raise ProblemError(f"A series may have {MAX_FRAMES:,} times, not {len(times):,}.")
    index = ElementTree.Element("VTKFile", type="Collection", version="0.1")
    collection = ElementTree.SubElement(index, "Collection")
    with atomic_file(path) as file, ExitStack() as drafts:
        for number, time in enumerate(times.tolist()):
            frame = _frame(domain, evaluate, nodes | {TIME: np.array(time)})
            name = f"{path.stem}_{number:04}.vtu"
            _write_xml(frame, drafts.enter_context(atomic_path(path.with_name(name))))
            ElementTree.SubElement(collection, "DataSet", timestep=repr(time), file=name)
        ElementTree.indent(index)
        ElementTree.ElementTree(index).write(file, encoding="utf-8", xml_declaration=True)


def _frame(domain: Domain, evaluate: Evaluate, nodes: Nodes) -> Any:
    """A `meshio.Mesh` of the cells in the domain, and of the points that they use."""
    meshio = _meshio()
    # Rising nodes, taken in the order of their slots, give every cell a positive volume.
    nodes = {axis: np.unique(along).squeeze() for axis, along in nodes.items()}
    free = [axis for axis in nodes if nodes[axis].ndim]
    slots = _slots(domain, free)
    nodes = {axis: nodes[axis] for axis in [*filter(None, slots), *nodes]}
    arrays = fields_on(domain, evaluate, nodes)

    kind, corners = _CELLS[len(free)]
    inside = within(domain, arrays)
    numbers = np.arange(inside.size).reshape(inside.shape)
    views = [tuple(slice(1, None) if up else slice(-1) for up in corner) for corner in corners]
    cells = np.stack([numbers[view].ravel() for view in views], axis=1)
    centres = mesh({a: (x[:-1] + x[1:]) / 2 if x.ndim else x for a, x in nodes.items()})
    cells = cells[inside.ravel()[cells].all(axis=1) & within(domain, centres).ravel()]
    if not len(cells):
        raise ProblemError(f"No whole cell of the grid lies in {domain}. Ask for more nodes.")

    used, renumbered = np.unique(cells, return_inverse=True)
    values = {name: array.ravel()[used] for name, array in arrays.items()}
    points = np.stack([values[axis] if axis else np.zeros(len(used)) for axis in slots], axis=1)
    fields = {name: column for name, column in values.items() if name not in nodes}
    return meshio.Mesh(points, [(kind, renumbered.reshape(cells.shape))], point_data=fields)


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
