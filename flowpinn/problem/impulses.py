"""Point sources and loads, which are taken out of a field exactly.

Near a source, a field is its strength times the fundamental solution of the equation's highest
derivatives. A model holds only the rest, which is smooth enough to fit, and the source drops out.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.context import Context
from flowpinn.problem.expression import Expression, Value
from flowpinn.problem.fundamental import SingularPart, at_source
from flowpinn.problem.integrals import IMPULSE, Quantity
from flowpinn.problem.interfaces import InterfaceConstraint, JointConstraint
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.remote import Surfaces
from flowpinn.problem.symbols import Coefficient, Coordinate
from flowpinn.problem.trial import trial_state

_POINTS = 8
_BESIDE = 1e-7  # of a half width, which is well past what a shape takes for its surface
_ON_A_SURFACE = (
    "Move it off, or state a source along a surface as a jump there, as in "
    "fp.Interface(…, u_n=fp.Jump(…))."
)


class Delta(Quantity):
    """Dirac's delta, for a point source or load: `derived={"tip": Delta(x=0.3, y=0.5)}`.

    An equation multiplies it by the source's strength. The singular part that it causes in a field
    is taken out exactly, so that a model holds only the rest.

    Args:
        **place: for some axes, its position: a number, the name of an unknown, or a function of
            unknowns and other coordinates. It extends along any axis that is left out, as a line
            source does.
    """

    def __init__(self, **place: str | Value) -> None:
        self.place = place

    def define(self, name: str, context: Context, surfaces: Surfaces) -> Expression:
        along = Coordinate(min(self.positions(context)))
        return Expression.of_symbols({IMPULSE: along}, lambda **_: 0.0)

    def positions(self, context: Context) -> dict[int, Expression]:
        """Its position along each of its axes, by the index of that axis."""
        domain, found = context.domain, {}
        for axis, position in self.place.items():
            at = domain.axis_index(axis)
            found[at] = Expression.of(position, context.vocabulary)
        allowed = [Coordinate(axis) for axis in range(len(domain.axes)) if axis not in found]
        symbols = [symbol for each in found.values() for symbol in each.symbols.values()]
        if not found or not all(isinstance(s, Coefficient) or s in allowed for s in symbols):
            raise ProblemError(
                "fp.Delta needs a position along some axes, as a number, the name of an unknown, "
                f"or a function of unknowns and other coordinates: fp.Delta({domain.axes[-1]}=0.3)."
            )
        return dict(sorted(found.items()))


class Source(NamedTuple):
    """The `part` of a field that a delta causes, and the `planes` (axis, position) through it.

    `beside` `(sides, N, axes)` are points just off it, on each side along each of its axes.
    """

    field: str
    part: Expression
    planes: Sequence[tuple[int, float]]
    beside: Tensor


def find_sources(delta: Delta, column: int, context: Context) -> list[Source]:
    """One for each term that reads a delta, which the context has as the field `column`."""
    place, found = delta.positions(context), []
    planes = _planes(place, context)
    for constraint in context.equations:
        if all(symbol.field != column for symbol in constraint.symbols):
            continue
        if not constraint.is_equation or constraint.remotes:
            raise ProblemError(
                f"{constraint.name!r} reads it, but only an equation in the interior can, with no "
                "integral in it. State a load on a boundary as a condition there."
            )
        beside = _beside(constraint, place, context.vocabulary)
        if context.partition and _straddles(map(context.partition.labels, beside)):
            raise ProblemError(f"it lies between two parts. {_ON_A_SURFACE}")
        if constraint.parts:
            if not all(position.is_fixed for position in place.values()):
                raise ProblemError(
                    "an unknown position could leave the part in which its equation holds. State "
                    "one fp.Conservation for the whole domain, with torch.where in its flux."
                )
            if not (is_inside := constraint.parts.holds(beside[0])).any():
                continue
            if not is_inside.all():
                raise ProblemError(f"it reaches out of {constraint.parts}. {_ON_A_SURFACE}")
        for term in _terms_with(column, constraint, context.vocabulary):
            singular = SingularPart(constraint, term, column, place, context.vocabulary)
            field = context.vocabulary.fields[singular.field]
            part = Expression.of_symbols(singular.symbols, singular)
            found.append(Source(field, part, planes, beside))
    return found


@torch.no_grad()
def check_clear(sources: Sequence[Source], interfaces: Sequence[InterfaceConstraint]) -> None:
    """An interface through a source would undo it, or leave in doubt which coefficient holds."""
    for source, interface in product(sources, interfaces):
        signs = (interface.level.at(side).sign() for side in source.beside)
        if not isinstance(interface, JointConstraint) and _straddles(signs):
            raise ProblemError(
                f"A source of {source.field} lies on {interface.name!r}. {_ON_A_SURFACE}"
            )


def _straddles(kinds: Iterable[ArrayLike]) -> bool:
    """Whether at every point of a source, its sides are not all of one kind."""
    return bool(np.ptp([np.asarray(each) for each in kinds], axis=0).all())


def _beside(
    equation: Constraint, place: Mapping[int, Expression], vocabulary: Vocabulary
) -> Tensor:
    steps = (_BESIDE * equation.domain.half_widths).diag()[[*place], None]
    return at_source(equation, place, vocabulary).sample.points + torch.cat([steps, -steps])


def _planes(place: Mapping[int, Expression], context: Context) -> list[tuple[int, float]]:
    """Those of its positions that are numbers, once they are known to lie inside."""
    domain = context.domain
    known = {a: at.at(domain.centre[None]).item() for a, at in place.items() if not at.symbols}
    for axis, position in known.items():
        low, high = domain.bounds[domain.axes[axis]]
        if not low < position < high:
            raise ProblemError(
                f"{domain.axes[axis]}={position:g} is not strictly inside the domain. State what "
                "acts on a boundary, or at the start, as a condition there."
            )
    if len(known) == len(domain.axes):
        point = torch.tensor([[*known.values()]], dtype=torch.float64)
        if not domain.contains(point).all() or domain.normals(point).any():
            raise ProblemError(f"{domain.describe(point[0])} is not strictly inside {domain}.")
    return [*known.items()]


def _terms_with(column: int, equation: Constraint, vocabulary: Vocabulary) -> list[str]:
    trial = trial_state(equation, len(vocabulary.fields), _POINTS)
    # NaN reaches every term that reads it, even under a strength whose first guess is zero.
    trial.stack[0, :, column] = torch.nan
    if any(any(i) for s in equation.symbols if s.field == column for i in s.indices):
        raise ProblemError("it cannot be differentiated, nor be part of a flux. Make it a source.")
    return [term for term, residual in equation.residuals(trial).items() if residual.isnan().all()]
