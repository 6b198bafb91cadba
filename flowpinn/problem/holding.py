"""Between the fields and what a model holds for them.

They differ for a positive field, which is held as its logarithm, and under a point source, whose
singular part is left out.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import Sample
from flowpinn.problem.expression import Expression
from flowpinn.problem.symbols import State
from flowpinn.transfer import to_device

if TYPE_CHECKING:
    from flowpinn.problem.problem import Problem

_FAINTEST = 1e-12  # of its largest value, at which the zeros of a guess are taken to lie


def fields_of(problem: "Problem", state: State) -> dict[str, Tensor]:
    """Each field `(N,)`, from a state of what a model holds. Outside its own parts it is NaN."""
    vocabulary, found = problem.vocabulary, {}
    for at, name in enumerate(problem.fields):
        values = state.stack[0, :, at]
        if name in vocabulary.substituted:
            values = Expression.of(name, vocabulary).column(state)
        if name in problem.options and problem.options[name].positive:
            values = values.clamp(min=0)  # the verdict vouches that this is within the error
        if name in problem.options and problem.options[name].bounds != (None, None):
            values = values.clamp(*problem.options[name].bounds)  # and so is this
        if home := problem.context.homes.get(at):
            values = values.where(home.holds(state.sample.points), torch.nan)
        found[name] = values
    return found


def held(problem: "Problem", name: str, points: Tensor, values: Tensor) -> Tensor:
    """What a model holds for a field of these `(N,)` values, with unknowns at their guesses."""
    vocabulary = problem.vocabulary
    if name in vocabulary.logarithmic:
        return values.where(
            ~(values <= 0), _FAINTEST * values.nan_to_num(0).max().item() or 1
        ).log()
    if name not in vocabulary.substituted:
        return values
    empty = points.new_zeros(1, len(points), len(problem.fields))
    state = State(Sample.inside(points), DerivativeSet(len(problem.axes)), empty)
    return values - Expression.of(name, vocabulary).column(state)


def sourced(problem: "Problem") -> dict[int, str]:
    """The fields that have a point source, by their numbers."""
    names = problem.vocabulary.substituted - problem.vocabulary.logarithmic
    return {at: name for at, name in enumerate(problem.fields) if name in names}


@torch.no_grad()
def held_guesses(problem: "Problem", points: Tensor) -> dict[int, Tensor]:
    """For each field that has a first guess, what a model holds for that at `(N, axes)` points.

    A guess is of the field without its sources, whose singular parts it then gains.
    """
    found = {}
    for at, name in enumerate(problem.fields):
        if (guess := problem.first_guesses.get(name)) is not None:
            values = guess.at(points)
            is_logarithmic = name in problem.vocabulary.logarithmic
            found[at] = held(problem, name, points, values) if is_logarithmic else values
    return found


class Stated(nn.Module):
    """A function from `(N, axes)` to `(N, fields)` on the CPU, as a model to start from."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self._function = function

    def forward(self, points: Tensor) -> Tensor:
        return to_device(self._function(points.cpu().double()), points)


def guessed_model(problem: "Problem") -> Stated | None:
    """The fields' first guesses, unless all are flat. Other fields are at their usual levels."""

    def guessed(points: Tensor) -> Tensor:
        values = problem.scales.offsets.repeat(len(points), 1)
        for at, guess in held_guesses(problem, points).items():
            values[:, at] = guess
        return values

    varies = any(callable(options.guess) for options in problem.options.values())
    return Stated(guessed) if varies else None
