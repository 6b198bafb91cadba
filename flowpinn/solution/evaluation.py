"""Evaluating a function of a model's fields at coordinates as users give them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from flowpinn.arguments import as_listed
from flowpinn.derivatives import DerivativeSet
from flowpinn.errors import ProblemError
from flowpinn.geometry import MARGIN, Domain, Sample, Stream
from flowpinn.geometry.cubature import Cubature
from flowpinn.geometry.parts import listed_names
from flowpinn.objective import Network
from flowpinn.patches import Patches
from flowpinn.patches.integration import MovingCubature
from flowpinn.patches.layout import Layout
from flowpinn.problem import Constraint, Delta, Expression, Problem, State
from flowpinn.problem.expression import as_column, components, error_context
from flowpinn.problem.holding import fields_of
from flowpinn.problem.integrals import Quantity
from flowpinn.problem.spread import Spreads, Surroundings
from flowpinn.problem.symbols import has_normals
from flowpinn.transfer import as_tensor

Named: TypeAlias = str | Callable[..., Any]
"""A name in quotes, a function of the names, or an `Integral` or `At`."""

MAX_POINTS = 10**8
_SUBJECT = "The function to evaluate"
_CHUNK, _TESTED_AT_ONCE = 8192, 2**18  # points at a time, so that each pass stays in the cache
_VALUES_AT_ONCE = 2**17  # of a function, each of which may take a row of all terms of a law
_REMOTE_CHUNK = 1024  # each of these may have a sum of thousands of terms
_GAUSS_POINTS = 20  # in each cell of an integral, for a function that is not linear in the fields


class Coordinates:
    """Numbers, lists, arrays or tensors by axis, broadcast and flattened to `points`.

    A model means nothing outside its domain, so results there are NaN unless `extrapolate`.
    """

    def __init__(
        self, problem: Problem, given: Mapping[str, Any], like: Tensor, extrapolate: bool
    ) -> None:
        given = {as_listed(axis, problem.axes): value for axis, value in given.items()}
        if set(given) != set(problem.axes):
            raise ProblemError(
                f"Give a value for each of the coordinates {', '.join(problem.axes)} and no other, "
                f"but got {', '.join(given) or 'none'}."
            )
        tensors = [value for value in given.values() if isinstance(value, Tensor)]
        self._device = tensors[0].device if tensors else None
        columns = [_as_tensor(axis, given[axis]) for axis in problem.axes]
        try:
            columns = list(torch.broadcast_tensors(*columns))
        except RuntimeError:
            shapes = (f"{a}: {tuple(c.shape)}" for a, c in zip(problem.axes, columns, strict=True))
            raise ProblemError(
                f"The coordinates' shapes do not broadcast ({', '.join(shapes)}). "
                "For a grid, pass a column and a row, such as t[:, None] and x."
            ) from None
        self._shape = columns[0].shape
        if self._shape.numel() > MAX_POINTS:
            raise ProblemError(
                f"The coordinates broadcast to shape {tuple(self._shape)}, which is over "
                f"{MAX_POINTS:,} points. If they list points, give them all one shape; a column "
                "and a row make a grid. Otherwise evaluate a part at a time."
            )
        self.points = torch.stack([column.to(like).reshape(-1) for column in columns], dim=1)
        self._outside = None if extrapolate else _outside(problem.domain, self.points)

    def within(self) -> Tensor:
        """The points, with each one whose results will be NaN moved onto one whose will not.

        Patches would otherwise search all their cells for the nearest to each point in a hole.
        """
        if self._outside is None:
            return self.points
        places = self.points.detach()
        moved = torch.where(self._outside[:, None], places[self._outside.byte().argmin()], places)
        return moved + (self.points - places).nan_to_num() if self.points.requires_grad else moved

    def restore(self, values: Tensor) -> Any:
        """Give `(…, N)` values the shape and the kind of array that the coordinates had."""
        if self._outside is not None:
            # A product, so that the slopes there are NaN too.
            values = values * torch.where(self._outside, torch.nan, 1.0)
        values = values.reshape(values.shape[:-1] + self._shape)
        return values.cpu().numpy() if self._device is None else values.to(self._device)


def _outside(domain: Domain, points: Tensor) -> Tensor | None:
    """Whether each point is, or None if none is."""
    inside = _in_parts(lambda part: domain.contains(part, MARGIN), points, _TESTED_AT_ONCE)
    return None if inside.all() else ~inside


def _in_parts(
    function: Callable[[Tensor], Tensor], points: Tensor, size: int, dim: int = 0
) -> Tensor:
    if len(points) <= size:
        return function(points)
    return torch.cat([function(part) for part in points.split(size)], dim)


class Evaluator:
    """A model with the values that were found for its problem's unknowns, at any points."""

    def __init__(self, problem: Problem, network: Network, unknowns: Mapping[str, float]) -> None:
        self.problem, self.network = problem, network
        self.scalars = network.like.new_tensor([unknowns[name] for name in problem.scalars])

    def state(self, sample: Sample, derivative_set: DerivativeSet) -> State:
        """It has a graph only if the points do."""
        problem, points = self.problem, sample.points
        stack = self._stack(points, derivative_set)
        for field, axes in problem.vocabulary.field_axes.items():
            # Read along one line, so that it is exactly the same along the axes that it lacks.
            is_own = torch.tensor([a in axes for a in range(points.shape[1])], device=points.device)
            moved = points.where(is_own, problem.domain.centre.to(points))
            is_there, home = problem.domain.contains(moved), problem.context.homes.get(field)
            is_there &= home.holds(moved) if home else True
            own = self._stack(moved.where(is_there[:, None], points), derivative_set)[..., field]
            stack = stack.clone()
            stack[..., field] = own * derivative_set.powers(is_own.to(points))[:, None]
        return State(sample, derivative_set, stack, self.scalars)

    def _stack(self, points: Tensor, derivative_set: DerivativeSet) -> Tensor:
        def stack(part: Tensor) -> Tensor:
            found = self.network.stack(part, derivative_set)
            return found if points.requires_grad else found.detach()

        if not len(points):
            return points.new_empty(len(derivative_set), 0, len(self.problem.fields))
        with torch.set_grad_enabled(points.requires_grad):
            return _in_parts(stack, points, _CHUNK, dim=1)

    def states(
        self, sample: Sample, derivative_set: DerivativeSet, has_remotes: bool, size: int
    ) -> Iterator[State]:
        """Those of up to `size` points at a time, which can read other points if need be."""
        around = self._surroundings() if has_remotes else None
        size = min(size, _REMOTE_CHUNK) if has_remotes else size
        for start in range(0, max(len(sample.points), 1), size):
            yield replace(
                self.state(sample[start : start + size], derivative_set), elsewhere=around
            )

    def misfits(self, constraint: Constraint, sample: Sample) -> dict[str, Tensor]:
        """The residuals of a constraint that has one for each point."""
        sample, has_remotes = sample.to(self.network.like), bool(constraint.remotes)
        states = self.states(sample, constraint.derivative_set, has_remotes, _VALUES_AT_ONCE)
        parts = [*map(constraint.residuals, states)]
        return {term: torch.cat([part[term] for part in parts]) for term in parts[0]}

    def expression(self, quantity: Named) -> Expression:
        problem = self.problem
        with error_context(_SUBJECT):
            if isinstance(quantity, Quantity) and not isinstance(quantity, Delta):
                known = problem.partition.names if problem.partition else []
                if quantity.inside is not None and {*listed_names(quantity.inside)} - {*known}:
                    raise ProblemError("name an integral over a part in the problem's derived=.")
                return quantity.define("it°", problem.context, lambda: problem.surfaces)
            return Expression.of(quantity, problem.vocabulary)

    def fields(self, points: Tensor) -> dict[str, Tensor]:
        """Each field, `(N,)`, at points `(N, axes)`."""
        state = self.state(Sample.inside(points), DerivativeSet(len(self.problem.axes)))
        with torch.set_grad_enabled(points.requires_grad):
            return fields_of(self.problem, state)

    def values(self, expression: Expression, sample: Sample) -> tuple[Any, dict[str, Tensor]]:
        """What an expression returns, and its parts `(N,)`, which are NaN where it has no value."""
        indices = (index for symbol in expression.field_symbols for index in symbol.indices)
        streams = DerivativeSet(len(self.problem.axes), indices)
        if any(remote.axes for remote in expression.remotes) and sample.points.requires_grad:
            raise ProblemError(
                "autograd cannot follow an integral or fp.At to the coordinates. Detach them."
            )
        found = []
        for state in self.states(sample, streams, bool(expression.remotes), _VALUES_AT_ONCE):
            with torch.set_grad_enabled(sample.points.requires_grad):
                result = expression(state)
            found.append([as_column(part, state) for part in components(result).values()])
        columns = [torch.cat(each) for each in zip(*found, strict=True)]
        if home := self.problem.context.home_of(expression.symbols.values()):
            is_there = home.holds(sample.points)
            columns = [column.where(is_there, torch.nan) for column in columns]
        return result, dict(zip(components(result), columns, strict=True))

    @cached_property
    def cubature(self) -> Cubature | None:
        """That of the model's own cells, if it has any."""
        problem, model = self.problem, self.network.module
        if not isinstance(model, Patches):
            return None
        if model.cells.motion is not None:
            return MovingCubature(problem.domain, model.cells)
        return Cubature(problem.domain, model.cells.boxes, Layout(problem).arcs)

    @torch.no_grad()
    def _surroundings(self) -> Surroundings:
        return self.network.integrating_by(Spreads(_GAUSS_POINTS, self.cubature)).surroundings()


