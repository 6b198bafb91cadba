"""Term weights that a user states, in place of the balanced ones."""

from collections.abc import Mapping

from flowpinn.arguments import one_of, positive_number
from flowpinn.problem import Problem
from flowpinn.problem.checks import trial_state

_TRIAL_POINTS = 8


def weights_by_term(problem: Problem, given: Mapping[str, float]) -> dict[str, float]:
    """λ_i for each term that is named, by itself or by its condition."""
    if not isinstance(given, Mapping):
        raise TypeError(
            f"weights must be a dict such as {{'start': 100}}, or {{}} for all 1, not {given!r}."
        )
    terms = {
        c.name: list(c.residuals(trial_state(c, len(problem.fields), _TRIAL_POINTS)))
        for c in problem.constraints
    }
    names = dict.fromkeys(name for condition, own in terms.items() for name in (condition, *own))
    checked = {
        one_of("A name in weights", name, names): positive_number(f"weights[{name!r}]", weight)
        for name, weight in given.items()
    }
    return {
        term: checked[term if term in checked else condition]
        for condition, own in terms.items()
        for term in own
        if term in checked or condition in checked
    }
