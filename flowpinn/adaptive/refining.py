"""Solving on the whole domain at once: fit, mark the cells that are too coarse, and split them."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowpinn.adaptive.budget import Left
from flowpinn.adaptive.marking import Errors
from flowpinn.adaptive.newton import Fit
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.strategy import OF_SIZE, TIGHTEST, Strategy
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.patches.collocation import Collocation
from flowpinn.patches.linearisation import Scaling
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.peaks import peaks
from flowpinn.patches.probes import Piecewise
from flowpinn.solution import StopReason

_STEPS = 12  # of Gauss-Newton on one mesh
_BULK = 0.02  # of the largest error: smaller ones may only be its echo, and wait for the next round
_SINGULAR_BULK = 0.25  # the same for a singular point, whose echo fills the whole field
_LEVELS = 2  # more halvings towards a singular point, which gains little from each
_ON_THE_WAY = 1e-3  # the tolerance while the problem is still eased
_SHORTEST_STRIDE = 1e-3  # of the way from the first guess, at which that way has come to an end
_HOPE = 12  # rounds in which the largest error must halve


@dataclass(frozen=True, kw_only=True)
class Refinement(Strategy):
    """The state of a solve on the whole domain.

    Where Gauss-Newton does not get there from the first guess `origin`, it goes by way of easier
    problems, in which a share of that guess's residuals is forgiven. From a constant guess, that
    turns up the boundary values and the sources, as one would a Reynolds number.

    Attributes:
        ease, stride: the share that `guess` is solved for, and by how much it is to fall next.
        errors: the largest error of each round.
        suspicion: how many times the errors of singular cells count. How far those reach depends
            on the kind of point, so it is learnt from the verdict, if there are such suspects.
        reached: the tolerance that the last round met, which may be less than was asked for.
    """

    origin: Piecewise
    ease: float = 1.0
    stride: float = 1.0
    errors: tuple[float, ...] = ()
    reached: float = math.inf
    suspicion: float = 1.0
    has_suspects: bool = False

    def advanced(self, setting: Setting) -> Self:
        before, ease = setting.budget.left(), max(self.ease - self.stride, 0)
        tolerance = _ON_THE_WAY if ease else self.eased_tolerance(setting)
        collocation, vector = self._collocated(setting)
        origin = self.origin.on(setting.trunk, collocation.mesh.cells) if ease else None
        origin = None if origin is None else collocation.vector(origin, self.shifts)
        fit = setting.fit(
            collocation, vector, Scaling(self.sizes, {}, origin, ease), tolerance / 10, _STEPS
        )
        if self.ease and not (fit.converged or setting.budget.is_late()):
            return self._retreated(fit)
        state = replace(self._solved(setting, fit), ease=ease, stride=2 * self.stride)
        errors = setting.errors(fit, state.sizes, tolerance / state._shares(setting))
        finer = state._split(setting, errors, tolerance, before)
        return finer or state._met(setting, errors, tolerance, is_last=not ease)

    def tightened(self, setting: Setting, factor: float, sizes: Tensor) -> Self:
        least, tolerance = (
            self.least_sizes.minimum(OF_SIZE * sizes),
            max(factor * self.reached, TIGHTEST),
        )
        if self.has_suspects and self.suspicion == 1:
            tolerance = self.eased_tolerance(setting)
            return replace(self, suspicion=1 / factor, tolerance=tolerance, easing=1.0, ended=None)
        return replace(self, tolerance=tolerance, least_sizes=least, easing=1.0, ended=None)

    def fields(self, setting: Setting) -> Piecewise:
        return self.guess

    def _collocated(self, setting: Setting) -> tuple[Collocation, Tensor]:
        """The problem on the present boxes, and the guess as its vector."""
        mesh = Mesh.of(setting.layout, self.boxes)
        collocation = Collocation(mesh, setting.trunk, setting.unknowns, setting.scouts.data)
        return collocation, collocation.vector(
            self.guess.on(setting.trunk, mesh.cells), self.shifts
        )

    def _solved(self, setting: Setting, fit: Fit) -> Self:
        collocation = fit.linear.collocation
        heads, shifts = collocation.split(fit.vector)
        return replace(
            self,
            guess=Piecewise(setting.trunk, collocation.mesh.cells, heads),
            shifts=shifts,
            boxes=collocation.mesh.cells.boxes,
            sizes=setting.sizes_of(fit, self.least_sizes),
            squares={term: peak.square for term, peak in peaks(fit.linear, fit.residual).items()},
        )

    def _retreated(self, fit: Fit) -> Self:
        stride = min(self.stride, self.ease) / 3
        if stride > _SHORTEST_STRIDE:
            return replace(self, stride=stride)
        detail = f"it got {1 - self.ease:.0%} of the way from its first guess to the problem"
        detail += fit.fault and f", and then {fit.fault}"
        return replace(self, ended=StopReason.NO_DESCENT, detail=detail)

    def _shares(self, setting: Setting) -> Array:
        """What a unit error in each box adds to the error over the whole domain."""
        return np.sqrt((2 * self.boxes.halves / setting.layout.widths).prod(axis=1))

    def _met(self, setting: Setting, errors: Errors, tolerance: float, is_last: bool) -> Self:
        parts = errors.local * self._shares(setting)
        suspects = bool((parts[errors.is_singular] > _BULK * tolerance).any())
        reached = min(parts.max().item(), tolerance)
        return replace(
            self,
            errors=(),
            reached=reached,
            has_suspects=suspects,
            ended=StopReason.TOLERANCE if is_last else None,
        )

    def _split(
        self, setting: Setting, errors: Errors, tolerance: float, before: Left
    ) -> Self | None:
        """Split the boxes with the largest errors, as far as the time and the memory allow.

        `before` is what the budget had left before this round. None if no box is too coarse.
        """
        boxes, can_split = self.boxes, self.boxes.halves > setting.layout.finest
        parts = errors.local * self._shares(setting) * can_split.any(axis=1)
        parts = parts * np.where(errors.is_singular, self.suspicion, 1)
        bulk = _SINGULAR_BULK if errors.is_singular[parts.argmax()] else _BULK
        marks = errors.marks(parts / max(tolerance, bulk * parts.max())) & can_split
        if not marks.any():
            return None
        state = replace(self, errors=(*self.errors, parts.max().item()))
        where = setting.layout.problem.domain.describe(
            torch.from_numpy(boxes.centres[parts.argmax()])
        )
        detail = f"its error is largest near {where}"
        if (
            len(state.errors) > _HOPE
            and min(state.errors[-_HOPE:]) > min(state.errors[:-_HOPE]) / 2
        ):
            return replace(state, ended=StopReason.STALLED, detail=detail)
        growth, limit = setting.budget.room(before)
        marks = _within(
            marks, errors.foci, parts, min(setting.most_cells, growth * len(boxes)) - len(boxes)
        )
        if marks.any():
            return replace(
                state, boxes=boxes.graded(marks, errors.foci, _LEVELS, setting.layout.finest)
            )
        reason = limit if growth * len(boxes) < setting.most_cells else StopReason.LIMIT
        return replace(state, ended=reason, detail=detail if reason is StopReason.LIMIT else "")


def _within(marks: Mask, foci: Array, priorities: Array, room: float) -> Mask:
    """The most urgent marks that add no more than `room` boxes."""
    order = np.argsort(-priorities)
    fits = np.empty(len(order), dtype=bool)
    added = 2 ** marks.sum(axis=1) - 1 + _LEVELS * (2 ** (marks & (foci != 0)).sum(axis=1) - 1)
    fits[order] = added[order].cumsum() <= room
    return marks & fits[:, None]
