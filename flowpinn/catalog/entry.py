"""A benchmark problem, and how the command solves it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from flowpinn.models import FourierEmbedding, Model, ResPINN
from flowpinn.problem import Problem
from flowpinn.solution import Solution
from flowpinn.solve import solve
from flowpinn.training import Stage
from flowpinn.training.given_weights import Weights


@dataclass(frozen=True)
class Entry:
    """A problem of the catalogue, which plain `fp.solve(problem)` solves unless it has a recipe.

    A recipe is tuned to its problem, and a few use knowledge of the solution; see docs/catalog.md.

    Attributes:
        problem: the function that builds the problem from its parameters.
        model: if given, `model(problem, seed=…)` builds the network.
        stages: those of `solve`.
        seconds: a budget of wall time, which caps the training on a slow machine.
        windows: those of `solve`.
        weights: those of `solve`, or a function from the parameters of `problem` to them.
    """

    problem: Callable[..., Problem]
    model: Callable[..., nn.Module] | None = None
    stages: Sequence[Stage] | None = None
    seconds: float | None = None
    windows: int | Sequence[float] | None = None
    weights: Weights | Callable[..., Weights] | None = None

    @property
    def name(self) -> str:
        """The name of its function in `fp.catalog`, by which the command knows it."""
        return self.problem.__name__

    @property
    def summary(self) -> str:
        """One line on the problem, which is the first of that function's docstring."""
        return (self.problem.__doc__ or "").partition("\n")[0]

    def solve(self, seed: int = 0, seconds: float | None = None, **parameters: Any) -> Solution:
        """Build the problem with these `parameters`, and solve it by the recipe.

        `seed` decides the points and the first weights, and `seconds` replaces the entry's budget.
        """
        return solve(
            self.problem(**parameters),
            None if self.model is None else partial(self.model, seed=seed),
            self.stages,
            seed=seed,
            seconds=self.seconds if seconds is None else seconds,
            windows=self.windows,
            weights=self.weights(**parameters) if callable(self.weights) else self.weights,
        )


def on_slow_features(features: int = 4, scale: float = 0.7, **options: Any) -> Callable[..., Model]:
    """A tanh `ResPINN` that starts smooth.

    The frequencies of the conditions mislead where only a small part of the domain varies fast.
    """

    def model(problem: Problem, seed: int) -> Model:
        embedding = FourierEmbedding(problem, features, scale, seed=seed)
        return ResPINN(problem, embedding=embedding, activation="tanh", seed=seed, **options)

    return model
