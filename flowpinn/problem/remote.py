"""Integrals and values elsewhere as the solver sees them: the points that each one reads."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.geometry import MARGIN, Box, Domain, Sample, Stream
from flowpinn.geometry.cubature import Cubature, Nodes, Reach, Sums
from flowpinn.geometry.solids.charts import Array
from flowpinn.geometry.surfaces import Surface
from flowpinn.problem.context import Context
from flowpinn.problem.expression import Expression
from flowpinn.problem.lines import Line
from flowpinn.problem.spread import Summed
from flowpinn.problem.symbols import Coordinate, Outer, State, Summands
from flowpinn.transfer import to_device

Surfaces: TypeAlias = Callable[[], Sequence[Surface]]
"""Gives those on which a problem is not smooth, which are known only once it is bound."""

_PANELS = {1: 8, 2: 4}  # for a flow, along each of so many axes; more axes get two
_SHARES = (0.23, 0.57, 0.89)  # of an integral's points, which stand for all in a made-up state
_PROBES = 64


def coordinates_in(expressions: Sequence[Expression], kind: type[Coordinate | Outer]) -> set[int]:
    return {s.axis for each in expressions for s in each.symbols.values() if isinstance(s, kind)}


class Integrated(Summed):
    """The integral of a function over a reach, and along a single axis perhaps between `ends`."""

    def __init__(
        self,
        name: str,
        domain: Domain,
        function: Expression,
        reach: Reach,
        ends: Sequence[Expression],
        surfaces: Surfaces,
    ) -> None:
        self._reach, self._ends, self._surfaces = reach, ends, surfaces
        axes = set(range(len(domain.axes))) - {*reach.axes}
        axes |= coordinates_in([function], Outer) | coordinates_in(ends, Coordinate)
        super().__init__(name, domain, function, axes, reach.axes)

    @cached_property
    def _lattice(self) -> Cubature:
        return Cubature.around(self.domain, self._surfaces(), _PANELS.get(len(self.runs), 2))

    @cached_property
    def _line(self) -> Line | None:
        is_line = len(self.runs) == 1 and not self._reach.is_on_walls
        has_diagonal = bool(coordinates_in([self.function], Outer))
        if is_line and (self._ends or has_diagonal or coordinates_in([self.function], Coordinate)):
            return Line(self, self._reach, self._ends, has_diagonal, self._lattice)
        return None

    def sums(self, places: Array, cubature: Cubature | None, count: int, is_fine: bool) -> Sums:
        if self._line is None:
            return (cubature or self._lattice).sums(places, self._reach, count)
        return self._line.sums(places, cubature or self._lattice, count, is_fine)

    @cached_property
    def _typical(self) -> tuple[Sample, float]:
        """A few of its points at some place, and the measure that they stand for."""
        place = self.domain.fixed_points(1, Stream.PROBE).numpy()
        extra = self._reach.parts.partition.surfaces if self._reach.parts else ()
        nodes = Cubature.around(self.domain, extra, 1).sums(place, self._reach, 8).nodes
        if not len(nodes.weights):
            raise ProblemError(f"{self.name!r} has no points to integrate over.")
        chosen = nodes.at((np.array(_SHARES) * len(nodes.weights)).astype(int))
        sample = Sample(torch.from_numpy(chosen.points), torch.from_numpy(chosen.normals))
        return sample, nodes.weights.sum().item()

    def supposed(self, state: State) -> Tensor:
        outer, (typical, measure) = state.sample.points, self._typical
        runs = to_device(np.isin(range(outer.shape[1]), self.runs), outer, torch.bool)
        typical, values = typical.to(outer), []
        for share, point, normal in zip(_SHARES, typical.points, typical.normals, strict=True):
            weight: Tensor | float = measure
            if self._ends:
                low, high = (end.at(outer) for end in self._ends)
                point, weight = torch.lerp(low, high, share)[:, None], high - low
            sample = Summands(torch.where(runs, point, outer), normal.expand_as(outer), outer)
            there = State(sample, state.derivative_set, state.stack, state.unknowns)
            values.append(weight * self.function.column(there))
        return torch.stack(values).mean(dim=0)


class Displaced(Summed):
    """A function with some coordinates replaced by those of a `place`."""

    def __init__(
        self, name: str, context: Context, function: Expression, place: Mapping[int, Expression]
    ) -> None:
        domain, self._place = context.domain, place
        axes = set(range(len(domain.axes))) - place.keys()
        super().__init__(
            name, domain, function, axes | coordinates_in([*place.values()], Coordinate), ()
        )
        self.moves = tuple(place)
        self._home = context.home_of(function.symbols.values())
        if not self.axes or isinstance(domain, Box):
            self._checked(domain.fixed_points(_PROBES, Stream.PROBE))

    def _moved(self, points: Tensor) -> Tensor:
        columns = enumerate(points.unbind(dim=1))
        return torch.stack(
            [self._place[a].at(points) if a in self._place else x for a, x in columns], 1
        )

    def _checked(self, points: Tensor) -> Tensor:
        moved = self._moved(points)
        is_inside = self.domain.contains(moved, MARGIN)
        is_inside &= self._home.holds(moved) if self._home else True
        for point in moved[~is_inside][:1]:
            raise ProblemError(
                f"{self.name!r} reads the fields at {self.domain.describe(point)}, which is "
                f"outside {self._home or self.domain}. Move that place in."
            )
        return moved

    def sums(self, places: Array, cubature: Cubature | None, count: int, is_fine: bool) -> Sums:
        points, each = self._checked(torch.from_numpy(places)).numpy(), np.arange(len(places))
        return Sums(Nodes(points, 0 * points, np.ones(len(each)), each), each, each)

    def supposed(self, state: State) -> Tensor:
        sample = Sample.inside(self._moved(state.sample.points))
        return self.function.column(
            State(sample, state.derivative_set, state.stack, state.unknowns)
        )
