"""Evaluating a function of a model's fields at coordinates as users give them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import as_listed
from flowpinn.derivatives import DerivativeSet
from flowpinn.errors import ProblemError
from flowpinn.geometry import MARGIN, Domain, Sample
from flowpinn.objective import Network
from flowpinn.problem import Expression, Problem, State
from flowpinn.problem.expression import as_column, error_context
from flowpinn.problem.symbols import NormalDerivative

MAX_POINTS = 10**8
_CHUNK, _TESTED_AT_ONCE = 8192, 2**18  # points at a time, so that each pass stays in the cache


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
        self._outside = None if extrapolate else ~_inside(problem.domain, self.points)

    def within(self) -> Tensor:
        """The points, with each one whose results will be NaN moved onto one whose will not.

        Patches would otherwise search all their cells for the nearest to each point in a hole.
        """
        if self._outside is None or not self._outside.any():
            return self.points
        places = self.points.detach()
        moved = torch.where(self._outside[:, None], places[self._outside.byte().argmin()], places)
        return moved + (self.points - places).nan_to_num() if self.points.requires_grad else moved

    def restore(self, values: Tensor) -> Any:
        """Give `(N,)` values the shape and the kind of array that the coordinates had."""
        if self._outside is not None and self._outside.any():
            # A product, so that the slopes there are NaN too.
            values = values * torch.where(self._outside, torch.nan, 1.0)
        values = values.reshape(self._shape)
        return values.cpu().numpy() if self._device is None else values.to(self._device)


def _inside(domain: Domain, points: Tensor) -> Tensor:
    parts = points.detach().split(_TESTED_AT_ONCE)
    return torch.cat([domain.contains(part, MARGIN) for part in parts])


def state_in_chunks(
    problem: Problem, network: Network, sample: Sample, derivative_set: DerivativeSet
) -> State:
    """The state at any number of points. It has a graph only if they do."""
    stacks = [sample.points.new_empty(len(derivative_set), 0, len(problem.fields))]
    differentiated = sample.points.requires_grad
    with torch.set_grad_enabled(differentiated):
        for start in range(0, len(sample.points), _CHUNK):
            stack = network.state(sample[start : start + _CHUNK], derivative_set).stack
            stacks.append(stack if differentiated else stack.detach())
    return State(sample, derivative_set, torch.cat(stacks, dim=1))


def field_values(problem: Problem, network: Network, points: Tensor) -> dict[str, Tensor]:
    """Each field, `(N,)`, at points `(N, axes)`."""
    state = state_in_chunks(
        problem, network, Sample.inside(points), DerivativeSet(len(problem.axes))
    )
    return dict(zip(problem.fields, state.stack[0].unbind(dim=1), strict=True))


def evaluate(
    problem: Problem,
    network: Network,
    unknowns: Mapping[str, float],
    function: Callable[..., Any],
    coordinates: Coordinates,
) -> Any:
    """The values of `function`: one array, or a tuple or dict of them as the function returns."""
    with error_context("The function to evaluate"):
        expression = Expression(function, problem.vocabulary)
        symbols = expression.field_symbols
        sample = Sample(coordinates.points, problem.domain.normals(coordinates.points.detach()))
        if any(isinstance(symbol, NormalDerivative) for symbol in symbols):
            _require_boundary(problem, sample)
        derivative_set = DerivativeSet(
            len(problem.axes), (index for s in symbols for index in s.indices)
        )
        found = network.like.new_tensor([unknowns[name] for name in problem.unknowns])
        state = state_in_chunks(
            problem, network, Sample.inside(coordinates.within()), derivative_set
        )
        state = replace(state, sample=sample, unknowns=found)
        result = expression(state)

        def convert(part: Any) -> Any:
            return coordinates.restore(as_column(part, state).clone())

        if isinstance(result, Mapping):
            return {key: convert(part) for key, part in result.items()}
        return tuple(map(convert, result)) if isinstance(result, tuple | list) else convert(result)


def _require_boundary(problem: Problem, sample: Sample) -> None:
    inside = sample.points[~sample.normals.any(dim=1)]
    if len(inside):
        raise ProblemError(
            "a normal derivative exists only on the boundary, "
            f"but {problem.domain.describe(inside[0])} is not on it."
        )


def _as_tensor(axis: str, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    try:
        return torch.from_numpy(np.array(value, dtype=np.float64))
    except (TypeError, ValueError) as error:
        raise ProblemError(f"The coordinate {axis} must hold numbers: {error}") from None
