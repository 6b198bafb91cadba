"""Where an equation's coefficients or forcing jump, on planes across one axis."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry import Domain
from flowpinn.geometry.solids.solid import resolution
from flowpinn.problem.constraints import Constraint, equations_in
from flowpinn.problem.crossings import LEAST_JUMP, Crossings
from flowpinn.problem.expression import Expression
from flowpinn.problem.interfaces import InterfaceConstraint, smoothness
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.switches import Switches
from flowpinn.problem.symbols import State

MAX_BREAKS = 12  # on one axis; more are left to the network
_SPAN_NODES = 32  # along a line, which show how much a residual varies on it
_ROUNDING = 1e-13  # of a residual: a change that two spellings of one value may differ by
_SAME = 1e-9  # in half widths


class Break(NamedTuple):
    """A plane across which an equation jumps: where the coordinate `axis` is `position`."""

    axis: str
    position: float

    def level(self, vocabulary: Vocabulary) -> Expression:
        return Expression.of_name(self.axis, vocabulary, less=self.position)

    def cuts(self, domain: Domain) -> bool:
        """Whether it has the domain on both sides, as it may not have a window of time."""
        low, high = domain.bounds[self.axis]
        return min(self.position - low, high - self.position) > _SAME * (high - low)

    def __str__(self) -> str:
        return f"{self.axis}={self.position:.6g}"


@torch.no_grad()
def find_breaks(
    constraints: Sequence[Constraint],
    vocabulary: Vocabulary,
    switches_of: Callable[[Constraint], Sequence[Switches]],
) -> tuple[Break, ...]:
    """The planes across which a residual jumps for equal fields, unless an interface lies there."""
    domain = constraints[0].domain
    interfaces = [each for each in constraints if isinstance(each, InterfaceConstraint)]
    planes: dict[str, list[float]] = {name: [] for name in domain.axes}
    for equation in filter(switches_of, equations_in(constraints)):
        crossings = Crossings(equation, switches_of(equation), len(vocabulary.fields), interfaces)
        for axis in crossings.axes:
            planes[domain.axes[axis]] += _jumping_planes(equation, crossings, axis)
    found: list[Break] = []
    for name, tolerance in resolution(domain.bounds).items():
        positions = np.sort(planes[name])
        distinct = positions[np.diff(positions, prepend=-np.inf) > tolerance].tolist()
        found += [Break(name, at) for at in distinct] if len(distinct) <= MAX_BREAKS else []
    return tuple(found)


def strips(domain: Domain, breaks: Sequence[Break]) -> list[tuple[str, float, float]]:
    """(axis, start, end) of each stretch that the breaks cut an axis into."""
    found = []
    for axis, (low, high) in domain.bounds.items():
        if cuts := sorted({b.position for b in breaks if b.axis == axis and b.cuts(domain)}):
            found += [(axis, start, end) for start, end in pairwise([low, *cuts, high])]
    return found


def smoothness_constraints(
    constraints: Sequence[Constraint], vocabulary: Vocabulary, breaks: Sequence[Break]
) -> list[InterfaceConstraint]:
    """What keeps a model with corners at `breaks` as smooth as the equations say."""
    fields, domain = range(len(vocabulary.fields)), constraints[0].domain
    return [
        InterfaceConstraint(f"smooth at {each}", domain, each.level(vocabulary), matched)
        for each in breaks
        if (matched := smoothness(vocabulary, constraints, fields, [each.axis]))
        and each.cuts(domain)
    ]


def _jumping_planes(equation: Constraint, crossings: Crossings, axis: int) -> list[float]:
    """Of the planes on which an equation switches, those where a residual is not continuous."""
    if not len(positions := crossings.planes(axis)):
        return []

    def residuals(state: State) -> Tensor:
        return torch.stack([*equation.residuals(state).values()], dim=1)

    nodes = np.linspace(*equation.domain.inner_ends(axis), _SPAN_NODES)
    points = crossings.on_lines(axis, np.r_[nodes, positions])
    along = crossings.evaluate(residuals, points[:, : len(nodes)])
    spans = np.nan_to_num(np.fmax.reduce(along, axis=1) - np.fmin.reduce(along, axis=1))
    jumps, sizes = crossings.jumps(
        residuals, points[:, len(nodes) :], np.eye(points.shape[2])[axis]
    )
    real = (jumps > LEAST_JUMP * spans[:, None]) & (jumps > _ROUNDING * sizes)
    return positions[real.any(axis=(0, 2))].tolist()
