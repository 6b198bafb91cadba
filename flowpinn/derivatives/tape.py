"""Every row of a per-point Jacobian from one backward pass."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from flowpinn.derivatives.rows import Rows


class Tape:
    """A record of where one forward pass used each weight.

    Points are independent, so the gradient g of a sum over points at a linear layer's output is
    already per point. With z the layer's input, the row of point n is Σ g[s, n] ⊗ z[s, n], summed
    over the streams s and over every use of the layer.
    """

    def __init__(self) -> None:
        self._outputs: list[Tensor] = []
        self._inputs: dict[int, Tensor] = {}
        self._uses: defaultdict[Tensor, list[int]] = defaultdict(list)

    def record_linear(
        self, weight: Tensor, bias: Tensor | None, inputs: Tensor, outputs: Tensor
    ) -> None:
        trained = [part for part in (weight, bias) if part is not None and part.requires_grad]
        if trained:
            self._inputs[len(self._outputs)] = inputs.detach()
            self._record(trained, outputs)

    def record_copies(self, weights: Tensor, copies: Tensor) -> None:
        if weights.requires_grad:
            self._record([weights], copies)

    def _record(self, parameters: Sequence[Tensor], outputs: Tensor) -> None:
        for parameter in parameters:
            self._uses[parameter].append(len(self._outputs))
        self._outputs.append(outputs)

    def rows(self, stack: Tensor, cotangent: Tensor, parameters: Sequence[Tensor]) -> list[Rows]:
        """For each parameter θ, ∂/∂θ Σ_sf (cotangent · stack)[s, n, f] as `(N, θ.numel())`."""
        with torch.enable_grad():  # handed the cotangent itself, autograd would import SymPy
            pairing = (cotangent * stack).sum()
        # An adaptive solver's rejected steps are on the tape but do not reach the result.
        found = torch.autograd.grad(
            pairing, self._outputs, retain_graph=True, materialize_grads=True
        )
        gradients = [each.detach() for each in found]  # torch 2.6 gives those zeros a graph
        return [self._block(parameter, gradients, stack.shape[1]) for parameter in parameters]

    def _block(self, parameter: Tensor, gradients: Sequence[Tensor], count: int) -> Rows:
        uses = self._uses.get(parameter)
        if not uses:
            return Rows.of(parameter.new_zeros(()).expand(count, parameter.numel()))
        if parameter.ndim == 2:
            left, right = [gradients[use] for use in uses], [self._inputs[use] for use in uses]
            if len(uses) == 1:
                return Rows(*left, *right)
            return Rows(torch.cat(left), torch.cat(right)).compacted()
        # A bias acts on the value stream alone; copies have no streams.
        parts = [gradients[use][0] if use in self._inputs else gradients[use] for use in uses]
        return Rows.of(reduce(torch.add, parts))
