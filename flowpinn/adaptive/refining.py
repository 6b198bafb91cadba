"""Solving on the whole domain at once: fit, mark the cells that are too coarse, and split them."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from flowpinn.adaptive.budget import Left
from flowpinn.adaptive.marking import Indicators
from flowpinn.adaptive.newton import Fit
from flowpinn.adaptive.pollution import influences
from flowpinn.adaptive.rest import at_rest
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.signs import clipped, shortfall
from flowpinn.adaptive.strategy import OF_SIZE, TIGHTEST, Strategy
from flowpinn.geometry.solids.charts import Array
from flowpinn.patches.collocation import Collocation
from flowpinn.patches.linearisation import Scaling
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.peaks import peaks
from flowpinn.patches.probes import Piecewise
from flowpinn.problem import Cost
from flowpinn.solution import StopReason

_STEPS = 12  # of Gauss-Newton on one mesh
_NEAR_STEPS = 4  # a fit that needs more has wandered, and may have come to another solution
_BULK = 0.02  # of the largest error: smaller ones may only be its echo, and wait for the next round
# More halvings towards a singular point. One that is known gets as many as it would need if each
# quartered its error, which is the most that it can expect.
_LEVELS, _MOST_LEVELS = 2, 7
# Beside a neighbour that is more times as long, a small cell gets values that have no detail.
_BALANCE = 9.0
_RESOLVED = 1e-2  # the error under which a stride counts, and all that is asked on the way
_MISJUDGED = 100.0  # a fit that outgrows its sizes so far is held back by them, and gets new ones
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

    Cells that are too coarse can damp the problem so much that any stride looks short. So a stride
    counts only once its cells are fine enough, and until then it may be taken back.

    Attributes:
        anchor: the fields of the last stride that counted, or None if those are `origin`.
        forgiven, stride: the share that they are solved for, and by how much it is to fall next.
        may_wander: whether a stride may take all the steps of a fit, since short ones have failed.
        may_turn: whether a positive solution is still looked for; see `signs.py`.
        errors: the largest error of each round.
        reached: the tolerance that the last round met, which may be less than was asked for.
        remainders: the error in the cells at each of its `points`, before they were last split.
    """

    origin: Piecewise
    anchor: Piecewise | None = None
    forgiven: float = 1.0
    stride: float = 1.0
    may_wander: bool = False
    may_turn: bool = True
    errors: tuple[float, ...] = ()
    reached: float = math.inf
    remainders: tuple[float, ...] = ()

    # Boxes are split down to this many times under the tolerance, once one is as many times over
    # it. So no round is spent on a few stragglers.
    _margin: ClassVar[float] = 3.0

    def advanced(self, setting: Setting) -> Self:
        before, forgiven = setting.budget.left(), self.forgiven - self.stride
        forgiven = forgiven if forgiven > _SHORTEST_STRIDE / 2 else 0.0
        collocation, vector = self._collocated(setting)
        tolerance, scaling = self.slackened(setting), Scaling(self.sizes)
        if forgiven:
            heads = self.origin.on(setting.trunk, collocation.mesh.cells)
            origin = collocation.vector(heads, self.shifts)
            tolerance, scaling = _RESOLVED, replace(scaling, origin=origin, forgiven=forgiven)
        steps = _NEAR_STEPS if self.forgiven and not self.may_wander else _STEPS
        fit = setting.fit(collocation, vector, scaling, tolerance, steps)
        if self.forgiven and not (fit.converged or setting.budget.cuts_fit_short()):
            return self._retreated(setting, fit)
        if not fit.residual.isfinite().all():
            return replace(self, ended=StopReason.DIVERGED, detail=fit.fault)
        state = self
        if not forgiven and self.may_turn and fit.factorisations > 1:  # so it is not linear
            fit, state = state._turned(setting, fit, tolerance)
        state = state._solved(setting, fit)
        # The samples know nothing of what is forgiven, and so have no say on the way.
        allowed = -1 if forgiven else tolerance / state._shares(setting)
        indicators = setting.indicators(fit, state.sizes, allowed, points=self.points)
        parts = state._parts(setting, fit, indicators)
        finer = state._split(setting, indicators, parts, tolerance, before)
        state = finer or state._met(parts, tolerance, is_last=not forgiven)
        if self.forgiven and (finer is None or parts.max() < _RESOLVED):
            anchor = state.guess if forgiven else None
            return replace(state, anchor=anchor, forgiven=forgiven, stride=2 * self.stride)
        return state

    def tightened(self, setting: Setting, factor: float, sizes: Tensor) -> Self:
        state = replace(self, tolerance=self.slackened(setting), slack=1.0, ended=None)
        least = self.least_sizes.minimum(OF_SIZE * sizes)
        return replace(state, tolerance=max(factor * self.reached, TIGHTEST), least_sizes=least)

    def fields(self, setting: Setting) -> Piecewise:
        return self.guess

    def _collocated(self, setting: Setting) -> tuple[Collocation, Tensor]:
        """The problem on the present boxes, and the guess as its vector."""
        mesh = Mesh.of(setting.layout, self.boxes)
        collocation = Collocation(mesh, setting.trunk, setting.unknowns)
        vector = collocation.vector(self.guess.on(setting.trunk, mesh.cells), self.shifts)
        misfits, soft = partial(collocation.misfits, vector), setting.layout.problem.soft
        collocation.observe({c: c.condensed(misfits) for c in soft if not isinstance(c, Cost)})
        return collocation, vector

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

    def _retreated(self, setting: Setting, fit: Fit) -> Self:
        if ((sizes := setting.sizes_of(fit, self.sizes)) > _MISJUDGED * self.sizes).any():
            return replace(self, sizes=sizes)
        stride = min(self.stride, self.forgiven) / 3
        origin = at_rest(setting, self.origin) if self.stride == self.forgiven == 1 else self.origin
        back = replace(self, origin=origin, guess=self.anchor or origin, errors=())
        if stride > _SHORTEST_STRIDE:
            return replace(back, stride=stride)
        if not self.may_wander:
            return replace(back, stride=1.0, may_wander=True)
        detail = f"it got {1 - self.forgiven:.0%} of the way from its first guess to the problem"
        detail += fit.fault and f", and then {fit.fault}"
        return replace(self, ended=StopReason.NO_DESCENT, detail=detail)

    def _shares(self, setting: Setting) -> Array:
        """What a unit error in each box adds to the error over the whole domain."""
        return np.sqrt((2 * self.boxes.halves / setting.layout.widths).prod(axis=1))

    def _parts(self, setting: Setting, fit: Fit, indicators: Indicators) -> Array:
        """What the error of each box adds to that of the whole, where it is or by its leak.

        The first is left out at a point where splitting has not lessened it. A field that is not
        square-integrable there, as the pressure at a lid's corner, would take every cell there is.
        """
        own, reaches = indicators.errors * self._shares(setting), np.zeros(len(self.boxes))
        for point, remainder in zip(self.points, self.remainders, strict=False):
            is_there = self.boxes.ends_at([point]).any(axis=1)
            own[is_there] *= own[is_there].max(initial=0) < remainder / 2
        if indicators.leaks.any():
            np.maximum.at(reaches, fit.fields.cells.box, influences(fit))
        return np.maximum(own, indicators.leaks * reaches)

    def _met(self, parts: Array, tolerance: float, is_last: bool) -> Self:
        ended = StopReason.TOLERANCE if is_last else None
        return replace(self, errors=(), reached=min(parts.max().item(), tolerance), ended=ended)

    def _split(
        self, setting: Setting, indicators: Indicators, parts: Array, tolerance: float, before: Left
    ) -> Self | None:
        """Split the boxes with the largest `parts`, as far as the time and the memory allow.

        `before` is what the budget had left before this round. None if no box is too coarse.
        """
        layout, boxes, foci = setting.layout, self.boxes, indicators.foci
        can_split, worst = layout.can_halve(boxes), parts.argmax()
        if parts[worst] <= self._margin * tolerance:
            return None
        excess = parts / max(tolerance / self._margin, _BULK * parts[worst])
        marks = indicators.marks(excess) & can_split
        is_new = parts[worst] > _NEW * max(self.errors, default=0)
        errors = (*(() if is_new else self.errors), parts[worst].item())
        where = layout.problem.domain.describe(torch.from_numpy(boxes.centres[worst]))
        stuck = replace(self, errors=errors, detail=f"its error is largest near {where}")
        has_stalled = min(errors[-_PATIENCE:]) > min(errors[:-_PATIENCE], default=math.inf) / 2
        if has_stalled or not marks.any():
            return replace(stuck, ended=StopReason.STALLED)
        growth, limit = setting.budget.room(before)
        affordable = growth * len(boxes)
        needed = np.log2(np.maximum(parts / tolerance, 1)) / 2 * boxes.ends_at(self.points).any(1)
        levels = needed.clip(_LEVELS, _MOST_LEVELS).astype(int)
        room = min(setting.most_cells, affordable) - len(boxes)
        marks = indicators.within(marks, parts, room, levels)
        if not marks.any():
            return replace(
                stuck, ended=limit if affordable < setting.most_cells else StopReason.LIMIT
            )
        finer = boxes.graded(marks, foci, indicators.delays, levels, layout.can_halve)
        is_point = marks.any(axis=1) & (np.count_nonzero(foci, axis=1) == max(foci.shape[1], 2))
        corners = np.where(foci > 0, boxes.high, boxes.low)[is_point].tolist()
        points = tuple(dict.fromkeys(map(tuple, [*self.points, *corners])))
        finer = finer.balanced(_BALANCE, points)
        own, remainders = indicators.errors * self._shares(setting), [*self.remainders]
        remainders += [math.inf] * (len(points) - len(remainders))
        for at, point in enumerate(points):
            if marks[is_there := boxes.ends_at([point]).any(axis=1)].any():
                remainders[at] = own[is_there].max().item()
        return replace(self, errors=errors, boxes=finer, points=points, remainders=(*remainders,))
