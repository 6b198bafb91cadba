"""The interfaces that a conservation law implies: where its flux switches, that is continuous.

Every switch counts, since whether it is a jump may depend on fields and unknowns yet to be found.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry import Domain
from flowpinn.geometry.solids.charts import Array
from flowpinn.geometry.solids.solid import resolution
from flowpinn.problem.balance import balances_in
from flowpinn.problem.constraints import Constraint, equations_in, lower_derivatives
from flowpinn.problem.context import Context
from flowpinn.problem.crossings import Crossings
from flowpinn.problem.expression import Expression, by_names
from flowpinn.problem.interfaces import InterfaceConstraint, by_fluxes, smoothness
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.projection import LevelFunction
from flowpinn.problem.switches import Switches


class FluxJump(InterfaceConstraint):
    """An interface that nobody stated."""

    is_stated = False

    def __init__(
        self, name: str, level: Expression, equations: Sequence[Constraint], vocabulary: Vocabulary
    ) -> None:
        axes, fields = [*map(vocabulary.axes.index, level.symbols)], range(len(vocabulary.fields))
        fluxes, lowered = by_fluxes(equations, axes, mentioned=set())
        matched = smoothness(vocabulary, lowered, fields, level.symbols) | fluxes
        super().__init__(name, equations[0].domain, level, matched)
        self.jumping = frozenset(
            field for field in fields if not any(lower_derivatives(lowered, field, a) for a in axes)
        )


class _Planes(FluxJump):
    """All those across one axis, of which each gets as many points, however thin its layer."""

    def _project(self, points: Tensor) -> Tensor:
        assert self.positions is not None
        (axis,), count = map(self.domain.axes.index, self.level.symbols), len(self.positions)
        points = points.repeat(-(-count // len(points)), 1)
        points[:, axis] = torch.from_numpy(self.positions)[torch.arange(len(points)) % count]
        return points[self.domain.contains(points)]


@torch.no_grad()
def flux_jumps(
    constraints: Sequence[Constraint],
    vocabulary: Vocabulary,
    surveyed: Context,
    switches_of: Callable[[Constraint], Sequence[Switches]],
) -> list[FluxJump]:
    """The surfaces on which a flux across them switches, unless an interface is stated there.

    The fluxes are read from the equations of `surveyed`.
    """
    equations, domain = equations_in(constraints), constraints[0].domain
    interfaces = [each for each in constraints if isinstance(each, InterfaceConstraint)]
    surveys, found = list[tuple[int, Crossings]](), list[FluxJump]()
    for law in balances_in(surveyed.equations):
        for axis, flux in law.fluxes.items():
            if own := [s for s in switches_of(law) if s.function is flux and axis in s.axes]:
                fields = len(surveyed.vocabulary.fields)
                surveys.append((axis, Crossings(law, own, fields, interfaces)))
    for axis, (name, tolerance) in enumerate(resolution(domain.bounds).items()):
        planes = [_planes(survey, axis) for along, survey in surveys if along == axis]
        positions = np.sort(np.concatenate([*planes, []]))
        if len(positions := positions[np.diff(positions, prepend=-np.inf) > tolerance]):
            level = Expression(by_names([name], _alternating(positions, domain, name)), vocabulary)
            found.append(_Planes(f"flux across {name}", level, equations, vocabulary))
            found[-1].positions = positions
    interfaces += found  # the surveys then pass over them
    for _, survey in surveys:
        for curve, points, normals in survey.curves():
            if survey.is_new(points, normals).any():
                name, level = f"flux across surface {len(found) + 1}", _stated(curve, vocabulary)
                found.append(FluxJump(name, level, equations, vocabulary))
                interfaces.append(found[-1])
    return found


def _planes(survey: Crossings, axis: int) -> Array:
    if not len(positions := survey.planes(axis)):
        return positions
    points = survey.on_lines(axis, positions)
    is_new = survey.is_new(np.concatenate(points), np.eye(points.shape[2])[axis])
    return positions[is_new.reshape(points.shape[:2]).any(axis=0)]


def _alternating(positions: Array, domain: Domain, axis: str) -> Callable[[Tensor], Tensor]:
    """A level that is an arch of a sine between each plane and the next, with alternating signs."""
    knots = np.r_[domain.bounds[axis][0], positions, domain.bounds[axis][1]]
    phases = np.pi * np.r_[-0.25, np.arange(len(positions)), len(positions) - 0.75]
    return partial(_sine, np.stack([knots[:-1], phases[:-1], np.diff(phases) / np.diff(knots)]))


def _sine(pieces: Array, x: Tensor) -> Tensor:
    starts, phases, rates = x.new_tensor(pieces)
    piece = torch.bucketize(x.detach().contiguous(), starts[1:], right=True)
    return torch.sin(phases[piece] + rates[piece] * (x - starts[piece]))


def _stated(curve: LevelFunction, vocabulary: Vocabulary) -> Expression:
    """A switch as a user would have written it, a function of the coordinates that it reads."""
    axes, centre = curve.switches.axes, curve.switches.domain.centre.tolist()

    def level(*columns: Tensor) -> Tensor:
        own = dict(zip(axes, columns, strict=True))
        every = (own.get(axis, torch.full_like(columns[0], at)) for axis, at in enumerate(centre))
        return curve(torch.stack([*every], dim=1))

    return Expression(by_names([vocabulary.axes[axis] for axis in axes], level), vocabulary)
