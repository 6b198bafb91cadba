"""Solving on the whole domain at once: fit, mark the cells that are too coarse, and split them."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowpinn.adaptive.budget import Left
from flowpinn.adaptive.marking import Indicators
from flowpinn.adaptive.newton import Fit
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.signs import clipped, shortfall
from flowpinn.adaptive.strategy import OF_SIZE, TIGHTEST, Strategy
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.patches.collocation import Collocation
from flowpinn.patches.linearisation import Scaling
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.peaks import peaks
from flowpinn.patches.probes import Piecewise
from flowpinn.solution import StopReason

_STEPS = 12  # of Gauss-Newton on one mesh
_NEAR_STEPS = 4  # a fit that needs more has wandered, and may have come to another solution
_BULK = 0.02  # of the largest error: smaller ones may only be its echo, and wait for the next round
_SINGULAR_BULK = 0.25  # the same for a singular point, whose echo fills the whole field
_LEVELS = 2  # more halvings towards a singular point, which gains little from each
_ON_THE_WAY = 1e-3  # the tolerance while some residuals are still forgiven
_SHORTEST_STRIDE = 1e-3  # of the way from the first guess, at which that way has come to an end
_NEGATIVE = 1e-4  # of a field's size; less may be the error of coarse cells
_PATIENCE = 12  # rounds in which the largest error must halve
_NEW = 10.0  # an error so many times all before it has just been found, and gets those rounds anew


@dataclass(frozen=True, kw_only=True)
class Refinement(Strategy):
    """The state of a solve on the whole domain.

    Where Gauss-Newton does not get there from the first guess `origin`, it goes by way of easier
    problems, in which a share of that guess's residuals is forgiven. From a constant guess, that
    turns up the boundary values and the sources, as one would a Reynolds number.

    Attributes:
        forgiven, stride: the share that `guess` is solved for, and by how much it is to fall next.
        may_wander: whether a stride may take all the steps of a fit, since short ones have failed.
        may_turn: whether a positive solution is still looked for; see `signs.py`.
        errors: the largest error of each round.
        reached: the tolerance that the last round met, which may be less than was asked for.
        is_singular: whether singular cells then had errors near that tolerance.
        singular_weight: how many times their errors count. How far those reach depends on the kind
            of point, so it is learnt from the verdict.
    """

    origin: Piecewise
    forgiven: float = 1.0
    stride: float = 1.0
    may_wander: bool = False
    may_turn: bool = True
    errors: tuple[float, ...] = ()
    reached: float = math.inf
    is_singular: bool = False
    singular_weight: float = 1.0

    def advanced(self, setting: Setting) -> Self:
        before, forgiven = setting.budget.left(), self.forgiven - self.stride
        forgiven = forgiven if forgiven > _SHORTEST_STRIDE / 2 else 0.0
        collocation, vector = self._collocated(setting)
        tolerance, scaling = self.slackened(setting), Scaling(self.sizes)
        if forgiven:
            heads = self.origin.on(setting.trunk, collocation.mesh.cells)
            origin = collocation.vector(heads, self.shifts)
            tolerance, scaling = _ON_THE_WAY, replace(scaling, origin=origin, forgiven=forgiven)
        steps = _NEAR_STEPS if self.forgiven and not self.may_wander else _STEPS
        fit = setting.fit(collocation, vector, scaling, tolerance, steps)
        if self.forgiven and not (fit.converged or setting.budget.cuts_fit_short()):
            return self._retreated(fit)
        if not fit.residual.isfinite().all():
            return replace(self, ended=StopReason.DIVERGED, detail=fit.fault)
        state = replace(self, forgiven=forgiven, stride=2 * self.stride)
        if not forgiven and self.may_turn and fit.factorisations > 1:  # so it is not linear
            fit, state = state._turned(setting, fit, tolerance)
        state = state._solved(setting, fit)
        allowed = tolerance / state._shares(setting)
        indicators = setting.indicators(fit, state.sizes, allowed, points=self.points)
        finer = state._split(setting, indicators, tolerance, before)
        return finer or state._met(setting, indicators, tolerance, is_last=not forgiven)

    def tightened(self, setting: Setting, factor: float, sizes: Tensor) -> Self:
        state = replace(self, tolerance=self.slackened(setting), slack=1.0, ended=None)
        if self.is_singular and self.singular_weight == 1:
            return replace(state, singular_weight=1 / factor)
        least = self.least_sizes.minimum(OF_SIZE * sizes)
        return replace(state, tolerance=max(factor * self.reached, TIGHTEST), least_sizes=least)

    def fields(self, setting: Setting) -> Piecewise:
        return self.guess

    def _collocated(self, setting: Setting) -> tuple[Collocation, Tensor]:
        """The problem on the present boxes, and the guess as its vector."""
        mesh = Mesh.of(setting.layout, self.boxes)
        collocation = Collocation(mesh, setting.trunk, setting.unknowns, setting.samples.data)
        heads = self.guess.on(setting.trunk, mesh.cells)
        return collocation, collocation.vector(heads, self.shifts)

    def _solved(self, setting: Setting, fit: Fit) -> Self:
        return replace(
            self,
            guess=fit.fields,
            shifts=fit.linear.collocation.split(fit.vector)[1],
            boxes=fit.fields.cells.boxes,
            sizes=setting.sizes_of(fit, self.least_sizes),
            squares={term: peak.square for term, peak in peaks(fit.linear, fit.residual).items()},
        )

    def _turned(self, setting: Setting, fit: Fit, tolerance: float) -> tuple[Fit, Self]:
        """A fit with less of a negative part, if one lies near. If none does, no more is tried."""
        if (below := shortfall(fit, self.origin, self.sizes)) < _NEGATIVE:
            return fit, self
        collocation, vector = fit.linear.collocation, clipped(fit, self.origin)
        other = setting.fit(collocation, vector, Scaling(self.sizes), tolerance, _STEPS)
        if other.converged and shortfall(other, self.origin, self.sizes) < below / 2:
            return other, self
        return fit, replace(self, may_turn=False)

    def _retreated(self, fit: Fit) -> Self:
        stride = min(self.stride, self.forgiven) / 3
        if stride > _SHORTEST_STRIDE:
            return replace(self, stride=stride)
        if not self.may_wander:
            return replace(self, stride=1.0, may_wander=True)
        detail = f"it got {1 - self.forgiven:.0%} of the way from its first guess to the problem"
        detail += fit.fault and f", and then {fit.fault}"
        return replace(self, ended=StopReason.NO_DESCENT, detail=detail)

    def _shares(self, setting: Setting) -> Array:
        """What a unit error in each box adds to the error over the whole domain."""
        return np.sqrt((2 * self.boxes.halves / setting.layout.widths).prod(axis=1))

    def _met(
        self, setting: Setting, indicators: Indicators, tolerance: float, is_last: bool
    ) -> Self:
        parts = indicators.errors * self._shares(setting)
        return replace(
            self,
            errors=(),
            reached=min(parts.max().item(), tolerance),
            is_singular=bool((parts[indicators.is_singular] > _BULK * tolerance).any()),
            ended=StopReason.TOLERANCE if is_last else None,
        )

    def _split(
        self, setting: Setting, indicators: Indicators, tolerance: float, before: Left
    ) -> Self | None:
        """Split the boxes with the largest errors, as far as the time and the memory allow.

        `before` is what the budget had left before this round. None if no box is too coarse.
        """
        layout, boxes, foci = setting.layout, self.boxes, indicators.foci
        can_split = boxes.halves > layout.finest
        plain = indicators.errors * self._shares(setting) * can_split.any(axis=1)
        parts = plain * np.where(indicators.is_singular, self.singular_weight, 1)
        worst = parts.argmax()
        bulk = _SINGULAR_BULK if indicators.is_singular[worst] else _BULK
        # A cell that looks singular may itself be an echo, so its weight must not hide the cause.
        causes = plain / max(tolerance, _SINGULAR_BULK * plain.max())
        excess = np.maximum(parts / max(tolerance, bulk * parts[worst]), causes)
        marks = indicators.marks(excess) & can_split
        if not marks.any():
            return None
        is_new = parts[worst] > _NEW * max(self.errors, default=0)
        errors = (*(() if is_new else self.errors), parts[worst].item())
        where = layout.problem.domain.describe(torch.from_numpy(boxes.centres[worst]))
        stuck = replace(self, errors=errors, detail=f"its error is largest near {where}")
        if min(errors[-_PATIENCE:]) > min(errors[:-_PATIENCE], default=math.inf) / 2:
            return replace(stuck, ended=StopReason.STALLED)
        growth, limit = setting.budget.room(before)
        affordable = growth * len(boxes)
        marks = _within(marks, foci, parts, min(setting.most_cells, affordable) - len(boxes))
        if not marks.any():
            return replace(
                stuck, ended=limit if affordable < setting.most_cells else StopReason.LIMIT
            )
        finer = boxes.graded(marks, foci, indicators.delays, _LEVELS, layout.finest)
        is_point = marks.any(axis=1) & (np.count_nonzero(foci, axis=1) == 2)
        corners = np.where(foci > 0, boxes.high, boxes.low)[is_point].tolist()
        points = tuple(dict.fromkeys(map(tuple, [*self.points, *corners])))
        return replace(self, errors=errors, boxes=finer, points=points)


def _within(marks: Mask, foci: Array, priorities: Array, room: float) -> Mask:
    """The most urgent marks that add no more than `room` boxes."""
    order = np.argsort(-priorities)
    fits = np.empty(len(order), dtype=bool)
    added = 2 ** marks.sum(axis=1) - 1 + _LEVELS * (2 ** (marks & (foci != 0)).sum(axis=1) - 1)
    fits[order] = added[order].cumsum() <= room
    return marks & fits[:, None]
