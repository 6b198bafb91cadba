"""A problem in time, cut into consecutive problems on shorter spans."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import whole_number
from flowpinn.derivatives import MultiIndex
from flowpinn.errors import ProblemError
from flowpinn.geometry import END, START, TIME
from flowpinn.problem.conditions import Initial
from flowpinn.problem.constraints import Prescribed, after_start, lower_derivatives
from flowpinn.problem.context import Context
from flowpinn.problem.expression import by_names
from flowpinn.problem.fields import Fields
from flowpinn.problem.interfaces import JointConstraint
from flowpinn.problem.problem import Problem

MAX_WINDOWS = 1000


class _Handover(Initial):
    """The start of a later window: values from the one before, which no model may build in."""

    least_sizes: Tensor | None = None

    def bind(self, name: str, context: Context) -> Prescribed:
        held = replace(context, vocabulary=context.vocabulary.stored)
        constraint = held.prescribe(name, START, self.values)
        constraint.exact, constraint.least_sizes = False, self.least_sizes
        return constraint


def obstacle_to_windows(problem: Problem) -> str | None:
    """Why a flow cannot be trained on one window of time after another; None if it can."""
    for interface in problem.interfaces:
        if TIME in interface.level.symbols and not isinstance(interface, JointConstraint):
            return f"Condition {interface.name!r}: an interface that moves rules out time windows."
    if any(problem.axes[axis] == TIME for each in problem.sources for axis, _ in each.planes):
        return "A source at one time rules out time windows."
    return obstacle_to_marching(problem)


def obstacle_to_marching(problem: Problem) -> str | None:
    """Why the earlier times cannot be solved without the later ones; None if they can."""
    if TIME not in problem.axes:
        return f"Time windows need an axis named {TIME!r}."
    if problem.unknowns or problem.observed:
        return "Data and unknowns belong to all times, so they rule out time windows."
    if problem.costs:
        return "A cost belongs to all times, so it rules out time windows."
    for remote in problem.remotes:
        if problem.axes.index(TIME) in remote.moves:
            return f"{remote.name!r} reads other times, which rules out time windows."
    for interface in problem.interfaces:
        if set(interface.level.symbols) == {TIME}:
            return f"Condition {interface.name!r}: an interface at one time rules out windows."
    for constraint in problem.constraints:
        if END in constraint.region or (START in constraint.region and constraint.region[1:]):
            return (
                f"Condition {constraint.name!r}: time windows march forward, so a condition may "
                "lie on the start or on boundaries in space, but not on the end or on both."
            )
    return None


def window_edges(problem: Problem, windows: int | Sequence[float]) -> list[float]:
    """The times from start to end that cut a problem, given a count or the cuts in between."""
    if obstacle := obstacle_to_windows(problem):
        raise ProblemError(obstacle)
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
    least_sizes: Tensor | None = None,
) -> Problem:
    """The problem on [start, end]. It begins where `earlier` ends, or without one as it did.

    `earlier(points, index)` is that derivative of each field, `(N, fields)`.
    """
    domain = problem.domain.during(start, end)
    fields = Fields.of(problem.fields).settled(problem.vocabulary.logarithmic)
    if earlier is None:
        return replace(problem, domain=domain, fields=fields)
    time = problem.axes.index(TIME)
    values = {}
    for field in range(len(problem.fields)):
        for index in lower_derivatives(after_start(problem.constraints), field, time):
            name = problem.vocabulary.spell(field, index)
            values[name] = _by_coordinates(problem.axes, earlier, index, field)
    starts = [c.name for c in problem.constraints if START in c.region]
    conditions = {name: c for name, c in problem.conditions.items() if name not in starts}
    if values and starts:
        handover = conditions[starts[0]] = _Handover(**values)
        handover.least_sizes = least_sizes
    return replace(problem, domain=domain, fields=fields, conditions=conditions)


def _by_coordinates(
    axes: Sequence[str],
    earlier: Callable[[Tensor, MultiIndex], Tensor],
    index: MultiIndex,
    field: int,
) -> Callable[..., Tensor]:
    return by_names(axes, lambda *columns: earlier(torch.stack(columns, dim=1), index)[:, field])
