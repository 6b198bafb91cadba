"""Mistakes that can be found in a problem before any model exists."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.geometry import END, START, TIME, Domain
from flowpinn.problem.constraints import (
    Constraint,
    Continuity,
    Prescribed,
    Summary,
    equation_order,
    equations_in,
    lower_derivatives,
)
from flowpinn.problem.expression import error_context
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.soft import Soft
from flowpinn.problem.spread import Summed
from flowpinn.problem.symbols import State, everywhere
from flowpinn.problem.trial import trial_state

_TRIAL_POINTS, _CLOSER_POINTS = 64, 2**14
_TIME_FACES = frozenset({START, END})


def check_constraints(constraints: Sequence[Constraint], vocabulary: Vocabulary) -> None:
    """Try each constraint on made-up fields, then check that together they state a problem."""
    terms: list[str] = []
    fixed_in_time = 0
    for constraint in constraints:
        state = _watched_state(constraint, vocabulary, _TRIAL_POINTS)
        with torch.enable_grad():
            residuals = constraint.residuals(state)
        _check_pointwise(constraint, state, residuals)
        with error_context(f"Condition {constraint.name!r}"):
            _check_normals(constraint.located)
            _check_values(constraint, state)
        terms += residuals
        if ends := len(_TIME_FACES.intersection(constraint.region)):
            values = len(residuals) - _algebraic_values(constraint, constraints)
            fixed_in_time += values * (1 if isinstance(constraint, Continuity) else ends)
        elif constraint.remotes and not constraint.is_equation and _reaches_in_time(constraint):
            fixed_in_time += len(residuals)
    if repeated := [term for term in terms if terms.count(term) > 1]:
        raise ProblemError(f"Two conditions have a term named {repeated[0]!r}. Rename one of them.")
    _check_fields_used(constraints, vocabulary)
    _check_unknowns_used(constraints, vocabulary)
    if not any(isinstance(constraint, Soft) for constraint in constraints):
        _check_start(constraints, vocabulary, fixed_in_time)


def first_non_finite(values: Tensor, points: Tensor, domain: Domain) -> str | None:
    """Describe the first value that is not finite as "nan at t=0, x=1", if there is one."""
    (bad,) = torch.where(~values.isfinite())
    return f"{values[bad[0]].item()} at {domain.describe(points[bad[0]])}" if len(bad) else None


def _reaches_in_time(constraint: Constraint) -> bool:
    remotes = (each for each in everywhere(constraint.remotes) if isinstance(each, Summed))
    return any(constraint.domain.axes[axis] == TIME for each in remotes for axis in each.moves)


def _watched_state(constraint: Constraint, vocabulary: Vocabulary, count: int) -> State:
    """Asking for a gradient exposes NumPy calls, which would hide a dependence from autograd."""
    with error_context(f"Condition {constraint.name!r}"):
        state = trial_state(constraint, len(vocabulary.fields), count)
    guesses = torch.tensor([*vocabulary.guesses.values()], dtype=torch.float64)
    return replace(
        state,
        sample=replace(state.sample, points=state.sample.points.clone().requires_grad_()),
        stack=state.stack.requires_grad_(),
        unknowns=guesses.requires_grad_(),
    )


def _check_values(constraint: Constraint, state: State) -> None:
    if not isinstance(constraint, Prescribed):
        return
    for label, (_, value) in constraint.targets.items():
        if not value.field_symbols:
            found = first_non_finite(value.column(state), state.sample.points, constraint.domain)
            if found:
                raise ProblemError(f"the value of {label} must be finite, but it is {found}.")


def _check_normals(constraint: Constraint) -> None:
    on_walls = constraint.region and not _TIME_FACES.intersection(constraint.region)
    if constraint.has_normals and (not on_walls or isinstance(constraint, Summary)):
        raise ProblemError(
            "a normal or a normal derivative exists only on a boundary in space. Put the condition "
            "on one, or name the derivative by its axis."
        )


def _check_pointwise(constraint: Constraint, state: State, residuals: dict[str, Tensor]) -> None:
    half = len(state.sample.points) // 2
    if isinstance(constraint, Continuity) or not half:
        return
    for term, alone in constraint.residuals(state.rows(slice(half, None))).items():
        together = residuals[term][half:]
        rounding = 1e-5 * together.nan_to_num(0, 0, 0).abs().max().item()
        if not torch.allclose(alone, together, rtol=0, atol=rounding, equal_nan=True):
            raise ProblemError(
                f"Condition {constraint.name!r}: its value at a point changes with the other "
                "points or from call to call. Remove any mean, sum, indexing or random draw. State "
                "a mean with fp.Integral, and a value at another place with fp.At."
            )


@torch.enable_grad()
def _check_unknowns_used(constraints: Sequence[Constraint], vocabulary: Vocabulary) -> None:
    """The residuals must depend on each, if only in a small place or with no slope at the guess."""
    used = torch.tensor(["[" in name for name in vocabulary.guesses], dtype=torch.bool)
    for count, constraint in product((_TRIAL_POINTS, _CLOSER_POINTS), constraints):
        if constraint.has_unknowns and not used.all():
            state = _watched_state(constraint, vocabulary, count)
            assert state.unknowns is not None
            # NaN passes along every path of the graph that some point takes, and along no other.
            spoilt = torch.nan * torch.cat([*constraint.residuals(state).values()]).sum()
            used |= torch.autograd.grad(spoilt, state.unknowns, materialize_grads=True)[0].isnan()
    if unused := [name for name, u in zip(vocabulary.guesses, used, strict=True) if not u]:
        raise ProblemError(
            f"No condition uses the unknown {unused[0]!r}. Ask for it by name, in torch operations "
            f"that have a slope: torch.sigmoid((t - {unused[0]}) / width), not t > {unused[0]}."
        )


def _check_fields_used(constraints: Sequence[Constraint], vocabulary: Vocabulary) -> None:
    used = {s.field for c in constraints if not isinstance(c, Continuity) for s in c.symbols}
    for at, field in enumerate(vocabulary.fields):
        if at not in used:
            raise ProblemError(
                f"No condition uses the field {field!r}. Give it an equation, or remove it."
            )


def _algebraic_values(constraint: Constraint, constraints: Sequence[Constraint]) -> int:
    """How many values are for fields without a time derivative, and so fix nothing."""
    if not isinstance(constraint, Prescribed):
        return 0
    time = constraint.domain.axes.index(TIME)
    return sum(
        not equation_order(constraints, s.field, time) for s, _ in constraint.targets.values()
    )


def _check_start(constraints: Sequence[Constraint], vocabulary: Vocabulary, given: int) -> None:
    """An equation of order k in time needs k conditions at its ends; a system needs their sum."""
    if TIME not in vocabulary.axes:
        return
    time = vocabulary.axes.index(TIME)
    equations = equations_in(constraints)
    needed = [
        (field, index)
        for field in range(len(vocabulary.fields))
        for index in lower_derivatives(equations, field, time)
    ]
    if given >= len(needed):
        return
    mentioned = {
        (symbol.field, index)
        for constraint in constraints
        if _TIME_FACES.intersection(constraint.region)
        for symbol in constraint.symbols
        for index in symbol.indices
    }
    missing = [
        vocabulary.spell(*key) for key in [k for k in needed if k not in mentioned] or needed
    ]
    raise ProblemError(
        f"Nothing fixes {' and '.join(missing)} at the start: the equations need {len(needed)} "
        f"initial value(s), but have {given}. "
        f"Add fp.Initial({', '.join(f'{name}=…' for name in missing)}), or fp.Periodic({TIME!r})."
    )
