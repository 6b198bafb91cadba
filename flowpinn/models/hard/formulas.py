"""A user's own ψ and φ."""

from collections.abc import Mapping
from typing import TypeAlias

from torch import Tensor

from flowpinn.arguments import one_of
from flowpinn.errors import ProblemError
from flowpinn.models.hard.faces import roughness
from flowpinn.problem import Expression, Problem
from flowpinn.problem.expression import Value, error_context

Formula: TypeAlias = Value | Mapping[str, Value]


def own_formulas(
    problem: Problem, psi: Formula | None, phi: Formula | None, probe: Tensor
) -> dict[int, tuple[Expression, Expression]]:
    """(ψ, φ) for each field that has them."""
    psis, phis = _by_field(problem, "psi", psi, probe), _by_field(problem, "phi", phi, probe)
    if psis.keys() != phis.keys():
        raise ProblemError("psi and phi come together: give both, for the same fields.")
    return {field: (psis[field], phis[field]) for field in psis}


def _by_field(
    problem: Problem, name: str, formula: Formula | None, probe: Tensor
) -> dict[int, Expression]:
    if formula is None:
        return {}
    if not isinstance(formula, Mapping) and len(problem.fields) > 1:
        raise ProblemError(f"For a system, {name} must be a dict by field.")
    expressions = {}
    for key, value in (
        formula if isinstance(formula, Mapping) else {problem.fields[0]: formula}
    ).items():
        field = problem.fields.index(one_of(f"A key of {name}", key, problem.fields))
        with error_context(name):
            expression = expressions[field] = Expression(value, problem.vocabulary)
            if not expression.is_fixed:
                raise ProblemError(f"it may depend only on {', '.join(problem.axes)}.")
            if where := roughness(problem, field, expression.at, probe):
                raise ProblemError(f"it must be smooth, but {where}.")
    return expressions