def shaped_like(result: Any, parts: Iterable[Any]) -> Any:
    """The parts as a dict, a tuple or a single one, as a function's result was."""
    if isinstance(result, Mapping):
        return dict(zip(result, parts, strict=True))
    return tuple(parts) if isinstance(result, tuple | list) else next(iter(parts))


class Request(NamedTuple):
    """A quantity, and the places at which a user asks for it."""

    expression: Expression
    coordinates: Coordinates
    sample: Sample

    @staticmethod
    def of(
        evaluator: Evaluator, quantity: Named, given: Mapping[str, Any], extrapolate: bool = False
    ) -> "Request":
        problem, expression = evaluator.problem, evaluator.expression(quantity)
        symbols = expression.symbols.values()
        needed = problem.vocabulary.axes_of(symbols)
        is_spare = not (symbols and expression.is_fixed) and len(needed) < len(problem.axes)
        if is_spare and len(given) < len(problem.axes):
            anywhere = problem.domain.fixed_points(1, Stream.PROBE)[0].tolist()
            spare = {a: anywhere[at] for at, a in enumerate(problem.axes) if at not in needed}
            given = {**spare, **given}
        coordinates = Coordinates(problem, given, evaluator.network.like, extrapolate)
        sample = Sample.inside(coordinates.within())
        if has_normals(symbols):
            points = coordinates.points.detach()
            with error_context(_SUBJECT):
                _require_boundary(
                    problem, Sample(points, normals := problem.domain.normals(points))
                )
            sample = replace(sample, normals=normals)
        return Request(expression, coordinates, sample)

    def detached(self) -> "Request":
        return self._replace(sample=replace(self.sample, points=self.sample.points.detach()))


