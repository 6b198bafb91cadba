"""A benchmark problem with the recipe that the command trains it by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from flowpinn.problem import Problem
from flowpinn.solution import Solution
from flowpinn.training import Stage, solve


@dataclass(frozen=True)
class Entry:
    """A recipe chooses sizes, points and stages. It never encodes the solution.

    `model(problem, seed=…)` builds the network, and `seconds` caps the training on a slow machine.
    `through` takes the parameters of `problem`, and gives easier problems to learn first.
    """

    problem: Callable[..., Problem]
    model: Callable[..., nn.Module]
    stages: Sequence[Stage]
    seconds: float
    windows: int | Sequence[float] | None = None
    through: Callable[..., Sequence[Problem]] = lambda **_: ()

    @property
    def name(self) -> str:
        return self.problem.__name__

    @property
    def summary(self) -> str:
        return (self.problem.__doc__ or "").partition("\n")[0]

    def solve(self, seed: int = 0, seconds: float | None = None, **parameters: Any) -> Solution:
        return solve(
            self.problem(**parameters),
            partial(self.model, seed=seed),
            self.stages,
            seed=seed,
            seconds=self.seconds if seconds is None else seconds,
            windows=self.windows,
            through=self.through(**parameters),
        )
