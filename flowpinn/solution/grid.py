"""The nodes of a regular grid, as users ask for them, and the fields on it."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import torch

from flowpinn.arguments import as_listed
from flowpinn.errors import ProblemError
from flowpinn.geometry import TIME, Domain

Evaluate: TypeAlias = Callable[..., Mapping[str, np.ndarray]]
"""From coordinates by axis to fields by name, as a `Solution` is."""

Nodes: TypeAlias = dict[str, np.ndarray]
"""For every axis in order, its nodes `(n,)`, or one coordinate `()` if it is fixed."""

MAX_NODES = 5_000_000
_DEFAULT_TIMES = 11
_DEFAULT_SIDE = 101
_DEFAULT_IN_SPACE = 41**3
_TOLERANCE = 1e-6  # in half widths: wide enough for nodes made in float32


def grid_nodes(domain: Domain, asked: Mapping[str, Any]) -> Nodes:
    """Read counts, coordinates and arrays, and fill in the axes that are left out."""
    asked = {as_listed(axis, domain.axes): value for axis, value in asked.items()}
    domain.check_axes(asked)
    defaults = _defaults(domain, asked)
    chosen = {a: _read(domain, a, asked[a]) if a in asked else defaults[a] for a in domain.axes}
    sizes = {axis: n if isinstance(n, int) else n.size for axis, n in chosen.items()}
    if (total := math.prod(sizes.values())) > MAX_NODES:
        raise ProblemError(
            f"A grid may have {MAX_NODES:,} nodes, but this one has {total:,} "
            f"({', '.join(f'{axis}: {size:,}' for axis, size in sizes.items())}). "
            "Ask for fewer, or fix an axis by giving it a float."
        )
    return {
        axis: np.linspace(*domain.bounds[axis], n) if isinstance(n, int) else n
        for axis, n in chosen.items()
    }


def _defaults(domain: Domain, asked: Mapping[str, Any]) -> Mapping[str, int | np.ndarray]:
    spread = [a for a in domain.space_axes if not isinstance(asked.get(a), float | np.floating)]
    side = min(_DEFAULT_SIDE, max(2, round(_DEFAULT_IN_SPACE ** (1 / max(len(spread), 1)))))
    return (
        dict.fromkeys(domain.space_axes, side)
        | {TIME: _DEFAULT_TIMES if len(spread) > 1 else _DEFAULT_SIDE}
        | {axis: np.array(sum(domain.bounds[axis]) / 2) for axis in domain.parameter_axes}
    )


def _read(domain: Domain, axis: str, value: Any) -> int | np.ndarray:
    """A count, or finite nodes."""
    try:
        nodes = np.asarray(value.detach().cpu() if isinstance(value, torch.Tensor) else value)
    except ValueError:
        nodes = np.empty(0)
    if nodes.ndim == 0 and isinstance(whole := nodes.item(), Integral) and nodes.dtype != bool:
        return _count(domain, axis, int(whole))
    numeric = nodes.dtype.kind in "iuf"
    if not (numeric and nodes.ndim <= 1 and nodes.size and np.isfinite(nodes).all()):
        raise ProblemError(
            f"{axis} must be a count of nodes (an int), one coordinate (a float) or a flat list "
            f"of finite nodes, not {value!r}."
        )
    return nodes.astype(np.float64)


def _count(domain: Domain, axis: str, count: int) -> int:
    low, high = domain.bounds[axis]
    if count < 2:
        raise ProblemError(
            f"{axis}={count} is an int, so it counts nodes, and a grid needs two or more. "
            f"For the coordinate {count}, write {axis}={count}.0."
        )
    # Time and parameters are fixed as often as they are swept, so there either may be meant.
    if axis not in domain.space_axes and low <= count <= high:
        raise ProblemError(
            f"{axis}={count} could be a value or a count of nodes. For the value, write "
            f"{axis}={count}.0; for the count, {axis}=np.linspace({low!r}, {high!r}, {count})."
        )
    return count


def meshgrid(nodes: Nodes) -> dict[str, np.ndarray]:
    """Each coordinate at every node, with a dimension for each axis that is not fixed."""
    shape = tuple(len(along) for along in nodes.values() if along.ndim)
    grids = np.meshgrid(*nodes.values(), indexing="ij")
    return {axis: grid.reshape(shape) for axis, grid in zip(nodes, grids, strict=True)}


def within(
    domain: Domain, coordinates: Mapping[str, np.ndarray], tolerance: float = _TOLERANCE
) -> np.ndarray:
    points = np.stack([coordinates[axis] for axis in domain.axes], axis=-1)
    inside = domain.contains(torch.from_numpy(points).reshape(-1, len(domain.axes)), tolerance)
    return inside.numpy().reshape(points.shape[:-1])


def fields_on(domain: Domain, evaluate: Evaluate, nodes: Nodes) -> dict[str, np.ndarray]:
    """The coordinates and the fields on a grid. Outside the domain, a field is NaN."""
    arrays = meshgrid(nodes)
    inside = within(domain, arrays)
    if not inside.any():
        raise ProblemError(
            f"No node of the grid lies in {domain}. Move the nodes into it, or ask for more."
        )
    for field, values in evaluate(**{a: grid[inside] for a, grid in arrays.items()}).items():
        arrays[field] = np.full(inside.shape, np.nan, dtype=values.dtype)
        arrays[field][inside] = values
    return arrays
