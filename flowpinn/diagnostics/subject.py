"""The model under study, its points, and the limit on memory."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, func, nn

from flowpinn.arguments import positive_number, whole_number
from flowpinn.geometry import Stream
from flowpinn.models import Model, Windowed
from flowpinn.models.ode_flow import without_adjoint
from flowpinn.objective import Network, check_fit
from flowpinn.patches import Patches
from flowpinn.problem import Problem

Points: TypeAlias = int | np.ndarray | Tensor

MAX_GIGABYTES = 3.0
CHUNK_ENTRIES = 2**21
_PILOT_POINTS = 4096


class Subject:
    """A private copy of a model, and points that are drawn only once they are known to fit."""

    def __init__(self, problem: Problem, model: nn.Module, points: Points, limit: float) -> None:
        if not isinstance(problem, Problem) or not isinstance(model, nn.Module):
            raise TypeError("A diagnostic takes a problem and a model, such as solution.model.")
        problem.check_unchanged()
        self.problem, self.network = problem, Network(without_adjoint(model))
        check_fit(problem, self.network, smooth=False)
        self._limit, self._given = positive_number("max_gigabytes", limit), None
        if np.ndim(points) == 0:
            self.count = whole_number("points", points)
            return
        self._given = (
            points if isinstance(points, Tensor) else torch.from_numpy(np.array(points))
        ).detach()
        self.count, shape = len(self._given), tuple(self._given.shape)
        if shape != (self.count, len(problem.axes)) or not self.count:
            raise ValueError(
                f"points must be a count, or an array with columns {', '.join(problem.axes)}, "
                f"but its shape is {shape}."
            )

    @property
    def model(self) -> Model:
        """The module, which must be a flow."""
        module = self.network.module
        self.refuse_patches("follows a latent flow through depth")
        if not isinstance(module, Model):
            advice = "one of its .parts" if isinstance(module, Windowed) else "an fp.Model"
            raise TypeError(f"This diagnostic follows a latent flow through depth. Pass {advice}.")
        if type(module).forward is not Model.forward:
            raise TypeError(
                "This model overrides forward, so its flow may not be what it computes."
            )
        return module

    def refuse_patches(self, does: str) -> None:
        """Raise for patches, saying what the diagnostic `does` that they have nothing for."""
        if isinstance(self.network.module, Patches):
            raise TypeError(
                f"This diagnostic {does}, which patches do not have. Train a flow and pass that: "
                "fp.solve(problem, fp.ResPINN).model."
            )

    def require(self, entries: float, what: str) -> None:
        """Refuse, before allocating them, more numbers than the limit allows."""
        if (gigabytes := 8e-9 * (entries + self.count * len(self.problem.axes))) > self._limit:
            raise ValueError(
                f"{what} would take {gigabytes:,.3g} GB, over max_gigabytes={self._limit:g}. "
                "Use fewer points or a smaller model, or raise the limit."
            )

    def points(self, most: int | None = None) -> Tensor:
        count = min(self.count, most or self.count)
        if self._given is not None:
            return self._given[
                torch.linspace(0, self.count - 1, count, dtype=torch.float64).long()
            ].to(self.network.like)
        return self.problem.domain.fixed_points(count, Stream.SCORING).to(self.network.like)

    @torch.no_grad()
    def pilot(self) -> Tensor:
        """First states that stand for all points, so that every chunk takes the same steps."""
        return self.model.encode(self.points(_PILOT_POINTS))

    def chunks(self, entries_per_point: int) -> tuple[Tensor, ...]:
        return self.points().split(max(1, CHUNK_ENTRIES // entries_per_point))

    def jacobians(self, function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """`(N, outputs, inputs)` for a pointwise function, from the Jacobian of its sum."""

        def total(values: Tensor) -> Tensor:
            return function(values).sum(dim=0)

        # torch.func cannot see through an adaptive solver, nor vmap through any of torchdiffeq's.
        if self.model.flow.adaptive:
            return torch.autograd.functional.jacobian(total, inputs).transpose(0, 1)
        return func.jacrev(total)(inputs).transpose(0, 1)

    def push(
        self, function: Callable[[Tensor], Tensor], inputs: Tensor, tangents: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The function's values, and its derivatives along the tangents."""
        if self.model.flow.adaptive:
            return torch.autograd.functional.jvp(function, inputs, tangents)
        return func.jvp(function, (inputs,), (tangents,))[:2]

    def reference(self, points: Tensor) -> tuple[list[int], Tensor]:
        """The columns of the fields that have a reference, and its values `(N, those fields)`."""
        values = self.problem.reference_values(points.detach().cpu().double())
        columns = [self.problem.fields.index(field) for field in values]
        return columns, torch.stack([*values.values()], dim=1)


def to_array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().numpy()


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """Of the angle between the vectors along the last axis; NaN if either is zero."""
    return (first * second).sum(dim=-1) / (first.norm(dim=-1) * second.norm(dim=-1))
