"""A problem in time, cut into consecutive problems on shorter spans."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import whole_number
from flowpinn.derivatives import MultiIndex, unit_index
from flowpinn.errors import ProblemError
from flowpinn.geometry import END, START, TIME
from flowpinn.problem.conditions import Context, Initial
from flowpinn.problem.constraints import Prescribed, highest_order
from flowpinn.problem.problem import Problem

MAX_WINDOWS = 1000


class _Handover(Initial):
    def bind(self, name: str, context: Context) -> Prescribed:
        constraint = context.prescribe(name, (START,), self.values)
        constraint.exact = False
        return constraint


def window_edges(problem: Problem, windows: int | Sequence[float]) -> list[float]:
    """The times from start to end that cut a problem, given a count or the cuts in between."""
    if TIME not in problem.axes:
        raise ProblemError(f"Time windows need an axis named {TIME!r}.")
    for constraint in problem.constraints:
        if END in constraint.region or (START in constraint.region and constraint.region[1:]):
            raise ProblemError(
                f"Condition {constraint.name!r}: time windows march forward, so a condition may "
                "lie on the start or on boundaries in space, but not on the end or on both."
            )
    start, end = problem.domain.bounds[TIME]
    if not isinstance(windows, Sequence | np.ndarray | Tensor) or isinstance(windows, str):
        count = whole_number("windows", windows, most=MAX_WINDOWS)
        return np.linspace(start, end, count + 1).tolist()
    edges = [start, *map(float, windows), end]
    if len(edges) > MAX_WINDOWS + 1 or not all(a < b for a, b in pairwise(edges)):
        raise ValueError(
            f"windows must be a count, or up to {MAX_WINDOWS - 1} rising times strictly between "
            f"{start:g} and {end:g}, not {windows!r}."
        )
    return edges


def window_problem(
    problem: Problem,
    start: float,
    end: float,
    earlier: Callable[[Tensor, MultiIndex], Tensor] | None,
) -> Problem:
    """The problem on [start, end]. It begins where `earlier` ends, or without one as it did.

    `earlier(points, index)` is that derivative of each field, `(N, fields)`.
    """
    domain = problem.domain.during(start, end)
    if earlier is None:
        return replace(problem, domain=domain)
    time = problem.axes.index(TIME)
    # A boundary condition may have a time derivative too, as for a wall that stores heat.
    lasting = [c for c in problem.constraints if START not in c.region]
    values = {}
    for field in range(len(problem.fields)):
        for order in range(highest_order(lasting, field, time)):
            index = unit_index(len(problem.axes), time, order)
            name = problem.vocabulary.spell(field, index)
            values[name] = _by_coordinates(problem.axes, earlier, index, field)
    starts = [c.name for c in problem.constraints if START in c.region]
    conditions = {name: c for name, c in problem.conditions.items() if name not in starts}
    if values and starts:
        conditions[starts[0]] = _Handover(**values)
    return replace(problem, domain=domain, conditions=conditions)


def _by_coordinates(
    axes: Sequence[str],
    earlier: Callable[[Tensor, MultiIndex], Tensor],
    index: MultiIndex,
    field: int,
) -> Callable[..., Tensor]:
    def value(**coordinates: Tensor) -> Tensor:
        return earlier(torch.stack([coordinates[axis] for axis in axes], dim=1), index)[:, field]

    parameters = [inspect.Parameter(axis, inspect.Parameter.KEYWORD_ONLY) for axis in axes]
    value.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return value
