"""Whether a periodic condition makes the solution smooth across its seam."""

from collections.abc import Sequence
from dataclasses import replace

from flowpinn.geometry import Sample, with_coordinate
from flowpinn.problem.constraints import Constraint, PeriodicConstraint, equation_order
from flowpinn.problem.trial import trial_state

_POINTS = 32


def wraps_smoothly(constraints: Sequence[Constraint], fields: int, axis: str) -> bool:
    """Every field is periodic, a derivative smooths the seam, and no equation jumps across it."""
    seams = [c for c in constraints if isinstance(c, PeriodicConstraint) and c.axis == axis]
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
