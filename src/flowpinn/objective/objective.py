"""The objective: named residual vectors, from which the loss and its Jacobian both follow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from flowpinn.geometry import Sample, Sampler
from flowpinn.objective.network import Network
from flowpinn.problem import Constraint, Problem

Batch: TypeAlias = Mapping[Constraint, Sample]
Residuals: TypeAlias = dict[str, Tensor]


@dataclass(frozen=True)
class Objective:
    """loss = Σ_i w_i² mean(r_i²) = ‖r‖², over the terms i that have a weight w_i.

    The vector r joins the residuals w_i r_i / √N_i.
    """

    problem: Problem
    network: Network
    terms: Mapping[Constraint, Sequence[str]]
    weights: Mapping[str, float]

    def draw(self, interior: int, boundary: int, sampler: Sampler) -> Batch:
        """Draw `interior` points for each equation and `boundary` for each other condition."""
        return {
            c: c.sample(boundary if c.region else interior, sampler).to(self.network.like)
            for c in self.terms
        }

    def length(self, interior: int, boundary: int) -> int:
        """About how many residuals such a draw has."""
        return sum(len(t) * (boundary if c.region else interior) for c, t in self.terms.items())

    def residuals(self, batch: Batch) -> Residuals:
        """The unweighted `(N_i,)` residual of each term."""
        return {
            term: residual
            for c, sample in batch.items()
            for term, residual in c.residuals(self.network.state(sample, c.basis)).items()
            if term in self.weights
        }

    def vector(self, residuals: Residuals) -> Tensor:
        return torch.cat([self._factor(term, r) * r for term, r in residuals.items()])

    def loss(self, residuals: Residuals) -> Tensor:
        return self.vector(residuals).square().sum()

    def jacobian(self, batch: Batch) -> tuple[Residuals, Tensor]:
        """The residuals, and ∂r/∂θ as `(Σ N_i, weights)`: one backward pass for each term."""
        residuals: Residuals = {}
        pending = []
        for constraint, sample in batch.items():
            state, gradients = self.network.linearise(sample, constraint.basis)
            for term, (residual, partials) in constraint.linearise(state).items():
                if term in self.weights:
                    residuals[term] = residual
                    pending.append((gradients, self._factor(term, residual) * partials))
        counts = [len(residual) for residual in residuals.values()]
        matrix = self.network.like.new_empty(sum(counts), self.network.size)
        for rows, (gradients, cotangent) in zip(matrix.split(counts), pending, strict=True):
            blocks = gradients(cotangent)
            if cotangent.shape[1] > len(rows):  # a seam: each residual has a point at either end
                blocks = [block.unflatten(0, (-1, len(rows))).sum(dim=0) for block in blocks]
            torch.cat(blocks, dim=1, out=rows)
        return residuals, matrix

    def _factor(self, term: str, residual: Tensor) -> float:
        return self.weights[term] / math.sqrt(len(residual))