def evaluate(
    evaluator: Evaluator, quantity: Named, given: Mapping[str, Any], extrapolate: bool
) -> Any:
    """The values of a quantity: one array, or a tuple or dict of them as its function returns."""
    expression, coordinates, sample = Request.of(evaluator, quantity, given, extrapolate)
    with error_context(_SUBJECT):
        result, parts = evaluator.values(expression, sample)
    return shaped_like(result, map(coordinates.restore, parts.values()))


def inner_names(problem: Problem) -> list[str]:
    """The derived quantities and the unknown functions that have a value away from the walls."""
    names = [name for name, stated in problem.derived.items() if not isinstance(stated, Delta)]
    symbols = {n: Expression.of(n, problem.vocabulary).symbols for n in (*names, *problem.laws)}
    return [name for name, read in symbols.items() if not has_normals(read.values())]


def _require_boundary(problem: Problem, sample: Sample) -> None:
    inside = sample.points[~sample.normals.any(dim=1)]
    if len(inside):
        raise ProblemError(
            "a normal or a normal derivative exists only on the boundary, "
            f"but {problem.domain.describe(inside[0])} is not on it."
        )


def _as_tensor(axis: str, value: Any) -> Tensor:
    try:
        return as_tensor(value)
    except (TypeError, ValueError) as error:
        raise ProblemError(f"The coordinate {axis} must hold numbers: {error}") from None
