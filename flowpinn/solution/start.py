"""A solution as the start of another solve, whichever solver takes it up."""

from torch import nn

from flowpinn.geometry import Stream
from flowpinn.problem import Problem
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
    trained = model.parameters() if isinstance(model, nn.Module) else ()
    if not set(map(id, trained)).isdisjoint(map(id, start.model.parameters())):
        raise ValueError(
            "model shares weights with start.model, which training would change. Leave out "
            "model to go on from a copy, or leave out start to train it in place."
        )


def with_guesses_of(start: Solution, problem: Problem) -> Problem:
    """The problem with a start's unknowns as first guesses, where names and bounds allow."""
    found = start.unknowns
    guesses = {
        name: found[name]
        for name, unknown in problem.unknowns.items()
        if name in found and unknown.limits[0] < found[name] < unknown.limits[1]
    }
    return problem.with_guesses(guesses)
