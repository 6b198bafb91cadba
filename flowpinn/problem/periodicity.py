"""Whether a periodic condition makes the solution smooth across its seam, or only its flux."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from flowpinn.geometry import Sample, with_coordinate
from flowpinn.geometry.solids.solid import resolution
from flowpinn.problem.balance import Balance, balances_in
from flowpinn.problem.constraints import Constraint, PeriodicConstraint, equation_order
from flowpinn.problem.expression import Expression
from flowpinn.problem.symbols import Coordinate
from flowpinn.problem.trial import trial_state

_POINTS = 32


def wraps_smoothly(constraints: Sequence[Constraint], fields: int, axis: str) -> bool:
    """Every field is periodic, a derivative smooths the seam, and no equation jumps across it."""
    seams = [c for c in constraints if isinstance(c, PeriodicConstraint) and c.axis == axis]
    if any(seam.matched.keys() & {c.name for c in balances_in(constraints)} for seam in seams):
        return False
    if {symbol.field for seam in seams for symbol in seam.symbols} != set(range(fields)):
        return False
    at = seams[0].domain.axes.index(axis)
    return any(equation_order(constraints, field, at) for field in range(fields)) and not any(
        _jumps(equation, fields, at) for equation in constraints if equation.is_equation
    )


def _jumps(equation: Constraint, fields: int, axis: int) -> bool:
    """Whether equal fields give other residuals at the two ends, as under a forcing f = x."""
    state = trial_state(equation, fields, _POINTS)
    ends = []
    for position in equation.domain.bounds[equation.domain.axes[axis]]:
        points = with_coordinate(state.sample.points, axis, position)
        ends.append(equation.residuals(replace(state, sample=Sample.inside(points))))
    return any(
        ((ends[0][term] - ends[1][term]).abs() > 1e-6 * (ends[0][term] - inside).abs().max()).any()
        for term, inside in equation.residuals(state).items()
    )


@torch.no_grad()
def seam_flux(balance: Balance, axis: int, fields: int) -> Expression | None:
    """The flux just inside the two ends of an axis, if equal fields give it two values there."""
    flux, name = balance.fluxes.get(axis), balance.domain.axes[axis]
    if flux is None or Coordinate(axis) not in flux.symbols.values():
        return None
    (low, high), gap = balance.domain.bounds[name], resolution(balance.domain.bounds)[name]
    own = next(key for key, symbol in flux.symbols.items() if symbol == Coordinate(axis))

    def within(**arguments: Tensor) -> Any:  # at the very end, x % 1 has already wrapped around
        return flux.on(arguments | {own: arguments[own].clamp(low + gap, high - gap)})

    inner, state = (
        Expression.of_symbols(flux.symbols, within),
        trial_state(balance, fields, _POINTS),
    )
    ends = (Sample.inside(with_coordinate(state.sample.points, axis, at)) for at in (low, high))
    first, last = (torch.stack([*inner.columns(replace(state, sample=e)).values()]) for e in ends)
    return None if torch.allclose(first, last, rtol=1e-6, atol=0) else inner
