"""A solution and its reference on a line or a plane through the domain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
import torch

from flowpinn.arguments import one_of
from flowpinn.geometry import TIME, Domain
from flowpinn.solution import Solution
from flowpinn.solution.evaluation import Named
from flowpinn.solution.grid import within

_RESOLUTION = 256
_MOST_ELONGATED = 8


@dataclass(frozen=True)
class Section:
    """Quantities on a grid over the `free` axes, with the other coordinates held `fixed`.

    They are NaN outside the shape. `aspect` is height over width for a plane that should be drawn
    to scale: one in space that is not too elongated to read.
    """

    free: dict[str, np.ndarray]
    fixed: dict[str, float]
    caption: str
    aspect: float | None
    predicted: dict[str, np.ndarray]
    reference: dict[str, np.ndarray]


def section(
    solution: Solution,
    at: Mapping[str, float],
    most_free: int,
    quantities: Mapping[str, Named] = MappingProxyType({}),
) -> Section:
    problem, domain = solution.problem, solution.problem.domain
    fixed = _held(domain, at, most_free)
    free = {
        a: np.linspace(*ends, _RESOLUTION) for a, ends in domain.bounds.items() if a not in fixed
    }
    grids = dict(zip(free, np.meshgrid(*free.values()), strict=True))
    grids |= {axis: np.full((_RESOLUTION,) * len(free), value) for axis, value in fixed.items()}
    caption = ", ".join(f"{axis} = {value:.3g}" for axis, value in fixed.items())
    inside = within(domain, grids)
    if not inside.any():
        raise ValueError(
            f"Nothing of {domain} shows{caption and ' at '}{caption}. "
            "Choose a section through it with `at`."
        )

    def spread(values: np.ndarray) -> np.ndarray:
        grid = np.full(inside.shape, np.nan)
        grid[inside] = values
        return grid

    columns = {axis: grids[axis][inside] for axis in domain.axes}
    fields = solution.at_nodes(quantities, **columns)
    predicted = {name: spread(values) for name, values in fields.items()}
    reference = {}
    if problem.reference is not None:
        points = torch.from_numpy(np.stack(list(columns.values()), axis=1))
        reference = {n: spread(v.numpy()) for n, v in problem.reference_values(points).items()}
    return Section(free, fixed, caption, aspect_of(domain, list(free)), predicted, reference)


def _held(domain: Domain, at: Mapping[str, float], most_free: int) -> dict[str, float]:
    """`at`, and as many more as need be: parameters first, then time, then the last in space."""
    bounds = domain.bounds
    fixed = {one_of("A key of `at`", axis, bounds): float(value) for axis, value in at.items()}
    if len(fixed) == len(bounds):
        raise ValueError("`at` fixes every coordinate. Leave one free to plot along.")
    by_priority = (*domain.space_axes, TIME, *domain.parameter_axes)
    surplus = [axis for axis in by_priority if axis in bounds and axis not in fixed][most_free:]
    return fixed | {
        axis: high if axis == TIME else (low + high) / 2
        for axis, (low, high) in bounds.items()
        if axis in surplus
    }


def aspect_of(domain: Domain, free: Sequence[str]) -> float | None:
    """Height over width, if the plane of these axes should be drawn to scale."""
    if len(free) != 2 or not set(free) <= set(domain.space_axes):
        return None
    width, height = (float(np.ptp(domain.bounds[axis])) for axis in free)
    return height / width if 1 / _MOST_ELONGATED <= height / width <= _MOST_ELONGATED else None
