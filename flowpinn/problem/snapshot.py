"""A few numbers that change if a condition's function does, even in a very small place.

A function may read variables that change later, and a file holds no code. So a problem is known
again by what its conditions return on made-up fields.
"""

import inspect
import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from flowpinn.errors import FunctionError
from flowpinn.problem.constraints import Constraint, Continuity
from flowpinn.problem.symbols import State
from flowpinn.problem.trial import trial_state

# More points than a verdict takes, within a bounded stack.
_INTERIOR_POINTS, _LINE_POINTS, _BOUNDARY_POINTS, _PAIRS = 2**16, 2**14, 2**13, 2**8
_MOST_ENTRIES, _FEWEST_POINTS = 2**19, 2**8
# The fields have one of these sizes on each part of the points, since a term such as exp(-5000/T)
# shows only at some. Faint fields leave the forcing to show, however large their own terms are.
_SIZES = (1, 1, 1, 1, 1e-3, 1e-9, 1e-9, 1e-9, 10, 1e2, 1e3, 1e3, 1e4, 1e6, -10, 1e-30)
# Two spellings of one formula round differently. So a forcing is compared no more closely than this
# share of the terms at size 1, and a mean no more closely than rounding.
_FINEST, _ROUNDING = 1e-4, 1e-10
_SINGLE_ROUNDING = 1e-6  # a function's constants follow torch's default precision, which may change


@dataclass(frozen=True)
class Snapshot:
    """What a condition's functions return, in few enough numbers to store and to compare.

    Attributes:
        inputs: weighted means of the points. Another version of a sampler may draw others, and
            then two snapshots cannot be compared.
        outputs: the size and a weighted mean of each residual, on each part of the points.
        forcing: the logarithm of each residual with next to no field. It may be mere rounding, so
            it serves only to compare a problem with itself.
    """

    inputs: list[float]
    outputs: list[float]
    forcing: list[float]

    def is_comparable(self, other: "Snapshot") -> bool:
        return _agree(self.inputs, other.inputs, _ROUNDING)

    def matches(self, other: "Snapshot") -> bool:
        """Whether two comparable ones are of the same condition, however it is spelt."""
        return _agree(self.outputs, other.outputs, _ROUNDING)

    def repeats(self, earlier: "Snapshot") -> bool:
        """Whether the very same functions still return what they did."""
        ours, theirs = ([*s.inputs, *s.outputs, *s.forcing] for s in (self, earlier))
        return _agree(ours, theirs, _SINGLE_ROUNDING)


@torch.no_grad()
def take_snapshot(constraint: Constraint, fields: int, unknowns: Tensor) -> Snapshot:
    """The snapshot of a constraint as its functions are now, at these values of the unknowns."""
    domain = constraint.domain
    state = replace(trial_state(constraint, fields, _count(constraint, fields)), unknowns=unknowns)
    places = (state.sample.points - domain.centre) / domain.half_widths
    length = len(places) // len(_SIZES)
    is_cut = length >= len(_SIZES) and not isinstance(constraint, Continuity)
    outputs, forcing, floors = [], list[float](), dict[str, float]()
    for at, size in enumerate(_SIZES):
        part = state.rows(slice(at * length, (at + 1) * length)) if is_cut else state
        # The made-up values serve as weights, so that no symmetry can hide a change.
        weights, residuals = part.stack[0, :, 0], _residuals(constraint, part, size)
        for term, residual in residuals.items():
            # Under asinh in units of the median, a singular point cannot drown the others.
            usual = (residual.abs().median() + 1e-6 * residual.abs().mean()).item() + 1e-300
            unit = usual + floors.setdefault(term, _FINEST * usual)
            mean = ((residual / unit).asinh() * weights[: len(residual)]).mean().item()
            outputs += [math.log(unit), mean]
            forcing += [math.log(usual)] * (size == _SIZES[-1])
    located = (state.stack[0, :, 0] @ places / len(places)).tolist()
    return Snapshot([len(places), *located], outputs, forcing)


def captured(function: Callable[..., Any]) -> dict[str, Any]:
    """What a plain function reads from around it, by name. Nothing while a name is unassigned."""
    try:
        reached = inspect.getclosurevars(function)
    except ValueError:  # an empty cell
        return {}
    return {**reached.globals, **reached.nonlocals}


def captured_numbers(function: object) -> dict[str, str]:
    """The plain numbers among those, as text."""
    found = captured(function) if inspect.isfunction(function) else {}
    return {name: repr(float(value)) for name, value in found.items() if isinstance(value, Real)}


def _count(constraint: Constraint, fields: int) -> int:
    if isinstance(constraint, Continuity):
        return _PAIRS
    inside = _INTERIOR_POINTS if len(constraint.domain.axes) > 1 else _LINE_POINTS
    affordable = _MOST_ENTRIES // (len(constraint.derivative_set) * fields)
    return max(
        min(inside if constraint.is_equation else _BOUNDARY_POINTS, affordable), _FEWEST_POINTS
    )


def _residuals(constraint: Constraint, state: State, size: float) -> dict[str, Tensor]:
    """On fields of about that size, which are spread over a decade. What is not finite is zero.

    A function need not be defined at any size but 1, and gives nothing where it raises.
    """
    stack = state.stack if size == 1 else size * 10 ** (2 * state.stack - 1.5)
    excused = suppress(*[FunctionError] * (size != 1))
    with excused, warnings.catch_warnings(action="ignore"):
        residuals = constraint.residuals(replace(state, stack=stack))
        return {term: r.nan_to_num(0, 0, 0).clamp(-1e150, 1e150) for term, r in residuals.items()}
    return {}


def _agree(first: list[float], second: list[float], tolerance: float) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(abs(a - b) <= tolerance for a, b in pairs)
