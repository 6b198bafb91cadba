"""The fundamental solution of an equation's highest derivatives, about a point source."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from flowpinn.derivatives import MultiIndex
from flowpinn.errors import ProblemError
from flowpinn.geometry import Sample
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.expression import Expression
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.symbols import Coefficient, Coordinate, State, Symbol
from flowpinn.problem.trial import trial_state

_POINTS = 8
_UNIT = 2.0**60  # a step so long that no other part of a term leaves any rounding in its slope
_SUPPORTED = (
    "A source can be taken out along one axis at any order, where one field's equation is "
    "elliptic of second order in two or three, and for a plate. Otherwise spread it over a "
    "narrow bell."
)


def at_source(
    equation: Constraint, place: Mapping[int, Expression], vocabulary: Vocabulary
) -> State:
    """Made-up fields at some points of the source."""
    trial = trial_state(equation, len(vocabulary.fields), _POINTS)
    points = trial.sample.points.clone()
    for axis, position in place.items():
        points[:, axis] = position.column(trial)
    return State(Sample.inside(points), trial.derivative_set, trial.stack)


def _partials(
    equation: Constraint, place: Mapping[int, Expression], vocabulary: Vocabulary, factor: float = 1
) -> dict[str, Tensor]:
    """By term, those at the source for made-up fields of about that size."""
    state = at_source(equation, place, vocabulary)
    state = replace(state, stack=factor * state.stack)
    return {term: partials for term, (_, partials) in equation.linearise(state).items()}


def _plain(values: Tensor) -> Tensor:
    """Only an unknown is converted, since a recorder of switches loses track of what is."""
    return values if type(values) is Tensor else values.as_subclass(Tensor)


class SingularPart:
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
        if any(isinstance(s, Coefficient) and isinstance(s.index, range) for s in read):
            raise ProblemError(
                f"{term!r} has an unknown function too, which rules out a point source. Spread the "
                "source, or give that function a formula with unknown numbers."
            )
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
