"""Term weights that a user states, in place of the balanced ones."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

from torch import Tensor

from flowpinn.arguments import one_of, positive_number
from flowpinn.errors import ProblemError
from flowpinn.geometry import START
from flowpinn.objective import Objective, with_stated_weights
from flowpinn.problem import Constraint, Problem, first_non_finite
from flowpinn.problem.constraints import Prescribed
from flowpinn.problem.expression import Expression, error_context
from flowpinn.problem.trial import trial_state

Weights: TypeAlias = Mapping[str, float | Callable[..., Tensor]]

_TRIAL_POINTS, _PROFILE_POINTS = 8, 256
_ROUNDING = 1e-9  # of a function's largest value


class GivenWeights:
    """The term weights that a user states, checked and ready to replace the balanced ones.

    λ_i for each term that is named, by itself or by its condition.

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
        self._starts = _initial_terms(problem)
        self._weights: dict[str, float | Expression] = {}
        self.record: dict[str, float | str] = {}
        given = {one_of("A name in weights", name, names): each for name, each in given.items()}
        for name, weight in given.items():
            constraint = next(c for c, own in terms.items() if name in (c.name, *own))
            own = terms[constraint]
            chosen = [name] if name in own else [term for term in own if term not in given]
            if callable(weight):
                with error_context(f"weights[{name!r}]"):
                    profile = Expression(weight, problem.vocabulary)
                    # Partial sums, since a mirror image has the same plain sum.
                    mark = _trial_values(profile, constraint, problem).cumsum(0).square().mean()
                self._weights |= dict.fromkeys(chosen, profile)
                self.record |= dict.fromkeys(chosen, f"function {mark:.8g}")
            else:
                numbers = dict.fromkeys(chosen, positive_number(f"weights[{name!r}]", weight))
                self._weights |= numbers
                self.record |= numbers

    def applied(self, objective: Objective) -> Objective:
        """A later window takes all its initial values in one condition, under other names."""
        weights = self._weights | {
            term: self._weights.get(self._starts[value], 1.0)
            for value, term in _initial_terms(objective.problem).items()
            if value in self._starts
        }
        numbers = {term: w for term, w in weights.items() if not isinstance(w, Expression)}
        profiles = {term: w.at for term, w in weights.items() if isinstance(w, Expression)}
        return replace(with_stated_weights(objective, numbers), profiles=profiles)


def _initial_terms(problem: Problem) -> dict[str, str]:
    """The term that gives each initial value, such as "u_t"."""
    starts = (c for c in problem.constraints if isinstance(c, Prescribed) and c.region == (START,))
    return {v: term for c in starts for term, v in c.by_term({v: v for v in c.targets}).items()}


def _trial_values(profile: Expression, constraint: Constraint, problem: Problem) -> Tensor:
    if not profile.is_fixed:
        raise ProblemError(
            f"a weight may depend only on {', '.join(problem.axes)}. For weights that follow the "
            "solution, give a stage a weighting rule."
        )
    sample = trial_state(constraint, len(problem.fields), _PROFILE_POINTS).sample
    points = sample.points[: constraint.rows(sample)]  # a pair has the weight of its first point
    values = profile.at(points)
    if found := first_non_finite(values, points, problem.domain):
        raise ProblemError(f"a weight must be finite, but it is {found}.")
    if values.min() < -_ROUNDING * values.max():
        raise ProblemError(f"a weight must not be negative, but it falls to {values.min():.3g}.")
    if not values.any():
        raise ProblemError("the weight is zero everywhere. To drop a condition, leave it out.")
    return values
