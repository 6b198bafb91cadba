"""The switching functions of a condition: quantities whose signs say which branch it takes."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowpinn.errors import FunctionError
from flowpinn.geometry import Domain, Sample, Sampler, Stream, random_stream
from flowpinn.geometry.sampling import probe_points
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.geometry.solids.solid import resolution
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.expression import Expression, components
from flowpinn.problem.portable import Portable
from flowpinn.problem.recorder import Enough, RecordedSwitch, Recorder
from flowpinn.problem.symbols import Coordinate, State
from flowpinn.problem.zeros import Thresholds, find_zeros, rounded

_PROBES = 37  # no likely length of a user's own table, so the points' dimension can be told by it
_ANCHORS = 16  # lines that together meet nearly every position along an axis within a shape


class Switches(Portable, ABC):
    """Some functions of the coordinates along `axes`, which switch at their `thresholds`.

    Those that are not `visible` leave no trace in the condition. They only guide the search.
    """

    function: Expression
    domain: Domain
    axes: tuple[int, ...]
    thresholds: Sequence[Thresholds]
    visible: Mask

    @abstractmethod
    def _evaluate(self, points: Tensor) -> Tensor:
        """The values `(N, K)`, or else the `FunctionError` of the user's function."""

    def __call__(self, points: Tensor) -> Tensor:
        """The values `(N, K)` at points `(N, axes)`.

        If the function refuses points outside the domain, it is NaN at those.
        """
        with suppress(FunctionError):
            return self._evaluate(points) if len(points) else self._blank(points)
        inside = self.domain.contains(points)
        for anchor in self._anchors if len(self.axes) < points.shape[1] else ():
            own = torch.tensor([axis in self.axes for axis in range(len(anchor))])
            points = torch.where(inside[:, None] | own, points, anchor)
            inside = self.domain.contains(points)
        with suppress(FunctionError):
            if inside.any():
                return self._blank(points).index_put((inside,), self._evaluate(points[inside]))
        return self._blank(points)

    def at(self, points: Array) -> Array:
        """The same in NumPy, with NaN for anything that is not finite."""
        with torch.inference_mode(False), torch.no_grad():
            values = self(torch.from_numpy(points)).numpy()
        return np.where(np.isfinite(values), values, np.nan)

    @cached_property
    def positions(self) -> Array:
        """For those of one axis, where the visible ones switch, in rising order."""
        (axis,) = self.axes
        name, centre = self.domain.axes[axis], self.domain.centre.numpy()
        ends = self.domain.bounds[name]

        def along(nodes: Array) -> Array:
            points = np.tile(centre, (len(nodes), 1))
            points[:, axis] = nodes
            return self.at(points)

        tolerance = resolution(self.domain.bounds)[name]
        positions, columns = find_zeros(along, self.thresholds, np.array(ends), tolerance)
        return np.unique(rounded(positions[self.visible[columns]], *ends))

    @cached_property
    def _anchors(self) -> Tensor:
        return self.domain.fixed_points(_ANCHORS, Stream.PROBE)

    def _blank(self, points: Tensor) -> Tensor:
        return points.new_full((len(points), len(self.thresholds)), torch.nan)


class StatedSwitch(Switches):
    """The level of an interface, which the user wrote out."""

    def __init__(self, level: Expression, domain: Domain) -> None:
        self.function, self.domain = level, domain
        self.axes = tuple(sorted(domain.axes.index(name) for name in level.symbols))
        self.thresholds, self.visible = [Thresholds(np.zeros(1))], np.ones(1, dtype=bool)

    def _evaluate(self, points: Tensor) -> Tensor:
        return self.function.at(points)[:, None]


class _RecordedSwitches(Switches):
    """Those of one function that depend on the same axes. Each call runs it again to read them."""

    def __init__(
        self,
        constraint: Constraint,
        function: Expression,
        readings: Mapping[int, RecordedSwitch],
        hidden: set[int],
    ) -> None:
        self._constraint, self.function, self.domain = constraint, function, constraint.domain
        self._dimensions = {number: each.dimension for number, each in readings.items()}
        self._widths = {number: each.values.shape[1] for number, each in readings.items()}
        numbers = [number for number, width in self._widths.items() for _ in range(width)]
        self.axes = readings[numbers[0]].axes
        self.thresholds = [readings[number].thresholds for number in numbers]
        self.visible = np.array([number not in hidden for number in numbers])

    def _evaluate(self, points: Tensor) -> Tensor:
        recorder = Recorder(len(points), points.shape[1], self._dimensions)
        with suppress(Enough):
            _run(recorder, self._constraint, self.function, points)
        readings, columns = dict(enumerate(recorder.readings)), []
        for number, width in self._widths.items():
            # A function that branches on its data in Python may not meet the same switches.
            if (reading := readings.get(number)) and reading.values.shape[1] == width:
                columns.append(reading.values)
            else:
                columns.append(points.new_full((len(points), width), torch.nan))
        return torch.cat(columns, dim=1)


@torch.inference_mode(False)
@torch.no_grad()
def find_switches(constraint: Constraint) -> list[Switches]:
    """Those of a constraint's functions that depend on the coordinates alone."""
    found: list[Switches] = []
    for function in constraint.functions:
        if not any(isinstance(symbol, Coordinate) for symbol in function.symbols.values()):
            continue
        readings, hidden = _probe(constraint, function)
        groups: dict[tuple[int, ...], dict[int, RecordedSwitch]] = defaultdict(dict)
        for number, reading in enumerate(readings):
            if reading:
                groups[reading.axes][number] = reading
        for group in groups.values():
            if not hidden.issuperset(group):
                found.append(_RecordedSwitches(constraint, function, group, hidden))
    return found


def spread_points(domain: Domain) -> Array:
    """A few points `(N, axes)` all over the bounding box, which cost next to nothing."""
    low, high = domain.bounding_box
    return low + (high - low) * _unit_points(len(low))


@cache
def _unit_points(axes: int) -> Array:
    return probe_points(_PROBES, axes)


def _probe(
    constraint: Constraint, function: Expression
) -> tuple[list[RecordedSwitch | None], set[int]]:
    """Every switch that a function meets, and the numbers of those that leave no trace."""
    points = torch.from_numpy(spread_points(constraint.domain))
    recorder = Recorder(*points.shape)
    with suppress(FunctionError):
        return recorder.readings, recorder.hidden(_run(recorder, constraint, function, points))
    # It may be defined only where the condition holds.
    points = constraint.sample(_PROBES, Sampler(random_stream(Stream.PROBE))).points
    points = points[torch.arange(_PROBES) % len(points)]
    recorder = Recorder(*points.shape)
    with suppress(FunctionError):
        return recorder.readings, recorder.hidden(_run(recorder, constraint, function, points))
    return recorder.readings, set()


def _run(
    recorder: Recorder, constraint: Constraint, function: Expression, points: Tensor
) -> list[Any]:
    """The parts of what a function returns, on fields of a size that it is known to accept."""

    def recorded(plain: Callable[..., Any], arguments: Mapping[str, Tensor]) -> Any:
        recorder.readings.clear()  # a function that holds tensors on a GPU is called twice
        for name, symbol in function.symbols.items():
            recorder.follow(arguments[name], symbol)
        with recorder:
            return plain(**arguments)

    fields = 1 + max((symbol.field for symbol in function.field_symbols), default=0)
    stack = points.new_full((), 0.5).expand(len(constraint.derivative_set), len(points), fields)
    state = State(Sample.inside(points), constraint.derivative_set, stack)
    return [*components(function.through(recorded)(state)).values()]
