"""The interfaces that a conservation law implies: where its flux jumps, that is continuous."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry import Domain, Sample
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.geometry.solids.solid import resolution
from flowpinn.problem.balance import Balance, balances_in
from flowpinn.problem.constraints import Constraint, equations_in, lower_derivatives
from flowpinn.problem.crossings import LEAST_JUMP, Crossings, apart
from flowpinn.problem.expression import Expression, by_names
from flowpinn.problem.interfaces import InterfaceConstraint, smoothness
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.projection import LevelFunction
from flowpinn.problem.switches import Switches
from flowpinn.problem.symbols import State


class FluxJump(InterfaceConstraint):
    """An interface that nobody stated. It may move, so its normals have a component in time."""

    def __init__(
        self, name: str, level: Expression, equations: Sequence[Constraint], vocabulary: Vocabulary
    ) -> None:
        axes, fields = [*map(vocabulary.axes.index, level.symbols)], range(len(vocabulary.fields))
        lowered = [e.undifferentiated if isinstance(e, Balance) else e for e in equations]
        matched = smoothness(vocabulary, lowered, fields, level.symbols)
        for balance in balances_in(equations):
            if flux := balance.flux_across(axes):
                matched[balance.name] = flux
        super().__init__(name, equations[0].domain, level, matched)
        self.jumping = frozenset(
            field for field in fields if not any(lower_derivatives(lowered, field, a) for a in axes)
        )

    def sides(self, points: Tensor) -> Sample:
        normals = torch.nn.functional.normalize(self._slopes(points)[1], eps=1e-300)
        return replace(super().sides(points), normals=normals.repeat(2, 1))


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
    switches_of: Callable[[Constraint], Sequence[Switches]],
) -> list[FluxJump]:
    """The surfaces across which a flux jumps for equal fields, unless an interface is stated."""
    balances = [balance for balance in balances_in(constraints) if switches_of(balance)]
    equations, domain = equations_in(constraints), constraints[0].domain
    interfaces = [each for each in constraints if isinstance(each, InterfaceConstraint)]
    fields, found = len(vocabulary.fields), list[FluxJump]()
    surveys = {b: Crossings(b, switches_of(b), fields, interfaces) for b in balances}
    for axis, (name, tolerance) in enumerate(resolution(domain.bounds).items() if surveys else ()):
        positions = np.sort([*_planes(surveys, axis, apart(vocabulary))])
        if len(positions := positions[np.diff(positions, prepend=-np.inf) > tolerance]):
            level = Expression(by_names([name], _alternating(positions, domain, name)), vocabulary)
            found.append(_Planes(f"flux across {name}", level, equations, vocabulary))
            found[-1].positions = positions
    interfaces += found  # the surveys then pass over them
    for balance, survey in surveys.items():
        for curve, points, normals in survey.curves():
            if _jumps(balance, survey, points, normals, apart(vocabulary)).any():
                name, level = f"flux across surface {len(found) + 1}", _stated(curve, vocabulary)
                found.append(FluxJump(name, level, equations, vocabulary))
                interfaces.append(found[-1])
    return found


def _planes(surveys: Mapping[Balance, Crossings], axis: int, unknowns: Tensor) -> Iterator[float]:
    for balance, survey in surveys.items():
        if axis in survey.axes and len(positions := survey.planes(axis)):
            points = survey.on_lines(axis, positions)
            flat, normal = np.concatenate(points), np.eye(points.shape[2])[axis]
            jumps = _jumps(balance, survey, flat, np.tile(normal, (len(flat), 1)), unknowns)
            yield from positions[jumps.reshape(points.shape[:2]).any(axis=0)]


def _jumps(
    balance: Balance, survey: Crossings, points: Array, normals: Array, unknowns: Tensor
) -> Mask:
    def fluxes(state: State) -> Tensor:
        state = replace(state, unknowns=unknowns)
        parts = (part for f in balance.fluxes.values() for part in f.columns(state).values())
        return torch.stack([*parts], dim=1)

    jumps, sizes = survey.jumps(fluxes, points[:, None], normals[:, None])
    return np.asarray((jumps > LEAST_JUMP * sizes).any(axis=(1, 2)))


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
