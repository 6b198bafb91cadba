"""Fields on a regular grid, as arrays or as a file."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from flowpinn.atomic import atomic_file, file_path
from flowpinn.errors import ProblemError
from flowpinn.geometry import TIME, Domain
from flowpinn.solution.grid import Evaluate, fields_on, grid_nodes
from flowpinn.solution.vtk import write_frame, write_series


def on_grid(domain: Domain, evaluate: Evaluate, nodes: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Each coordinate and field, as arrays of one shape. Outside the domain, a field is NaN.

    `nodes` gives an axis a count of even nodes (an int), the nodes themselves, or one coordinate
    (a float), which leaves that axis out of the shape. By default space and time are spread evenly
    and a parameter is at its middle.
    """
    return fields_on(domain, evaluate, grid_nodes(domain, nodes))


def write_grid(
    path: str | PathLike[str], domain: Domain, evaluate: Evaluate, nodes: Mapping[str, Any]
) -> None:
    """Write such a grid, in the format of the suffix.

    .npz has the arrays of `on_grid`. For ParaView, .vtu and .vtk have one time, by default the
    last, and .pvd lists a .vtu for each time. Those may have the cells of a `mesh` among the nodes.
    """
    path, nodes = file_path(path), dict(nodes)
    own = None if "mesh" in domain.axes else nodes.pop("mesh", None)
    if own is not None and (path.suffix.lower() == ".npz" or nodes.keys() & {*domain.space_axes}):
        raise ProblemError(
            "A mesh goes into a VTK file, and takes the place of any nodes in space."
        )
    match path.suffix.lower():
        case ".npz":
            _write_arrays(path, on_grid(domain, evaluate, nodes))
        case ".vtu" | ".vtk":
            last = {TIME: domain.bounds[TIME][1]} if TIME in domain.axes else {}
            write_frame(path, domain, evaluate, grid_nodes(domain, {**last, **nodes}), own)
        case ".pvd":
            write_series(path, domain, evaluate, grid_nodes(domain, nodes), own)
        case _:
            raise ProblemError(
                f"Cannot tell a format from the name {path.name!r}. End it in .npz for NumPy, "
                ".vtu or .vtk for ParaView, .pvd for a series in time, or .pt2 or .onnx for a "
                "program."
            )


def _write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # np.savez takes the names as keywords, so it would mistake a field called "file" for its own.
    with atomic_file(path) as file, ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
