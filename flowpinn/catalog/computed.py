"""Between a problem's functions of tensors and a classical solver's of arrays."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowpinn.reference import SpectralSolution
from flowpinn.reference.frames import Framed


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
