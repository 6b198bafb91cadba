"""Derived quantities that read the fields at other points: integrals, and values elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import as_listed, normalised
from flowpinn.errors import ProblemError
from flowpinn.geometry import END, MARGIN, START, TIME, Box, Domain, Sample, Stream
from flowpinn.geometry.cubature import Cubature, Nodes, Reach, Sums
from flowpinn.geometry.parts import listed_names
from flowpinn.geometry.solids.charts import Array
from flowpinn.geometry.surfaces import Surface
from flowpinn.problem.context import Context, Names
from flowpinn.problem.expression import Expression, Value, by_names
from flowpinn.problem.spread import Spread, Summed
from flowpinn.problem.symbols import Coordinate, Outer, State, Summands, Symbol, has_normals
from flowpinn.transfer import to_device

Surfaces: TypeAlias = Callable[[], Sequence[Surface]]
"""Gives those on which a problem is not smooth, which are known only once it is bound."""

_PANELS = {1: 8, 2: 4}  # for a flow, along each of so many axes; more axes get two
_SHARES = (0.23, 0.57, 0.89)  # of an integral's points, which stand for all in a made-up state
# Towards a kernel's diagonal, each piece is a quarter of the last, and after so many the rest is
# summed as a geometric series. The verdict takes one more, and so sees what that misses.
_LEVELS = 13
_ROUNDINGS = 1e7  # so many numbers must lie across the last piece
_SMOOTH = 1e-11  # a kernel that those pieces change by less does without them
_DIVERGENT = 0.99  # pieces that shrink no faster have no sum
_PROBES = 64


class Quantity(ABC):
    """A derived quantity that is not a plain function of the names."""

    inside: Names | None = None

    @abstractmethod
    def define(self, name: str, context: Context, surfaces: Surfaces) -> Expression:
        """Resolve every name, or raise `ProblemError`."""


class Integral(Quantity):
    """The integral of a name or of a function of the names: `derived={"mass": Integral("c")}`.

    Args:
        over: the axes that it runs along, by default those of space. It is a function of the
            others. For a kernel, a dict gives each a second name: with `over={"x": "s"}`, the
            function may ask for both x and s, and reads the fields at s.
        on: a boundary or a list of them, over which it runs in place of the interior.
        inside: the parts of a shape to which it keeps.
        limits: along a single axis, its two ends. Each is a number or a function of the
            coordinates, as in `limits=(0, lambda t: t)`.
    """

    def __init__(
        self,
        function: str | Value,
        over: Names | Mapping[str, str] | None = None,
        on: Names | None = None,
        *,
        inside: Names | None = None,
        limits: tuple[Value, Value] | None = None,
    ) -> None:
        self.function, self.over, self.on = function, over, on
        self.inside, self.limits = inside, limits

    def define(self, name: str, context: Context, surfaces: Surfaces) -> Expression:
        domain, vocabulary = context.domain, context.vocabulary
        named = self.over if isinstance(self.over, Mapping) else {}
        over = (
            domain.space_axes or [TIME]
            if self.over is None
            else listed_names([*named] or self.over)
        )
        axes = {_axis(domain, each) for each in over}
        aliases = dict[str, Symbol]()
        for axis, second in named.items():
            if not (isinstance(second, str) and second.isidentifier()) or second in vocabulary:
                raise ProblemError(
                    f"the second name of {axis} must be a new one, as in over={{{axis!r}: 's'}}, "
                    f"not {second!r}."
                )
            at = _axis(domain, axis)
            aliases |= {normalised(axis): Outer(at), normalised(second): Coordinate(at)}
        function = self.function
        function = by_names([function], torch.clone) if isinstance(function, str) else function
        integrand = Expression(function, vocabulary, aliases)
        reach = reach_of(context, integrand, axes, self.on, self.inside)
        return Expression.of_symbol(
            name, _Integral(name, domain, integrand, reach, self._ends(context, reach), surfaces)
        )

    def _ends(self, context: Context, reach: Reach) -> list[Expression]:
        if self.limits is None:
            return []
        is_pair = isinstance(self.limits, tuple | list) and len(self.limits) == 2
        ends = [Expression.of(end, context.vocabulary) for end in self.limits] if is_pair else []
        is_plain = len(reach.axes) == 1 and not reach.is_on_walls
        if not (ends and is_plain and all(end.is_fixed for end in ends)):
            raise ProblemError(
                "limits are two numbers or functions of the coordinates, for an integral over one "
                "axis, as in over='t', limits=(0, lambda t: t)."
            )
        return ends


def reach_of(
    context: Context, integrand: Expression, axes: set[int], on: Names | None, inside: Names | None
) -> Reach:
    """Where an integral runs. On a boundary, that is all along the boundary."""
    domain, symbols = context.domain, integrand.symbols.values()
    parts = context.home(symbols, inside, on="")
    region, joint = ((), None) if on is None else context.boundary(on, parts)
    if ends := {START, END}.intersection(region):
        if len(region) > len(ends) or joint:
            raise ProblemError("an end of time and a wall have no common measure. Take each alone.")
        axes = axes | {domain.axes.index(TIME)}
    if on is not None:
        axes = axes | {*map(domain.axes.index, domain.space_axes)}
    if has_normals(symbols) and (on is None or ends):
        raise ProblemError("a normal exists only on a boundary in space. Name one with on=.")
    return Reach(tuple(sorted(axes)), region, joint, parts)


class At(Quantity):
    """A name or a function of the names, with some coordinates fixed: `At("c", x=0)`.

    It is a function of the others. A position may be a function of the coordinates too, as in
    `At("u", x=lambda x: 1 - x)`.
    """

    def __init__(self, function: str | Value, /, **place: Value) -> None:
        self.function, self.place = function, place

    def define(self, name: str, context: Context, surfaces: Surfaces) -> Expression:
        domain, vocabulary = context.domain, context.vocabulary
        function = Expression.of(self.function, vocabulary)
        place = {_axis(domain, a): Expression(at, vocabulary) for a, at in self.place.items()}
        if not place or not all(position.is_fixed for position in place.values()):
            raise ProblemError(
                "fp.At needs a number or a function of the coordinates for some axes, as in "
                f"fp.At(…, {domain.axes[-1]}=0)."
            )
        if has_normals(function.symbols.values()):
            raise ProblemError("fp.At has no normal. Name the derivative by its axis.")
        return Expression.of_symbol(name, _At(name, context, function, place))


def _axis(domain: Domain, name: str) -> int:
    domain.check_axes([name := as_listed(name, domain.axes)])
    return domain.axes.index(name)


def _coordinates(expressions: Sequence[Expression], kind: type[Coordinate | Outer]) -> set[int]:
    return {s.axis for each in expressions for s in each.symbols.values() if isinstance(s, kind)}


class _Integral(Summed):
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
        outer, others = (
            _coordinates([function], Outer),
            set(range(len(domain.axes))) - {*reach.axes},
        )
        self._has_diagonal = len(reach.axes) == 1 and bool(outer) and not reach.is_on_walls
        axes = others | outer | _coordinates(ends, Coordinate)
        super().__init__(name, domain, function, axes, reach.axes)

    @cached_property
    def lattice(self) -> Cubature:
        return Cubature.around(self.domain, self._surfaces(), _PANELS.get(len(self.runs), 2))

    def sums(self, places: Array, cubature: Cubature | None, count: int, is_fine: bool) -> Sums:
        cubature, ratio = cubature or self.lattice, self._ratio
        if ratio is None:
            return self._graded(places, cubature, count, np.empty(0))
        found = self._graded(places, cubature, count, steps := self._steps(_LEVELS + is_fine))
        offsets, ends = self._offsets(places, found), self._limits(torch.from_numpy(places)).numpy()
        gaps = ends - places[:, self.runs]
        # Only on a side of the diagonal where the last two pieces are whole.
        is_whole = (
            np.where(offsets > 0, gaps.max(1)[found.sums], -gaps.min(1)[found.sums]) > steps[-2]
        )
        is_whole &= (gaps.prod(axis=1) <= 0)[found.sums]
        tails = np.select(
            [abs(offsets) < steps[-1], abs(offsets) < steps[-2]], [0, 1 / (1 - ratio)], 1
        )
        return found._replace(factors=found.factors * np.where(is_whole, tails, 1))

    def _steps(self, levels: int) -> Array:
        """The falling distances from the diagonal at which its rule breaks."""
        low, high = self.domain.bounds[self.domain.axes[self.runs[0]]]
        most = np.log((high - low) / (_ROUNDINGS * np.spacing(max(-low, high)))) / np.log(4)
        fewer = min(int(most) - _LEVELS - 1, 0)
        return (high - low) * 4.0 ** -np.arange(1, max(levels + fewer, 3) + 1)

    def _offsets(self, places: Array, found: Sums) -> Array:
        """Those of each term from the diagonal."""
        return found.nodes.points[found.picks, self.runs[0]] - places[found.sums, self.runs[0]]

    def _graded(self, places: Array, cubature: Cubature, count: int, steps: Array) -> Sums:
        if not (self._ends or self._has_diagonal):
            return cubature.sums(places, self._reach, count)
        (axis,) = self.runs
        low, high = self.domain.bounds[self.domain.axes[axis]]
        edges = ends = self._limits(torch.from_numpy(places)).numpy()
        if (beyond := ~(abs(ends - (low + high) / 2) <= (0.5 + MARGIN) * (high - low))).any():
            raise ProblemError(
                f"a limit of {self.name!r} is {ends[beyond][0]:g}, outside its axis. Keep it in "
                f"with clamp({low:g}, {high:g})."
            )
        if self._has_diagonal:
            around = places[:, axis, None] + np.r_[-steps, 0, steps]
            edges = np.c_[ends, around.clip(ends.min(1)[:, None], ends.max(1)[:, None])]
        found = cubature.sums(places, self._reach, count, np.sort(edges, axis=1))
        return found._replace(factors=np.sign(ends[:, 1] - ends[:, 0])[found.sums])

    def _limits(self, points: Tensor) -> Tensor:
        """The two ends `(N, 2)` along its one axis."""
        if self._ends:
            return torch.stack([end.at(points) for end in self._ends], dim=1)
        bounds = self.domain.bounds[self.domain.axes[self.runs[0]]]
        return to_device(bounds, points).expand(len(points), 2)

    @cached_property
    @torch.no_grad()
    def _ratio(self) -> float | None:
        """By which the pieces towards the diagonal shrink; None if a plain rule serves there."""
        if not self._has_diagonal:
            return None
        points, steps = self.domain.fixed_points(len(_SHARES), Stream.PROBE), self._steps(_LEVELS)
        totals = []
        for own in (steps[:0], steps):
            sums = self._graded(points.numpy(), self.lattice, 12, own)
            spread = Spread.of(self, points, torch.arange(len(points)), sums)
            shape = len(self.derivative_set), len(sums.nodes.points), self.fields
            state = spread.state(points.new_full(shape, 0.5), None, None)
            totals.append(spread.totals(state))
        if torch.allclose(*totals, rtol=0, atol=_SMOOTH * totals[1].abs().max().item()):
            return None
        rings = np.searchsorted(-steps, -abs(self._offsets(points.numpy(), sums)))
        *_, outer, inner, _ = np.bincount(rings, spread.summands(state).abs(), len(steps) + 1)
        if inner > _DIVERGENT * outer:
            raise ProblemError(
                f"the kernel of {self.name!r} is too singular to integrate. Subtract its "
                "singularity, or integrate by parts."
            )
        return inner / outer if outer else 0.25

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
                low, high = self._limits(outer).unbind(dim=1)
                point, weight = torch.lerp(low, high, share)[:, None], high - low
            sample = Summands(torch.where(runs, point, outer), normal.expand_as(outer), outer)
            there = State(sample, state.derivative_set, state.stack, state.unknowns)
            values.append(weight * self.function.column(there))
        return torch.stack(values).mean(dim=0)


class _At(Summed):
    def __init__(
        self, name: str, context: Context, function: Expression, place: Mapping[int, Expression]
    ) -> None:
        domain, self._place = context.domain, place
        axes = set(range(len(domain.axes))) - place.keys()
        super().__init__(
            name, domain, function, axes | _coordinates([*place.values()], Coordinate), ()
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
                f"{self.name!r} reads the fields at {self.domain.describe(point)}, which is outside "
                f"{self._home or self.domain}. Move that place in."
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
