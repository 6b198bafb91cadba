"""Weights that let an equation fail at a singular point, so that it holds everywhere else."""

from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from flowpinn.training.weighting.rule import Memory, StepView, Weighting

_KNEE = 3  # in medians


@dataclass(frozen=True)
class Huber(Weighting):
    """A stage's `weighting` that lets an equation fail at a singular point, to hold elsewhere.

    An equation's loss is mean(r² / (1 + |r| / c)), where c is three times the median of |r|. Large
    residuals then count by their size, not by its square, which is not integrable at a jump in the
    data or at a re-entrant corner. The held-out loss uses (mean |r|)² to match.
    """

    weighs: ClassVar[str] = "outliers"

    def row_weights(self, view: StepView, memory: Memory) -> dict[str, Tensor]:
        sizes = {term: view.residuals[term].abs() for term in view.objective.equation_terms}
        return {
            term: (1 + size / (_KNEE * size.median())).rsqrt().nan_to_num(1).clamp(min=1e-6)
            for term, size in sizes.items()
        }
