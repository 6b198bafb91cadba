"""Point sources and loads, which are taken out of a field exactly.

Near a source, a field is its strength times the fundamental solution of the equation's highest
derivatives. A model holds only the rest, which is smooth enough to fit, and the source drops out.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from flowpinn.arguments import as_listed
from flowpinn.derivatives import MultiIndex
from flowpinn.errors import ProblemError
from flowpinn.geometry import Sample
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.context import Context
from flowpinn.problem.expression import Expression, Value
from flowpinn.problem.integrals import IMPULSE, Quantity
from flowpinn.problem.interfaces import InterfaceConstraint, JointConstraint
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.remote import Surfaces
from flowpinn.problem.symbols import Coefficient, Coordinate, State, Symbol
from flowpinn.problem.trial import trial_state

_POINTS = 8
_BESIDE = 1e-7  # of a half width, which is well past what a shape takes for its surface
_ON_A_SURFACE = (
    "Move it off, or state a source along a surface as a jump there, as in "
    "fp.Interface(…, u_n=fp.Jump(…))."
)
_UNIT = 2.0**60  # a step so long that no other part of a term leaves any rounding in its slope
_SUPPORTED = (
    "A source can be taken out along one axis at any order, where one field's equation is "
    "elliptic of second order in two or three, and for a plate. Otherwise spread it over a "
    "narrow bell."
)


class Delta(Quantity):
    """Dirac's delta, for a point source or load: `derived={"tip": Delta(x=0.3, y=0.5)}`.

    An equation multiplies it by the strength. Each position is a number, the name of an unknown,
    or a function of unknowns and other coordinates. Along any axis that is left out, it is a line.
    """

    def __init__(self, **place: str | Value) -> None:
        self.place = place

    def define(self, name: str, context: Context, surfaces: Surfaces) -> Expression:
        along = Coordinate(min(self.positions(context)))
        return Expression.of_symbols({IMPULSE: along}, lambda **_: 0.0)

    def positions(self, context: Context) -> dict[int, Expression]:
        domain, found = context.domain, {}
        for axis, position in self.place.items():
            domain.check_axes([axis := as_listed(axis, domain.axes)])
            found[domain.axes.index(axis)] = Expression.of(position, context.vocabulary)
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
            if not (is_inside := constraint.parts.holds(beside[0])).any():
                continue
            if not is_inside.all():
                raise ProblemError(f"it reaches out of {constraint.parts}. {_ON_A_SURFACE}")
        for term in _terms_with(column, constraint, context.vocabulary):
            singular = _Singular(constraint, term, column, place, context.vocabulary)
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


def _at_source(
    equation: Constraint, place: Mapping[int, Expression], vocabulary: Vocabulary
) -> State:
    """Made-up fields at some points of the source."""
    trial = trial_state(equation, len(vocabulary.fields), _POINTS)
    points = trial.sample.points.clone()
    for axis, position in place.items():
        points[:, axis] = position.column(trial)
    return State(Sample.inside(points), trial.derivative_set, trial.stack)


def _beside(
    equation: Constraint, place: Mapping[int, Expression], vocabulary: Vocabulary
) -> Tensor:
    steps = (_BESIDE * equation.domain.half_widths).diag()[[*place], None]
    return _at_source(equation, place, vocabulary).sample.points + torch.cat([steps, -steps])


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


def _partials(
    equation: Constraint, place: Mapping[int, Expression], vocabulary: Vocabulary, factor: float = 1
) -> dict[str, Tensor]:
    """By term, those at the source for made-up fields of about that size."""
    state = _at_source(equation, place, vocabulary)
    state = replace(state, stack=factor * state.stack)
    return {term: partials for term, (_, partials) in equation.linearise(state).items()}


def _terms_with(column: int, equation: Constraint, vocabulary: Vocabulary) -> list[str]:
    trial = trial_state(equation, len(vocabulary.fields), _POINTS)
    # NaN reaches every term that reads it, even under a strength whose first guess is zero.
    trial.stack[0, :, column] = torch.nan
    if any(any(i) for s in equation.symbols if s.field == column for i in s.indices):
        raise ProblemError("it cannot be differentiated, nor be part of a flux. Make it a source.")
    return [term for term, residual in equation.residuals(trial).items() if residual.isnan().all()]


def _plain(values: Tensor) -> Tensor:
    """Only an unknown is converted, since a recorder of switches loses track of what is."""
    return values if type(values) is Tensor else values.as_subclass(Tensor)


class _Singular:
    """The strength of a source in one term, times the fundamental solution there."""

    def __init__(
        self,
        equation: Constraint,
        term: str,
        column: int,
        place: Mapping[int, Expression],
        vocabulary: Vocabulary,
    ) -> None:
        self._equation, self._term, self._column, self._place = equation, term, column, place
        self._vocabulary, indices = vocabulary, equation.derivative_set.indices
        partials, others = (_partials(equation, place, vocabulary, factor) for factor in (1, 2))
        moved = {
            s for at in place.values() for s in at.symbols.values() if isinstance(s, Coordinate)
        }
        across = [axis for axis in range(len(vocabulary.axes)) if Coordinate(axis) in moved]
        own, orders = partials[term], [sum(index[axis] for axis in place) for index in indices]
        used = own.any(dim=1).nonzero().tolist()
        self._order = max(orders[stream] for stream, _ in used)
        for index in (indices[stream] for stream, _ in used):
            if (more := sum(index[axis] for axis in across)) and (
                more + sum(index[axis] for axis in place) >= self._order
            ):
                raise ProblemError(
                    f"its position depends on a coordinate by which {term!r} has one of its "
                    "highest derivatives. State a source along that surface as a jump there, as "
                    "in fp.Interface(level, u_n=fp.Jump(…))."
                )
        highest = [(stream, field) for stream, field in used if orders[stream] == self._order]
        self._streams, self.field = [stream for stream, _ in highest], highest[0][1]
        is_alone = all(f == self.field and sum(indices[s]) == self._order for s, f in highest)
        is_high = torch.tensor(orders) >= self._order
        is_alone &= not any(
            p[is_high, :, self.field].any() for t, p in partials.items() if t != term
        )
        picks = [0, *self._streams], slice(None), [column, *[self.field] * len(highest)]
        if not (
            self._order and is_alone and torch.allclose(own[picks], others[term][picks], atol=0)
        ):
            raise ProblemError(
                f"in {term!r}, its strength and the coefficients of the highest derivatives must "
                f"be free of fields, and those derivatives must be of one field alone. {_SUPPORTED}"
            )
        self._indices: list[MultiIndex] = [indices[stream] for stream in self._streams]
        self._length = equation.domain.half_widths[[*place]].max().item()
        self._kernel = self._chosen(own[self._streams, :, self.field])
        stated = (*equation.functions, *place.values())
        read = {symbol for each in stated for symbol in each.symbols.values()}
        read |= set(map(Coordinate, place))
        self._axes = [a for a in range(len(vocabulary.axes)) if Coordinate(a) in read]
        self.symbols: dict[str, Symbol] = {vocabulary.axes[a]: Coordinate(a) for a in self._axes}
        for at, (name, guess) in enumerate(vocabulary.guesses.items()):
            if Coefficient(at, guess) in read:
                self.symbols[name] = Coefficient(at, guess)

    def _chosen(self, coefficients: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        if len(self._place) == 1:
            return self._along_a_line
        if self._order == 2 and len(self._place) <= 3:
            roots = torch.linalg.eigvalsh(self._matrix(coefficients))
            if (roots[:, 0] * roots[:, -1] > 0).all():
                return self._elliptic
        if self._order == 4 and len(self._place) == 2:
            shares = dict(zip(self._indices, coefficients / coefficients[0], strict=True))
            wanted = [2.0 if max(index) == 2 else 1.0 for index in shares]
            is_plate = len(shares) == 3 and all(max(index) != 3 for index in shares)
            if is_plate and torch.allclose(
                torch.stack([*shares.values()]).T, torch.tensor(wanted).double()
            ):
                return self._plate
        raise ProblemError(f"{self._term!r} has no fundamental solution here. {_SUPPORTED}")

    def __call__(self, **arguments: Tensor) -> Tensor:
        names, place = self._vocabulary.axes, self._place
        like = arguments[names[next(iter(place))]]
        positions = {axis: _plain(at.value_on(arguments)) for axis, at in place.items()}
        offsets = torch.stack([arguments[names[a]] - at for a, at in positions.items()], dim=1)
        columns = {a: arguments[names[a]] for a in self._axes} | positions
        centre = enumerate(self._equation.domain.centre.tolist())
        point = [columns[a] if a in columns else like.new_tensor(middle) for a, middle in centre]
        points = torch.stack(torch.broadcast_tensors(*map(torch.atleast_1d, point)), dim=1)
        strength, coefficients = self._read(points, arguments)
        return -strength * self._kernel(offsets, coefficients)

    def _read(self, points: Tensor, arguments: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The term's slopes by the delta and by the highest derivatives, in which it is linear."""
        streams, count = self._equation.derivative_set, 2 + len(self._streams)
        stack = points.new_zeros(len(streams), count, len(points), len(self._vocabulary.fields))
        stack[0, :, :, : self._column] = 1  # since a function may divide by a field
        stack[0, 0, :, self._column] = _UNIT
        for at, stream in enumerate(self._streams, start=1):
            stack[stream, at, :, self.field] = _UNIT
        guesses = self._vocabulary.guesses.items()
        values = [
            _plain(arguments[n]) if n in arguments else points.new_tensor(g) for n, g in guesses
        ]
        unknowns = torch.stack(values) if values else None
        state = State(
            Sample.inside(points.repeat(count, 1)), streams, stack.flatten(1, 2), unknowns
        )
        residuals = self._equation.residuals(state)[self._term].view(count, -1)
        slopes = (residuals[:-1] - residuals[-1]) / _UNIT
        return slopes[0], slopes[1:]

    def _matrix(self, coefficients: Tensor) -> Tensor:
        """A `(N, d, d)`, for the operator Σ A_ij ∂_i ∂_j."""
        orders = coefficients.new_tensor(self._indices)[:, [*self._place]]
        shapes = (orders[:, :, None] * orders[:, None] - orders.diag_embed()) / 2
        return torch.einsum("kn,kij->nij", coefficients, shapes)

    def _along_a_line(self, offsets: Tensor, coefficients: Tensor) -> Tensor:
        z, power = offsets[:, 0], self._order - 1
        return z.sign() * z**power / (2 * math.factorial(power) * coefficients[0])

    def _elliptic(self, offsets: Tensor, coefficients: Tensor) -> Tensor:
        matrix = self._matrix(coefficients)
        size = matrix[:, 0, 0]
        matrix = matrix / size[:, None, None]
        squares = (offsets[:, :, None] * matrix.inverse() * offsets[:, None]).sum(dim=(1, 2))
        shape = (squares / self._length**2).log() if len(self._place) == 2 else -squares.rsqrt()
        return shape / (4 * math.pi * size * matrix.det().sqrt())

    def _plate(self, offsets: Tensor, coefficients: Tensor) -> Tensor:
        squares = offsets.square().sum(dim=1)
        return (
            squares
            * (squares / self._length**2).clamp(min=1e-300).log()
            / (16 * math.pi * coefficients[0])
        )
