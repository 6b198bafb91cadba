"""One interface to the derivatives of built-in models and of users' own modules."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from flowpinn.derivatives import Basis, Tape, nested_derivatives, nested_rows
from flowpinn.geometry import Sample
from flowpinn.models import Model, Windowed
from flowpinn.problem import State


class Network:
    """A pointwise module from `(N, axes)` to `(N, fields)`, seen through its trained weights."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.parameters = [p for p in module.parameters() if p.requires_grad]
        self.size = sum(p.numel() for p in self.parameters)
        self.carrier = module if isinstance(module, Model) and module.carries_derivatives else None

    @property
    def like(self) -> Tensor:
        """A tensor in the module's precision and on its device."""
        tensors = chain(self.module.parameters(), self.module.buffers())
        floats = (tensor for tensor in tensors if tensor.is_floating_point())
        return next(floats, torch.empty(0, dtype=torch.float64)).detach()

    def state(self, sample: Sample, basis: Basis) -> State:
        """The fields and the derivatives in `basis` at a sample."""
        if isinstance(self.module, Windowed):
            stack = self.module.piecewise(
                lambda part, points: Network(part).state(Sample.inside(points), basis).stack,
                sample.points,
            )
            return State(sample, basis, stack)
        if self.carrier is not None:
            return State(sample, basis, self.carrier.derivatives(sample.points, basis))
        return State(sample, basis, nested_derivatives(self.module, sample.points, basis))

    def linearise(
        self, sample: Sample, basis: Basis
    ) -> tuple[State, Callable[[Tensor], list[Tensor]]]:
        """The state, and the map from a cotangent of its stack to per-point gradients.

        Those are one `(N, θ.numel())` block for each trained parameter θ.
        """
        if self.carrier is None:
            return self.state(sample, basis), partial(
                nested_rows, self.module, sample.points, basis
            )
        tape = Tape()
        with torch.enable_grad():
            stack = self.carrier.derivatives(sample.points, basis, tape)
        return State(sample, basis, stack), partial(tape.rows, stack, parameters=self.parameters)

    def weights(self) -> Tensor:
        """A copy of the trained weights as one vector."""
        return torch.cat([p.detach().reshape(-1) for p in self.parameters])

    @torch.no_grad()
    def assign(self, weights: Tensor) -> None:
        parts = weights.split([p.numel() for p in self.parameters])
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.copy_(part.view_as(parameter))

    def gradient(self, scalar: Tensor, retain_graph: bool = False) -> Tensor:
        """The gradient of a scalar by the trained weights, as one vector."""
        parts = torch.autograd.grad(
            scalar, self.parameters, retain_graph=retain_graph, materialize_grads=True
        )
        return torch.cat([part.reshape(-1) for part in parts])
