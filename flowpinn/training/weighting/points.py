"""A weight for each of a fixed set of points."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import positive_number
from flowpinn.geometry import START
from flowpinn.problem import Constraint
from flowpinn.training.weighting.rule import Memory, StepView, Weighting

_BETAS = (0.9, 0.999)


@dataclass(frozen=True)
class SelfAdaptive(Weighting):
    """A stage's `weighting` by point, with weights that rise where the residual stays large.

    The loss is mean(λ² r²), and each λ, uniform in (0, 1) at first, climbs it by Adam. It applies
    to equations and initial conditions, and the stage's points stay fixed. McClenny and Braga-Neto,
    arXiv:2009.04544.

    Args:
        lr: the learning rate of the weights λ.
    """

    lr: float = 5e-3

    weighs: ClassVar[str] = "points"
    epsilon: ClassVar[float] = 1e-15
    """As in the Adam stage. A weight whose gradient is under it hardly climbs."""

    def __post_init__(self) -> None:
        positive_number("lr", self.lr)

    def applies_to(self, constraint: Constraint) -> bool:
        """Whether a condition's points get weights. A subclass may choose others."""
        return constraint.region in ((), (START,))

    def first_weights(self, count: int, rng: np.random.Generator) -> Tensor:
        """The weights λ `(count,)` that a term starts from. A subclass may choose others."""
        return torch.from_numpy(rng.random(count))

    def row_weights(self, view: StepView, memory: Memory) -> dict[str, Tensor]:
        factors = {}
        for constraint, terms in view.objective.terms.items():
            if not self.applies_to(constraint):
                continue
            pool, rows = view.pool[constraint], view.rows.get(constraint, slice(None))
            for term in terms:
                if term not in memory:  # rows of λ, Adam's two moments, and its count of steps
                    memory[term] = pool.points.new_zeros(4, constraint.rows(pool))
                    memory[term][0] = self.first_weights(constraint.rows(pool), view.rng)
                factors[term] = memory[term][0, rows].clone()
                if not view.frozen:
                    residual = view.objective.weights[term] * view.residuals[term]
                    memory[term][:, rows] = self._ascend(memory[term][:, rows], residual)
        return factors

    def _ascend(self, state: Tensor, residual: Tensor) -> Tensor:
        """Written out, since under mini-batches each point counts its own steps."""
        weight, mean, square, steps = state
        gradient = 2 * weight * residual**2 / len(residual)
        mean, square = gradient.lerp(mean, _BETAS[0]), gradient.square().lerp(square, _BETAS[1])
        steps = steps + 1
        spread = (square / (1 - _BETAS[1] ** steps)).sqrt() + self.epsilon
        weight = weight + self.lr * mean / (1 - _BETAS[0] ** steps) / spread
        return torch.stack([weight, mean, square, steps])


@dataclass(frozen=True)
class ResidualAttention(Weighting):
    """A stage's `weighting` by point, with weights that follow a running mean of the residual.

    An equation's loss is mean(λ² r²), with λ ← decay·λ + rate·|r| / max|r| from zero. The stage's
    points stay fixed. Anagnostopoulos et al. (2024), doi:10.1016/j.cma.2024.116805.

    Args:
        decay: the share of λ that a step keeps, which must be under 1.
        rate: the most that a step adds to λ.
        first_rate: replaces `rate` at a point's first step, so that the equation counts from the
            start.
    """

    decay: float = 0.999
    rate: float = 0.001
    first_rate: float = 1.0

    weighs: ClassVar[str] = "points"

    def __post_init__(self) -> None:
        positive_number("rate", self.rate)
        positive_number("first_rate", self.first_rate)
        if not positive_number("decay", self.decay) < 1:
            raise ValueError(
                f"decay must be under 1 for the weights to stay bounded, not {self.decay}."
            )

    def row_weights(self, view: StepView, memory: Memory) -> dict[str, Tensor]:
        factors = {}
        for equation in (c for c in view.objective.terms if c.is_equation):
            points, rows = view.pool[equation].points, view.rows.get(equation, slice(None))
            for term in view.objective.terms[equation]:
                weights = memory.setdefault(term, points.new_zeros(len(points)))
                if not view.frozen:
                    sizes, old = view.residuals[term].abs(), weights[rows]
                    shares = (sizes / sizes.max()).nan_to_num(0)
                    later = self.decay * old + self.rate * shares
                    weights[rows] = torch.where(old == 0, self.first_rate * shares, later)
                factors[term] = weights[rows].clone()
        return factors
