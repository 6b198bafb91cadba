"""Evaluating a function of a model's fields at coordinates as users give them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowpinn.derivatives import Basis
from flowpinn.errors import ProblemError
from flowpinn.geometry import Sample
from flowpinn.objective import Network
from flowpinn.problem import Expression, Problem, State
from flowpinn.problem.expression import as_column, blame
from flowpinn.problem.symbols import NormalDerivative

_CHUNK = 8192


class Coordinates:
    """Numbers, lists, arrays or tensors by axis, broadcast and flattened to `points`."""

    def __init__(self, problem: Problem, given: Mapping[str, Any], like: Tensor) -> None:
        if set(given) != set(problem.axes):
            raise ProblemError(
                f"Give a value for each of the coordinates {', '.join(problem.axes)} and no other, "
                f"but got {', '.join(given) or 'none'}."
            )
        tensors = [value for value in given.values() if isinstance(value, Tensor)]
        self._device = tensors[0].device if tensors else None
        columns = [_as_tensor(axis, given[axis]).to(like) for axis in problem.axes]
        try:
            columns = list(torch.broadcast_tensors(*columns))
        except RuntimeError:
            shapes = (f"{a}: {tuple(c.shape)}" for a, c in zip(problem.axes, columns, strict=True))
            raise ProblemError(
                f"The coordinates' shapes do not broadcast ({', '.join(shapes)}). "
                "For a grid, pass a column and a row, such as t[:, None] and x."
            ) from None
        self._shape = columns[0].shape
        self.points = torch.stack([column.reshape(-1) for column in columns], dim=1)

    def restore(self, values: Tensor) -> Any:
        """Give `(N,)` values the shape and the kind of array that the coordinates had."""
        values = values.reshape(self._shape)
        return values.cpu().numpy() if self._device is None else values.to(self._device)


def state_in_chunks(problem: Problem, network: Network, sample: Sample, basis: Basis) -> State:
    """The state at any number of points. It has a graph only if they do."""
    stacks = [sample.points.new_empty(len(basis), 0, len(problem.fields))]
    differentiated = sample.points.requires_grad
    with torch.set_grad_enabled(differentiated):
        for start in range(0, len(sample.points), _CHUNK):
            stack = network.state(sample[start : start + _CHUNK], basis).stack
            stacks.append(stack if differentiated else stack.detach())
    unknowns = None if network.unknowns is None else network.unknowns().detach()
    return State(sample, basis, torch.cat(stacks, dim=1), unknowns)


def field_values(problem: Problem, network: Network, points: Tensor) -> dict[str, Tensor]:
    """Each field, `(N,)`, at points `(N, axes)`."""
    state = state_in_chunks(problem, network, Sample.inside(points), Basis(len(problem.axes)))
    return dict(zip(problem.fields, state.stack[0].unbind(dim=1), strict=True))


def evaluate(
    problem: Problem, network: Network, function: Callable[..., Any], given: Mapping[str, Any]
) -> Any:
    """The values of `function`: one array, or a tuple or dict of them as the function returns."""
    coordinates = Coordinates(problem, given, network.like)
    with blame("The function to evaluate"):
        expression = Expression(function, problem.vocabulary)
        symbols = expression.field_symbols
        sample = Sample(coordinates.points, problem.domain.normals(coordinates.points.detach()))
        if any(isinstance(symbol, NormalDerivative) for symbol in symbols):
            _require_boundary(problem, sample)
        basis = Basis(len(problem.axes), (index for s in symbols for index in s.indices))
        state = state_in_chunks(problem, network, sample, basis)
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
