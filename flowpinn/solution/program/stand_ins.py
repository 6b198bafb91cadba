"""A model with each part that branches on its points replaced by one that does not."""

import copy

import torch
from torch import Tensor, nn

from flowpinn.models import ODEFlow, Windowed
from flowpinn.models.unrolled import UnrolledFlow
from flowpinn.patches import Patches
from flowpinn.patches.tabulated import TabulatedPatches


class Unbranched(nn.Module):
    """A copy of a model on the CPU, which takes the same operations of torch at every point.

    An adaptive flow in it gets as many steps as it needs at `points` `(N, axes)`.

    Attributes:
        tolerance: the loosest that such a flow was held to, or 0.
    """

    def __init__(self, model: nn.Module, points: Tensor) -> None:
        super().__init__()
        self.model = _replaced(copy.deepcopy(model).cpu().requires_grad_(False))
        flows = [part for part in self.modules() if isinstance(part, UnrolledFlow)]
        hooks = [
            each.register_forward_pre_hook(lambda flow, starts: flow.suit(*starts))
            for each in flows
        ]
        with torch.no_grad():
            self(points)
        for hook in hooks:
            hook.remove()
        self.tolerance = max((flow.tolerance for flow in flows), default=0.0)

    def forward(self, points: Tensor) -> Tensor:
        return self.model(points)


class _EveryWindow(nn.Module):
    """Runs the model of each window on all the points, and keeps the results of its own."""

    def __init__(self, windowed: Windowed) -> None:
        super().__init__()
        self.windowed = windowed

    def forward(self, points: Tensor) -> Tensor:
        (first, *later), owners = self.windowed.parts, self.windowed.owners(points)[:, None]
        values = first(points)
        for at, part in enumerate(later, start=1):
            values = torch.where(owners == at, part(points), values)
        return values


def _replaced(module: nn.Module) -> nn.Module:
    """Its stand-in, or else itself with those of its parts. A subclass keeps its own `forward`."""
    forward = type(module).forward
    if isinstance(module, Patches) and forward is Patches.forward:
        return TabulatedPatches(module)
    if isinstance(module, ODEFlow) and forward is ODEFlow.forward:
        return UnrolledFlow(module)
    for name, child in module.named_children():
        setattr(module, name, _replaced(child))
    is_windowed = isinstance(module, Windowed) and forward is Windowed.forward
    return _EveryWindow(module) if is_windowed else module  # type: ignore[arg-type]
