"""Between a problem's functions of tensors and a classical solver's of arrays."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import sub
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry import Ball, Box
from flowpinn.geometry.shape import Shape
from flowpinn.reference import SpectralSolution
from flowpinn.reference.frames import Framed
from flowpinn.reference.meshes import Hole


@dataclass(frozen=True)
class Computed:
    """A solver as a problem's reference. `fields` names what it gives, if that is not all."""

    solver: SpectralSolution | Framed
    axes: Sequence[str]
    fields: Sequence[str] | None = None

    @property
    def __signature__(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(axis, kind) for axis in self.axes])

    def __call__(self, *ordered: Any, **named: Any) -> Any:
        values = self.solver(*self.__signature__.bind(*ordered, **named).args)
        return tuple(values) if self.fields is None else dict(zip(self.fields, values, strict=True))

    def refined(self, factor: float) -> "Computed":
        """The same at `factor` times the resolution, in space and time."""
        return replace(self, solver=self.solver.refined(factor))


def on_array(function: Callable[..., Tensor]) -> Callable[..., np.ndarray]:
    return lambda *x: function(*map(torch.tensor, x)).numpy()


def on_arrays(*fields: Callable[..., Tensor]) -> Callable[..., list[np.ndarray]]:
    return lambda *x: [on_array(field)(*x) for field in fields]


def drilled(box: Box, **holes: Sequence[Hole]) -> Shape:
    """The box less the holes, which are named by their keywords."""
    balls = (
        Ball(**dict(zip(box.axes, hole.centre, strict=True)), radius=hole.radius, name=name)
        for name, group in holes.items()
        for hole in group
    )
    return reduce(sub, balls, box)


def on_any(holes: Sequence[Hole], *x: np.ndarray) -> np.ndarray:
    """Whether points of the boundary belong to one of these holes."""
    points = np.stack(x, axis=-1)
    return np.any([hole.distance(points) < hole.radius / 100 for hole in holes], axis=0)
