"""Weights that hold later times back until earlier ones are solved."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from flowpinn.arguments import positive_number, whole_number
from flowpinn.geometry import END, TIME
from flowpinn.problem import Problem
from flowpinn.training.weighting.rule import Memory, StepView, Weighting


@dataclass(frozen=True)
class Causal(Weighting):
    """A stage's `weighting` that holds later times back until the earlier ones are solved.

    An equation's points are cut into chunks in order of time, and chunk i weighs w_i = exp(-ε
    Σ_{j<i} ℓ_j). Here ℓ_j is chunk j's mean square residual, in the problem's own units. A system
    uses the smallest w_i of its equations.

    Wang, Sankaran and Perdikaris, arXiv:2203.07404. Its authors state that the method is patented
    by the University of Pennsylvania and is not for commercial use; no default and no catalogue
    entry uses it.

    Args:
        epsilon: ε. A larger one holds later times back for longer.
        chunks: the number of chunks, which have equal numbers of points.
    """

    epsilon: float = 1.0
    chunks: int = 32

    weighs: ClassVar[str] = "times"

    def __post_init__(self) -> None:
        positive_number("epsilon", self.epsilon)
        whole_number("chunks", self.chunks, most=2**16)

    def obstacle(self, problem: Problem) -> str | None:
        if TIME not in problem.axes or any(END in c.region for c in problem.constraints):
            return "causal weights need a problem that runs forward in time from its start."
        return None

    def row_weights(self, view: StepView, memory: Memory) -> dict[str, Tensor]:
        time = view.objective.problem.axes.index(TIME)
        chunk_of, logarithms = {}, []
        for equation in (c for c in view.objective.terms if c.is_equation):
            times = view.samples[equation].points[:, time]
            chunks = times.argsort().argsort() * self.chunks // len(times)
            totals = partial(times.new_zeros(self.chunks).index_add, 0, chunks)
            counts = totals(torch.ones_like(times)).clamp(min=1)  # bincount would wait for a GPU
            for term in view.objective.terms[equation]:
                losses = totals(view.residuals[term].square()) / counts
                chunk_of[term] = chunks
                logarithms.append(-self.epsilon * (losses.cumsum(dim=0) - losses))
        return {
            term: torch.exp(torch.stack(logarithms).amin(dim=0) / 2)[chunks]
            for term, chunks in chunk_of.items()
        }
