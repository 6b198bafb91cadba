"""A problem with one of its coefficients a little lower, and a little higher."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.arguments import as_listed
from flowpinn.errors import ProblemError
from flowpinn.geometry import Stream
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.problem import Problem
from flowpinn.problem.seams import obstacle_to_seams

# By the model's precision, the share of a coefficient at which a central difference is most exact.
_STEPS = {torch.float64: 1e-6, torch.float32: 3e-3}
_POINTS = 64


class Neighbours(NamedTuple):
    """The two problems, for a coefficient of this `size`, a `step` to either side."""

    lower: Problem
    upper: Problem
    size: float
    step: float

    @staticmethod
    def of(problem: Problem, name: str, dtype: torch.dtype) -> "Neighbours":
        numbers = coefficients_of(problem)
        if (name := as_listed(name, numbers)) not in numbers:
            raise ProblemError(
                f"{name!r} is not a number among the derived quantities. State a coefficient as in "
                f"fp.Problem(…, derived={{{name!r}: 0.1}}), and let the functions ask for it."
            )
        if not (size := abs(numbers[name])):
            raise ProblemError(
                f"{name!r} is 0, so the solution shows nothing of what it does, and has no "
                "gradient by it. Give it a small value, such as a thousandth of a typical one."
            )
        step = _STEPS[dtype] * size
        lower, upper = (
            replace(problem, derived={**problem.derived, name: numbers[name] + change})
            for change in (-step, step)
        )
        if _surfaces(lower) != _surfaces(upper):
            raise ProblemError(
                f"{name!r} moves a jump, an interface or a source, and no slope of the conditions "
                "shows that. Take the difference of two solves, the second with start=."
            )
        return Neighbours(lower, upper, size, step)

    def slope(self, function: Callable[[Problem], Tensor]) -> Tensor:
        """The derivative by that coefficient of a function of the problem."""
        return (function(self.upper) - function(self.lower)) / (2 * self.step)


def coefficients_of(problem: Problem) -> dict[str, float]:
    """The derived quantities that are plain numbers."""
    stated: Mapping[str, object] = problem.derived
    return {name: float(each) for name, each in stated.items() if isinstance(each, Real)}


def counterpart(constraint: Constraint, other: Problem) -> Constraint:
    """The same constraint in a neighbour. One that a model adds has no coefficients."""
    same = (c for c in other.constraints if c.name == constraint.name)
    return next((c for c in same if type(c) is type(constraint)), constraint)


@torch.no_grad()
def _surfaces(problem: Problem) -> list[object]:
    levels: list[Callable[[Tensor], Tensor]] = [
        each.level.at for each in problem.interfaces if each.level.is_fixed
    ]
    planes: list[object] = [*problem.breaks]
    if not obstacle_to_seams(problem.located, problem.switches):
        levels += [level.function for level in problem.seams.levels]
        planes += [(flat.axis, flat.position) for flat in problem.seams.flats]
    points = problem.domain.fixed_points(_POINTS, Stream.PROBE)
    return [*planes, *(level(points).tolist() for level in levels)]
