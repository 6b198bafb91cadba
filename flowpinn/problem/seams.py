"""The surfaces on which a problem is not smooth, located exactly. On three axes, only planes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.geometry import START, TIME, Domain
from flowpinn.geometry.parts import Partition
from flowpinn.geometry.solids.charts import Array
from flowpinn.geometry.surfaces import Arc, Flat, Marks, Surface
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.contours import rough_levels
from flowpinn.problem.curves import follow
from flowpinn.problem.interfaces import InterfaceConstraint, JointConstraint, part_sign
from flowpinn.problem.passages import find_passages, segment
from flowpinn.problem.pins import Pinned
from flowpinn.problem.projection import LevelFunction, lengths
from flowpinn.problem.switches import StatedSwitch, Switches
from flowpinn.problem.zeros import MOST_ZEROS, rounded

MAX_LEVELS = 60  # so that a point's side of each fits in the bits of one integer
_MOST_BOXES = 10_000  # of a lattice without time, which must be solved all at once
_COINCIDENT = 1e-9  # in widths: ten times the distance at which planes are merged
_CLEAR = 1e-6  # in widths: beyond the distance by which a polyline strays from its curve


@dataclass(frozen=True)
class Level:
    """A surface that cells may be cut by, as the zero set of a function.

    Attributes:
        function: from CPU float64 points `(N, axes)` to values `(N,)`, whose sign tells the side.
            It is NaN outside the domain if the user's function refuses such points.
        surfaces: its zero set within the bounding box. Their normals point to positive values.
        interface: the stated interface, or None for a part or a switch of an equation.
    """

    function: Callable[[Tensor], Tensor]
    surfaces: Sequence[Surface]
    interface: InterfaceConstraint | None


@dataclass(frozen=True)
class Seams:
    """Where a solution may have a corner.

    Attributes:
        levels: each stated interface in order, each named part, and then the curved switches.
        flats: other planes on which cells should end, in order of axis and position. One from an
            initial condition has no length in time, and the others cross the bounding box.
    """

    levels: Sequence[Level]
    flats: Sequence[Flat]


def find_seams(
    constraints: Sequence[Constraint],
    switches_of: Callable[[Constraint], Sequence[Switches]],
    partition: Partition | None,
    planes: Sequence[tuple[int, float]],
) -> Seams:
    """The seams of a problem, which include its joints and these planes (axis, position).

    A constraint with too many to follow adds none of that kind.
    """
    domain = constraints[0].domain
    if obstacle := obstacle_to_seams(constraints, switches_of):
        raise ValueError(obstacle)
    interfaces = [each for each in constraints if isinstance(each, InterfaceConstraint)]
    if not (interfaces or partition or planes) and not any(map(switches_of, constraints)):
        return Seams((), ())
    if len(interfaces) > MAX_LEVELS:
        raise ProblemError(
            f"There are {len(interfaces)} interfaces, but {MAX_LEVELS} at most can be traced. "
            "State those with the same flux as one, whose level is zero on all of them."
        )
    survey = _Survey(domain)
    for interface in interfaces:
        if not isinstance(interface, JointConstraint):
            survey.add_interface(interface)
    if partition is not None:
        survey.add_parts(partition)
    survey.add_planes(planes)
    for constraint in sorted(constraints, key=lambda each: not each.is_equation):
        if switches := switches_of(constraint):
            add = survey.add_equation if constraint.is_equation else survey.add_condition
            add(constraint, switches)
    return Seams(tuple(survey.levels), tuple(flat for _, flat in sorted(survey.flats.items())))


def obstacle_to_seams(
    constraints: Sequence[Constraint], switches_of: Callable[[Constraint], Sequence[Switches]]
) -> str | None:
    """Why they cannot be traced; None if they can."""
    if len((domain := constraints[0].domain).axes) <= 2:
        return None
    if not domain.has_walls:
        return "On more than two axes, patches take a box of three, or a plane shape and one more."
    for constraint in constraints:
        level = constraint.level.symbols if isinstance(constraint, InterfaceConstraint) else ()
        is_curved = len(level) > 1 and not isinstance(constraint, JointConstraint)
        if is_curved or any(len(switch.axes) > 1 for switch in switches_of(constraint)):
            return f"On three axes, patches follow no curved jump, and {constraint.name!r} has one."
    return None


class _Survey:
    """The seams found so far, onto which any that coincide with them are moved."""

    def __init__(self, domain: Domain) -> None:
        self.levels: list[Level] = []
        self.flats: dict[tuple[int, float], Flat] = {}
        self._domain, self._marks = domain, Marks(domain.bounds)
        self._marks.add(wall for walls in domain.walls.values() for wall in walls)
        self._low, self._high = domain.bounding_box
        self._widths = self._high - self._low

    def add_interface(self, interface: InterfaceConstraint) -> None:
        switch = StatedSwitch(interface.level, self._domain)
        level, surfaces = LevelFunction(switch), list[Surface]()
        if len(switch.axes) == 1:
            positions = switch.positions if interface.positions is None else interface.positions
            for flat in (self._plane(*switch.axes, position) for position in positions):
                step = self._marks.tolerances * (np.arange(len(self._low)) == flat.axis)
                below, above = level.at((flat.low + flat.high) / 2 + np.array([-step, step]))
                surfaces.append(replace(flat, direction=1 if above > below else -1))
        else:
            for _, curves in rough_levels(switch, 1):
                surfaces += [surface for curve in curves for surface in follow(level, curve)]
        self.levels.append(Level(level, self._settled(surfaces), interface))

    def add_parts(self, partition: Partition) -> None:
        """A level for each part, which has the joints that lead into it from earlier ones."""
        if len(self.levels) + len(partition) > MAX_LEVELS:
            raise ProblemError(f"Patches tell up to {MAX_LEVELS} parts and interfaces apart.")
        for label in range(len(partition)):
            own = (partition.joint(*pair) for pair in partition.pairs if pair[1] == label)
            surfaces = [surface for joint in own for surface in joint.surfaces]
            self._marks.add(surfaces)
            self.levels.append(Level(partial(part_sign, partition, label), surfaces, None))

    def add_planes(self, planes: Sequence[tuple[int, float]]) -> None:
        self._add_flats([self._plane(*plane) for plane in planes])

    def add_equation(self, constraint: Constraint, switches: Sequence[Switches]) -> None:
        flats = [
            self._plane(*each.axes, position)
            for each in switches
            if len(each.axes) == 1
            for position in each.positions
        ]
        count = len(self.levels)
        for level, surfaces in self._curved(each for each in switches if len(each.axes) == 2):
            if not any(isinstance(surface, Arc) for surface in surfaces):
                flats += [self._plane(s.axis, s.position) for s in surfaces if isinstance(s, Flat)]
            elif len(self.levels) < MAX_LEVELS:
                self.levels.append(Level(level, surfaces, None))
            else:
                del self.levels[count:]
                break
        self._add_flats(flats)

    def add_condition(self, constraint: Constraint, switches: Sequence[Switches]) -> None:
        flats, is_time = [], np.equal(self._domain.axes, TIME)
        for piece, axis, position in self._passages(constraint, switches):
            flat = self._plane(axis, position)
            high = np.where(is_time & (piece == START), flat.low, flat.high)
            flats.append(replace(flat, high=high))
        self._add_flats(flats)

    def _passages(
        self, constraint: Constraint, switches: Sequence[Switches]
    ) -> Iterator[tuple[str, int, float]]:
        """Where a condition switches: the piece of its region, and an axis and a position on it."""
        if len(self._domain.axes) == 3:
            for piece, each in product(constraint.region, switches):
                yield from ((piece, each.axes[0], position) for position in each.positions)
        elif walls := self._walls(constraint):
            for each in switches:
                numbers, shares = find_passages(each, [_curve(wall) for _, wall in walls])
                for number, share in zip(numbers, shares, strict=True):
                    piece, wall = walls[number]
                    point, axis = _curve(wall)(np.array([share]))[0], self._course(wall, share)
                    yield piece, axis, self._rounded(axis, point[axis])

    def _walls(self, constraint: Constraint) -> list[tuple[str, Surface]]:
        """The curves on which a condition holds, each with the name of its piece."""
        if len(self._domain.axes) == 1:
            return []
        if isinstance(constraint, Pinned):
            lines = constraint.place.items() if len(constraint.place) == 1 else ()
            return [("", self._plane(self._domain.axes.index(a), at)) for a, at in lines]
        return constraint.walls

    def _course(self, wall: Surface, share: float) -> int:
        """The axis along which a wall mostly runs at that share of it."""
        if isinstance(wall, Flat):
            return 1 - wall.axis
        normals = wall.place(wall.parameters[:1] + share * np.ptp(wall.parameters))[1]
        return int(abs(normals[0] * self._widths).argmin())

    def _curved(
        self, switches: Iterable[Switches]
    ) -> Iterator[tuple[LevelFunction, list[Surface]]]:
        """Those that reach into the domain, and do not lie on a level that is already known."""
        for each in switches:
            for level, lazy in rough_levels(each, MAX_LEVELS + 1):
                curves = list(lazy)
                if curves and not self._is_known(np.concatenate(curves)):
                    surfaces = self._settled(s for curve in curves for s in follow(level, curve))
                    if any(map(self._enters, surfaces)):
                        yield level, surfaces

    def _is_known(self, points: Array) -> bool:
        for level in self.levels:
            if isinstance(level.function, LevelFunction):
                values, gradients = level.function.slopes(points)
                points = points[~(abs(values) <= _COINCIDENT * lengths(gradients))]
            else:  # the sign of a part
                steps = _COINCIDENT * np.r_[np.diag(self._widths), -np.diag(self._widths)]
                signs = np.array(
                    [level.function(torch.from_numpy(points + s)).numpy() for s in steps]
                )
                points = points[np.ptp(signs, axis=0) == 0]
            if not len(points):
                return True
        return False

    def _enters(self, surface: Surface) -> bool:
        """Whether it has the domain all around it somewhere, as one on a wall has not."""
        points = _curve(surface, exact=False)(np.linspace(0, 1, 1024))
        steps = _CLEAR * np.diag(self._widths)
        around = (points + np.concatenate([steps, -steps])[:, None]).reshape(-1, 2)
        return bool(self._domain.contains(torch.from_numpy(around)).view(4, -1).all(dim=0).any())

    def _settled(self, surfaces: Iterable[Surface]) -> list[Surface]:
        """The surfaces on round numbers and known planes, less those that lie on the bounds."""
        surfaces = list(surfaces)
        flats = (surface for surface in surfaces if isinstance(surface, Flat))
        self._marks.add(self._plane(f.axis, self._rounded(f.axis, f.position)) for f in flats)
        aligned = (self._marks.aligned(each) for each in surfaces)
        return [each for each in aligned if isinstance(each, Arc) or self._is_inner(each)]

    def _add_flats(self, flats: Sequence[Flat]) -> None:
        merged = dict(self.flats)
        self._marks.add(flats)
        for flat in (self._marks.aligned(each) for each in flats):
            known = merged.get(key := (flat.axis, flat.position))
            if self._is_inner(flat) and (known is None or (known.high < flat.high).any()):
                merged[key] = flat
        counts = [sum(axis == at for axis, _ in merged) for at in range(len(self._low))]
        boxes = 0 if TIME in self._domain.axes else math.prod(count + 1 for count in counts)
        if max(counts) <= MOST_ZEROS and boxes <= _MOST_BOXES:
            self.flats = merged

    def _plane(self, axis: int, position: float) -> Flat:
        return Flat.across(axis, position, self._low, self._high)

    def _rounded(self, axis: int, position: float) -> float:
        return rounded(np.array([position]), self._low[axis], self._high[axis]).item()

    def _is_inner(self, flat: Flat) -> bool:
        return self._low[flat.axis] < flat.position < self._high[flat.axis]


def _curve(surface: Surface, exact: bool = True) -> Callable[[Array], Array]:
    """From shares `(N,)` of a surface of two axes to its points."""
    if isinstance(surface, Flat):
        return segment(surface.low, surface.high)
    first, span = surface.parameters[0], np.ptp(surface.parameters)
    if exact:
        return lambda shares: surface.place(first + shares * span)[0]
    return lambda shares: surface.at(first + shares * span)
