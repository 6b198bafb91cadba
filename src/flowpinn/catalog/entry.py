"""A benchmark problem with the recipe that the command trains it by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from flowpinn.problem import Problem
from flowpinn.solution import Solution
from flowpinn.training import Stage, solve


@dataclass(frozen=True)
class Entry:
    """A recipe chooses sizes, points and stages. It never encodes the solution.

    `model(problem, seed=…)` builds the network, and `seconds` caps the training on a slow machine.
    """

    problem: Callable[[], Problem]
    model: Callable[..., nn.Module]
    stages: Sequence[Stage]
    seconds: float
    windows: int | Sequence[float] | None = None

    @property
    def name(self) -> str:
        return self.problem.__name__

    @property
    def summary(self) -> str:
        return (self.problem.__doc__ or "").partition("\n")[0]

    def solve(self, seed: int = 0, seconds: float | None = None) -> Solution:
        budget = self.seconds if seconds is None else seconds
        model = partial(self.model, seed=seed)
        return solve(
            self.problem(), model, self.stages, seed=seed, seconds=budget, windows=self.windows
        )


def on_arrays(*fields: Callable[..., Tensor]) -> Callable[..., list[np.ndarray]]:
    """A problem's initial values, as the function of NumPy arrays that a reference solver takes."""
    return lambda *x: [field(*map(torch.tensor, x)).numpy() for field in fields]
