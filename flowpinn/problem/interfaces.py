"""Surfaces inside a domain, across which a solution may have a corner or a jump."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product

import torch
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.geometry import Domain, Sample, Sampler, Stream
from flowpinn.geometry.parts import Partition
from flowpinn.geometry.solids.charts import Array
from flowpinn.problem.balance import balances_in
from flowpinn.problem.constraints import Constraint, Continuity, equations_in, lower_derivatives
from flowpinn.problem.context import Context
from flowpinn.problem.expression import Expression, by_names
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.symbols import Coordinate, State

_NEWTON_STEPS = 40
_FEWEST_STARTS = 64
_GAP = 1e-10  # in half widths, between the surface and the points on its two sides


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
        matched |= Expression.of_derivatives(field, slopes, vocabulary.stored)
    return matched


class InterfaceConstraint(Continuity):
    """Continuity from just below to just above the surface on which `level` is zero."""

    is_stated = True
    jumping: frozenset[int] = frozenset()
    """The fields whose values need not be continuous."""
    is_cut = False
    """Whether a stated field jumps there, so that even a flow must be able to."""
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


class JointConstraint(InterfaceConstraint):
    """Continuity from one part of a shape into another, which have these `labels`.

    Its level is 1 in the second and -1 elsewhere. Whatever is continuous, even a value, is matched.
    """

    is_cut = True

    def __init__(
        self,
        name: str,
        context: Context,
        labels: tuple[int, int],
        matched: Mapping[str, Expression],
    ) -> None:
        assert context.partition is not None
        self.partition, self.labels, domain = context.partition, labels, context.domain
        self.between = self.partition.joint(*labels)
        level = Expression(by_names(domain.axes, self._side), context.vocabulary)
        super().__init__(name, domain, level, matched)
        self.jumping = frozenset(range(len(context.vocabulary.fields)))

    def _side(self, *columns: Tensor) -> Tensor:
        return part_sign(self.partition, self.labels[1], torch.stack(columns, dim=1))

    def sample(self, count: int, sampler: Sampler) -> Sample:
        return self.around(self.between.sample(count, sampler))

    def around(self, sample: Sample) -> Sample:
        """The 2N points just beside those of a sample of the joint, the first part's first."""
        return Sample.join([self.between.beside(sample, side) for side in (-1, 1)])


def part_sign(partition: Partition, label: int, points: Tensor) -> Tensor:
    """1 for each of `(N, axes)` points that lies in a part, and otherwise -1."""
    return 2 * (partition.label_tensor(points) == label).to(points) - 1


class Sided(Expression):
    """A quantity of a `Continuity` that has another formula on each side."""

    def __init__(self, first: Expression, second: Expression) -> None:
        self._sides, self.symbols = (first, second), first.symbols | second.symbols

    def __call__(self, state: State) -> dict[str, Tensor]:
        half = len(state.sample.points) // 2
        halves = state.rows(slice(half)), state.rows(slice(half, None))
        first, second = (side.columns(own) for side, own in zip(self._sides, halves, strict=True))
        if first.keys() != second.keys():
            raise ProblemError("its two sides have different numbers of values, or other labels.")
        return {label: torch.cat([first[label], second[label]]) for label in first}
