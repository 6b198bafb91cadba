"""A solution as the start of another solve, whichever solver takes it up."""

from typing import Any

import torch
from torch import Tensor, nn

from flowpinn.geometry import MARGIN, Stream
from flowpinn.problem import Problem
from flowpinn.problem.holding import Stated, held
from flowpinn.solution.solution import Solution

_POINTS = 4096  # enough to find an overlap of a thousandth of the domain


def check_start(start: object, problem: Problem, model: object) -> None:
    """Raise unless `start` is a solution that a solve of this problem and model can begin from."""
    if not isinstance(start, Solution):
        hint = "To train a model further, pass it as model." * isinstance(start, nn.Module)
        raise TypeError(
            f"start must be a Solution, as fp.solve and fp.load return, not a "
            f"{type(start).__name__}. {hint}".rstrip()
        )
    theirs = start.problem
    if (theirs.axes, theirs.fields) != (problem.axes, problem.fields):
        raise ValueError(
            f"start must have the problem's axes {problem.axes} and fields {problem.fields}, in "
            f"that order, not {theirs.axes} and {theirs.fields}."
        )
    if not theirs.domain.contains(problem.domain.fixed_points(_POINTS, Stream.PROBE)).any():
        raise ValueError(
            f"start is a solution on {theirs.domain}, so it says nothing of {problem.domain}. "
            "To go on in time from its end, state its last values in fp.Initial."
        )
    if shares_weights(model, start):
        raise ValueError(
            "model shares weights with start.model, which training would change. Leave out "
            "model to go on from a copy, or leave out start to train it in place."
        )


def held_by(start: Solution, problem: Problem, extrapolate: bool = False) -> nn.Module:
    """What a model of this problem would hold for a start's fields, or NaN beyond its domain."""

    def values(points: Tensor) -> Tensor:
        found = start(extrapolate=True, **dict(zip(problem.axes, points.T, strict=True)))
        columns = [held(problem, name, points, each.to(points)) for name, each in found.items()]
        table = torch.stack(columns, dim=1)
        table = table.where(~table.isnan(), problem.scales.offsets)  # beyond a field's own parts
        is_known = start.problem.domain.contains(points, MARGIN) | extrapolate
        return table.where(is_known[:, None], torch.nan)

    return Stated(values)


def model_of(start: Solution, problem: Problem) -> nn.Module:
    """A start's own model, if that holds the fields as one of this problem would."""
    ours, theirs = problem.vocabulary, start.problem.vocabulary
    is_alike = (ours.substituted, ours.logarithmic) == (theirs.substituted, theirs.logarithmic)
    return start.model if is_alike else held_by(start, problem, extrapolate=True)


def guesses_from(start: Solution, problem: Problem) -> dict[str, Any]:
    """A start's unknowns as first guesses for a problem, where names, kinds and bounds allow."""
    stated = problem.unknowns
    return {
        name: found
        for name, found in start.unknowns.items()
        if name in stated and stated[name].admits(found)
    }


def shares_weights(model: object, solution: Solution) -> bool:
    """Whether training this model would change a solution."""
    trained = model.parameters() if isinstance(model, nn.Module) else ()
    return not set(map(id, trained)).isdisjoint(map(id, solution.model.parameters()))
