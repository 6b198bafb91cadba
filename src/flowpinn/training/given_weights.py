"""Term weights that a user states, in place of the balanced ones."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

from torch import Tensor

from flowpinn.arguments import one_of, positive_number
from flowpinn.errors import ProblemError
from flowpinn.objective import Objective, with_stated_weights
from flowpinn.problem import Constraint, Problem, first_non_finite
from flowpinn.problem.checks import trial_state
from flowpinn.problem.expression import Expression, blame

Weights: TypeAlias = Mapping[str, float | Callable[..., Tensor]]

_TRIAL_POINTS, _PROFILE_POINTS = 8, 256


class GivenWeights:
    """λ_i for each term that is named, by itself or by its condition.

    `record` is plain data by which a checkpoint knows them again.
    """

    def __init__(self, problem: Problem, given: Weights) -> None:
        if not isinstance(given, Mapping):
            raise TypeError(
                f"weights must be a dict such as {{'start': 100}}, or {{}} for all 1, "
                f"not {given!r}."
            )
        terms = {
            c: list(c.residuals(trial_state(c, len(problem.fields), _TRIAL_POINTS)))
            for c in problem.constraints
        }
        names = dict.fromkeys(name for c, own in terms.items() for name in (c.name, *own))
        self._numbers: dict[str, float] = {}
        self._profiles: dict[str, Callable[[Tensor], Tensor]] = {}
        self.record: dict[str, float | str] = {}
        for name, weight in given.items():
            one_of("A name in weights", name, names)
            constraint = next(c for c, own in terms.items() if name in (c.name, *own))
            own = terms[constraint]
            chosen = [name] if name in own else [term for term in own if term not in given]
            if callable(weight):
                with blame(f"weights[{name!r}]"):
                    profile = Expression(weight, problem.vocabulary)
                    # Partial sums, since a mirror image has the same plain sum.
                    mark = _trial_values(profile, constraint, problem).cumsum(0).square().mean()
                self._profiles |= dict.fromkeys(chosen, profile.at)
                self.record |= dict.fromkeys(chosen, f"function {mark:.8g}")
            else:
                numbers = dict.fromkeys(chosen, positive_number(f"weights[{name!r}]", weight))
                self._numbers |= numbers
                self.record |= numbers

    def applied(self, objective: Objective) -> Objective:
        return replace(with_stated_weights(objective, self._numbers), profiles=self._profiles)


def _trial_values(profile: Expression, constraint: Constraint, problem: Problem) -> Tensor:
    if not profile.is_fixed:
        raise ProblemError(
            f"a weight may depend only on {', '.join(problem.axes)}. For weights that follow the "
            "solution, give a stage a weighting rule."
        )
    points = trial_state(constraint, len(problem.fields), _PROFILE_POINTS).sample.points
    values = profile.at(points)
    if found := first_non_finite(values.sqrt(), points, problem.domain):
        raise ProblemError(f"a weight must be finite and not negative, but its root is {found}.")
    if not values.any():
        raise ProblemError("the weight is zero everywhere. To drop a condition, leave it out.")
    return values
