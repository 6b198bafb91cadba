"""One model made of a model for each window of time."""

import copy
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor, nn

from flowpinn.geometry import TIME
from flowpinn.models.settings import build_model, model_settings
from flowpinn.problem import Problem

ModelSource: TypeAlias = nn.Module | Callable[[Problem], nn.Module]
"""A model, or a function that builds one for a problem, such as `fp.HCPINN`."""


class Windowed(nn.Module):
    """One model for the whole span of time, made of a model for each window.

    `parts[i]` holds from `edges[i]` to `edges[i + 1]`; the first and last also hold beyond.
    """

    def __init__(
        self, problem: Problem, edges: Sequence[float], parts: Sequence[nn.Module]
    ) -> None:
        super().__init__()
        self.edges, self.parts = list(edges), nn.ModuleList(parts)
        self._time = problem.axes.index(TIME)

    def forward(self, points: Tensor) -> Tensor:
        return self.piecewise(lambda part, own: part(own), points)

    def owners(self, points: Tensor) -> Tensor:
        """The window of each point, `(N,)`."""
        times = points[:, self._time].detach().contiguous()
        return torch.bucketize(times, times.new_tensor(self.edges[1:-1]), right=True)

    def piecewise(self, function: Callable[[nn.Module, Tensor], Tensor], points: Tensor) -> Tensor:
        """`function(part, its points)`, of shape `(…, n, fields)`, in the order of `points`."""
        owners = self.owners(points)
        results = [
            function(self.parts[at], points[owners == at]) for at in owners.unique().tolist() or [0]
        ]
        return torch.cat(results, dim=-2)[..., owners.argsort(stable=True).argsort(), :]


def model_for_window(source: ModelSource, problem: Problem, seed: int) -> nn.Module:
    """A built-in model is built anew for the window's scales; any other module is copied."""
    if not isinstance(source, nn.Module):
        return source(problem)
    settings = model_settings(source)
    if settings is None:
        return copy.deepcopy(source)
    return build_model(settings, problem, seed).to(next(source.parameters()))
