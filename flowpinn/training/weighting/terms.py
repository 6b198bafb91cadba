"""A weight for each term, renewed so that all pull on the model alike."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from flowpinn.arguments import whole_number
from flowpinn.objective import Batch
from flowpinn.objective.chunked import CHUNK_ENTRIES
from flowpinn.training.weighting.rule import Memory, StepView, Weighting

_KEEP = 0.9


@dataclass(frozen=True)
class _Balance(Weighting):
    """Term weights that are renewed so that some measure of all terms is alike.

    The loss is Σ λ_i L_i, with λ_i ← 0.9 λ_i + 0.1 q̄ / (q_i + 1e-5 q̄) for sizes q_i of mean q̄.

    `every` is the number of steps between updates; by default it suits the stage.
    """

    every: int | None = None

    weighs: ClassVar[str] = "terms"

    def __post_init__(self) -> None:
        if self.every is not None:
            whole_number("every", self.every)

    @abstractmethod
    def sizes(self, view: StepView) -> dict[str, Tensor]:
        """q_i for each term."""

    def row_weights(self, view: StepView, memory: Memory) -> dict[str, Tensor]:
        if view.frozen or (view.step - 1) % (self.every or view.refresh_every) == 0:
            sizes = self.sizes(view)
            mean = torch.stack([*sizes.values()]).mean()
            for term, size in sizes.items():
                target = (mean / (size + 1e-5 * mean)).nan_to_num(1)
                memory[term] = _KEEP * memory.get(term, 1) + (1 - _KEEP) * target
        return {term: weight.sqrt() for term, weight in memory.items()}


class GradientNormBalance(_Balance):
    """A stage's `weighting` by term, which makes the gradients of all terms alike in size.

    The loss is Σ λ_i L_i. Each update is λ_i ← 0.9 λ_i + 0.1 q̄ / (q_i + 1e-5 q̄), for the sizes
    q_i = ‖∇_θ L_i‖ and their mean q̄. Wang, Teng and Perdikaris, arXiv:2001.04536.

    Args:
        every: the number of steps between updates. By default it suits the stage.
    """

    def sizes(self, view: StepView) -> dict[str, Tensor]:
        objective = view.objective
        sizes: dict[str, Tensor] = {}
        for term, residual in objective.residuals(view.samples).items():
            loss = (objective.weights[term] * residual).square().mean()
            sizes[term] = objective.network.gradient(loss, retain_graph=True).norm()
        return sizes


class NTKBalance(_Balance):
    """A stage's `weighting` by term, which evens out the neural tangent kernel's diagonal.

    The loss is Σ λ_i L_i. Each update is λ_i ← 0.9 λ_i + 0.1 q̄ / (q_i + 1e-5 q̄), for the sizes
    q_i = mean ‖∇_θ r_i‖² and their mean q̄. Wang, Yu and Perdikaris, arXiv:2007.14527.

    Args:
        every: the number of steps between updates. By default it suits the stage.
    """

    def sizes(self, view: StepView) -> dict[str, Tensor]:
        objective = view.objective
        sizes: dict[str, Tensor] = {}
        for constraint, _, batch in objective.chunks(Batch(view.samples), CHUNK_ENTRIES):
            terms = objective.terms[constraint]
            totals = objective.linearise(batch)[1].square().view(len(terms), -1).sum(dim=1)
            for term, total in zip(terms, totals, strict=True):
                sizes[term] = sizes.get(term, 0) + total
        return sizes
