"""Surfaces inside a domain, across which a solution may have a corner."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product

import torch
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.geometry import Domain, Sample, Sampler, Stream
from flowpinn.geometry.solids.charts import Array
from flowpinn.problem.balance import balances_in
from flowpinn.problem.conditions import Condition, Context
from flowpinn.problem.constraints import Constraint, Continuity, equations_in, lower_derivatives
from flowpinn.problem.expression import Expression, Value
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.symbols import Coordinate

_NEWTON_STEPS = 40
_FEWEST_STARTS = 64
_GAP = 1e-10  # in half widths, between the surface and the points on its two sides


class Interface(Condition):
    """A surface inside the domain, such as the joint of two materials.

    Each named quantity is the same on both sides of the surface where `level` is zero.

    `Interface(lambda x: x - 0.5, flux=lambda x, u_n: k(x) * u_n)`. The normal points to positive
    levels. Fields are continuous, and those that no quantity mentions stay smooth, or
    keep the flux of their `Conservation`.
    """

    def __init__(self, level: Value, /, **quantities: Value) -> None:
        self.level, self.quantities = level, quantities

    def bind(self, name: str, context: Context) -> "InterfaceConstraint":
        level = Expression(self.level, context.vocabulary)
        if not level.symbols or not level.is_fixed:
            raise ProblemError(
                "an Interface lies where a function of the coordinates is zero, with no field or "
                "unknown in it, as in fp.Interface(lambda x: x - 0.5, flux=…)."
            )
        matched = {
            label: Expression(quantity, context.vocabulary)
            for label, quantity in self.quantities.items()
        }
        if not matched or not all(quantity.field_symbols for quantity in matched.values()):
            raise ProblemError(
                "name what is the same on both sides, as a function of the fields: "
                "flux=lambda x, u_n: k(x) * u_n."
            )
        mentioned = {s.field for quantity in matched.values() for s in quantity.field_symbols}
        others = [at for at in range(len(context.vocabulary.fields)) if at not in mentioned]
        axes = [*map(context.domain.axes.index, level.symbols)]
        fluxes, equations = by_fluxes(context.equations, axes, mentioned)
        smooth = smoothness(context.vocabulary, equations, others, level.symbols)
        return InterfaceConstraint(name, context.domain, level, smooth | fluxes | matched)


def by_fluxes(
    equations: Sequence[Constraint], axes: Sequence[int], mentioned: set[int]
) -> tuple[dict[str, Expression], list[Constraint]]:
    """The normal flux of each law whose fields are not `mentioned`; and the equations, with those
    laws undifferentiated, since their fluxes take the place of their highest derivatives."""
    fluxes, lowered = dict[str, Expression](), list(equations)
    for law in balances_in(equations):
        if (flux := law.flux_across(axes)) is None:
            continue
        own = {symbol.field for symbol in flux.field_symbols}
        if own.isdisjoint(mentioned):
            fluxes[f"flux of {law.name}"], lowered[lowered.index(law)] = flux, law.undifferentiated
        elif own - mentioned and any(isinstance(s, Coordinate) for s in flux.symbols.values()):
            raise ProblemError(
                f"it mentions only some fields of the flux of {law.name!r}. Say what is continuous "
                "for all of them, or leave the interface out, and the law will find it."
            )
    return fluxes, lowered


def smoothness(
    vocabulary: Vocabulary,
    equations: Sequence[Constraint],
    fields: Iterable[int],
    axes: Iterable[str],
) -> dict[str, Expression]:
    """The derivatives along `axes` that may not jump if the equations are to hold across them."""
    equations = equations_in(equations)
    matched: dict[str, Expression] = {}
    for field, axis in product(fields, map(vocabulary.axes.index, axes)):
        slopes = lower_derivatives(equations, field, axis)[1:]  # a model's values never jump
        matched |= Expression.of_derivatives(field, slopes, vocabulary)
    return matched


class InterfaceConstraint(Continuity):
    """Continuity from just below to just above the surface on which `level` is zero."""

    is_stated = True
    jumping: frozenset[int] = frozenset()
    """The fields whose values need not be continuous."""
    positions: Array | None = None
    """The zeros of a level of one axis, if they are known."""

    def __init__(
        self, name: str, domain: Domain, level: Expression, matched: Mapping[str, Expression]
    ) -> None:
        super().__init__(name, domain, ("interface",), matched)
        self.level = level

    def sample(self, count: int, sampler: Sampler) -> Sample:
        domain = self.domain
        points = self._project(domain.sample((), max(count, _FEWEST_STARTS), sampler).points)
        if not len(points):  # a small surface, which few starts may all miss
            points = self._project(domain.fixed_points(64 * _FEWEST_STARTS, Stream.PROBE))
        if not len(points):
            raise ProblemError(
                f"the level of the interface is nowhere zero in {domain}. "
                "It must be smooth, and change sign across the interface."
            )
        if len(domain.axes) == 1:  # each zero is one point
            points = points.sort(dim=0).values
            apart = points.diff(dim=0, prepend=points[:1] - torch.inf) > self._gaps()
            points = points[apart[:, 0]]
        else:
            points = points[: max(count, 2)]
        return self.sides(points)

    def sides(self, points: Tensor) -> Sample:
        """The 2N points just beside points `(N, axes)` of the surface, the negative side first.

        Both sides have the normal in space that points to positive levels. Its component in time
        is minus the surface's speed.
        """
        domain = self.domain
        slopes = self._slopes(points)[1]
        shift = self._gaps() * torch.nn.functional.normalize(slopes * domain.half_widths, eps=0)
        in_space = slopes * torch.tensor([axis in domain.space_axes for axis in domain.axes])
        normals = (slopes / in_space.norm(dim=1, keepdim=True)).nan_to_num(0, 0, 0)
        return Sample(torch.cat([points - shift, points + shift]), normals.repeat(2, 1))

    def _gaps(self) -> Tensor:
        return _GAP * self.domain.half_widths + 1e-14 * self.domain.centre.abs()

    def _project(self, points: Tensor) -> Tensor:
        """Newton's method along the gradient. Keeps the points that settle inside the domain."""
        for _ in range(_NEWTON_STEPS):
            levels, slopes = self._slopes(points)
            direction = slopes * self.domain.half_widths**2
            step = direction * (levels / (slopes * direction).sum(dim=1))[:, None]
            points = points - step
            settled = (step.abs() < self._gaps() / 4).all(dim=1)
            if (settled | ~points.isfinite().all(dim=1)).all():
                break
        points = points[settled]
        return points[self.domain.contains(points)]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _slopes(self, points: Tensor) -> tuple[Tensor, Tensor]:
        points = points.detach().clone().requires_grad_()
        levels = self.level.at(points)
        if not levels.requires_grad:
            return levels, torch.zeros_like(points)
        return levels.detach(), torch.autograd.grad(levels.sum(), points)[0]
