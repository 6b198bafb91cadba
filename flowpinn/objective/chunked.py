"""The normal equations of a batch whose Jacobian is too large to keep."""

import math

import torch
from torch import Tensor

from flowpinn.objective.objective import Batch, Objective
from flowpinn.optim import Products
from flowpinn.optim.gram import add_gram

CHUNK_ENTRIES = 2**23  # of a Jacobian at a time, which is 64 MB


class Chunked:
    """The normal equations of a batch whose Jacobian is too tall to keep.

    Works through a batch a few rows at a time, so that only r and the points grow with it.

    r has the entries of `Objective.vector`, in another order.
    """

    def __init__(self, objective: Objective, batch: Batch, rows: int | None = None) -> None:
        self._objective, self._network = objective, objective.network
        limits = (CHUNK_ENTRIES, math.inf) if rows is None else (math.inf, rows)
        self._chunks = [chunk for _, _, chunk in objective.chunks(batch, *limits)]

    def vector(self) -> Tensor:
        return torch.cat([self._objective.unhurried.vector(chunk) for chunk in self._chunks])

    def linearise(self) -> tuple[Tensor, Products]:
        """r, with JᵀJ and v ↦ Jᵀv at the present weights."""
        weights, parts = self._network.weights(), []
        gram = weights.new_zeros(len(weights), len(weights))
        space = weights.new_empty(0)
        for chunk in self._chunks:
            residual, jacobian = self._objective.linearise(chunk, space)
            parts.append(residual)
            add_gram(gram, jacobian.T)
        lengths = [len(part) for part in parts]

        @torch.enable_grad()
        def transposed(vector: Tensor) -> Tensor:
            """By a backward pass, which costs far less than forming J again."""
            self._network.assign(weights)
            total = torch.zeros_like(weights)
            for chunk, part in zip(self._chunks, vector.split(lengths), strict=True):
                if (pairing := self._objective.unhurried.vector(chunk) @ part).requires_grad:
                    total += self._network.gradient(pairing)
            return total

        return torch.cat(parts), Products(gram, transposed)
