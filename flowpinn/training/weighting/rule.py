"""What a weighting rule sees, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, TypeAlias

import numpy as np
import torch
from torch import Tensor

from flowpinn.objective import Objective, Residuals, Samples
from flowpinn.problem import Constraint, Problem

Memory: TypeAlias = dict[str, Tensor]
"""What a rule keeps between steps, by term."""


@dataclass(frozen=True)
class StepView:
    """The step about to be taken.

    Its `samples` are the given `rows` of the stage's `pool`; without an entry there, all of them.
    `frozen` asks for point weights as they stand. Costly updates are due every `refresh_every`.
    `lent` receives any residuals that a rule asks for, with their graph, to save the step a pass.
    """

    objective: Objective
    step: int
    pool: Samples
    samples: Samples
    rows: Mapping[Constraint, Tensor]
    rng: np.random.Generator
    refresh_every: int = 1
    frozen: bool = False
    lent: Residuals | None = None

    @cached_property
    def residuals(self) -> Residuals:
        with torch.set_grad_enabled(self.lent is not None):
            residuals = self.objective.residuals(self.samples)
        if self.lent is not None:
            self.lent.update(residuals)
        return {term: residual.detach() for term, residual in residuals.items()}


class Weighting(ABC):
    """A rule that weights the points or the terms of each step."""

    weighs: ClassVar[str]
    """"points", "times", "outliers" or "terms". A stage takes at most one rule of each kind."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def row_weights(self, view: StepView, memory: Memory) -> dict[str, Tensor]:
        """Update `memory`, and return factors on the residuals, so square roots of loss weights."""

    def obstacle(self, problem: Problem) -> str | None:
        """Why the rule makes no sense for a problem; None if it does."""
        return None
