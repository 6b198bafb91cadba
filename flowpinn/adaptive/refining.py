"""Solving on the whole domain at once: fit, mark the cells that are too coarse, and split them."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowpinn.adaptive.marking import Errors
from flowpinn.adaptive.misfits import Misfits, bending, data_weights
from flowpinn.adaptive.newton import Fit
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.strategy import OF_SIZE, Strategy
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.patches.collocation import Collocation, Scaling
from flowpinn.patches.judging import LAST_PULL
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.peaks import peaks
from flowpinn.patches.probes import Piecewise
from flowpinn.solution import StopReason

V = os.environ.get("V")
_STEPS, _STEPS_WITH_DATA = 12, 60  # of Gauss-Newton on one mesh
_BULK = 0.02  # of the largest error: smaller ones may only be its echo, and wait for the next round
_MOST_EASING = 30.0
_ON_THE_WAY = 1e-3  # the tolerance while the problem is still eased
_SHORTEST_STRIDE = 1e-3  # of the way from the first guess, at which that way has come to an end
_PATIENCE = 4  # rounds in which a misfit must halve, to be the cells' fault and not the data's
_HOPE = 12  # rounds in which the largest error must halve
_YIELD = 0.03  # by which the pull of noisy data falls in a round


@dataclass(frozen=True, kw_only=True)
class Refinement(Strategy):
    """The state of a solve on the whole domain.

    Where Gauss-Newton does not get there from the first guess `origin`, it goes by way of easier
    problems, in which a share of that guess's residuals is forgiven. From a constant guess, that
    turns up the boundary values and the sources, as one would a Reynolds number.

    Attributes:
        ease, stride: the share that `guess` is solved for, and by how much it is to fall next.
        noises, pull: those that weigh the data.
        errors, misfits: the largest error and the largest unexplained misfit of each round.
        reached: the tolerance that the last round met, which may be less than was asked for.
    """

    origin: Piecewise
    ease: float = 1.0
    stride: float = 1.0
    noises: Mapping[str, float] | None = None
    pull: float = 1.0
    errors: tuple[float, ...] = ()
    misfits: tuple[float, ...] = ()
    reached: float = math.inf

    def advanced(self, setting: Setting) -> Self:
        problem, before = setting.layout.problem, setting.budget.seconds_left()
        mesh, ease = Mesh.of(setting.layout, self.boxes), max(self.ease - self.stride, 0)
        collocation = Collocation(mesh, setting.trunk, setting.unknowns, setting.scouts.data)
        vector = collocation.vector(self.guess.on(setting.trunk, mesh.cells), self.shifts)
        weights = data_weights(problem, self.sizes, self.noises, self.pull)
        origin = (
            collocation.vector(self.origin.on(setting.trunk, mesh.cells), self.shifts)
            if ease
            else None
        )
        tolerance = _ON_THE_WAY if ease else setting.eased(self.tolerance, _MOST_EASING)
        scaling, steps = (
            Scaling(self.sizes, weights, origin, ease),
            _STEPS_WITH_DATA if weights else _STEPS,
        )
        fit = setting.fit(collocation, vector, scaling, tolerance / 10, steps)
        if V:
            print(
                f"  cells {len(mesh.cells)} ease {ease:.3g} res {fit.residual.norm():.1e} conv {fit.converged} f {fit.factorisations} e {fit.evaluations} work {setting.budget.work:.2f}",
                setting.unknowns and setting.unknowns.at(collocation.split(fit.vector)[1]).tolist(),
                weights,
                self.errors[-1:],
                self.misfits[-1:],
            )
        if not (fit.converged or weights or setting.budget.is_late()) and self.ease:
            return self._retreated()
        heads, shifts = collocation.split(fit.vector)
        solved = replace(
            self,
            guess=Piecewise(setting.trunk, mesh.cells, heads),
            shifts=shifts,
            boxes=mesh.cells.boxes,
            sizes=setting.sizes_of(fit, self.least_sizes),
            squares={term: peak.square for term, peak in peaks(fit.linear, fit.residual).items()},
            ease=ease,
            stride=2 * self.stride,
        )
        findings, bent = None, 0.0
        if weights:
            solved, findings = solved._weighed(Misfits.of(fit, solved.sizes))
            bent = bending(problem, self.sizes, solved.noises or {}, weights)
        is_settled = not ease and (not weights or solved._has_yielded(setting, weights, tolerance))
        return solved._split(setting, fit, max(tolerance, bent), findings, is_settled, before)

    def tightened(self, setting: Setting, factor: float, sizes: Tensor) -> Self:
        least = self.least_sizes.minimum(OF_SIZE * sizes)
        return replace(
            self, tolerance=factor * self.reached, least_sizes=least, ended=None, errors=()
        )

    def fields(self, setting: Setting) -> Piecewise:
        return self.guess

    def _retreated(self) -> Self:
        stride = min(self.stride, self.ease) / 3
        if stride > _SHORTEST_STRIDE:
            return replace(self, stride=stride)
        detail = f"it found none past {1 - self.ease:.0%} of the way from its first guess"
        return replace(self, ended=StopReason.NO_DESCENT, detail=detail)

    def _weighed(self, found: Misfits) -> tuple[Self, Tensor | None]:
        """Take a misfit for noise if it looks like it, or if finer cells have not lessened it."""
        misfits = (*self.misfits, found.unexplained)
        stays = (
            len(misfits) > _PATIENCE and min(misfits[-_PATIENCE:]) > min(misfits[:-_PATIENCE]) / 2
        )
        noises = {t: math.hypot(noise, stays * found.rests[t]) for t, noise in found.noises.items()}
        pull = max(_YIELD * self.pull, LAST_PULL) if any(noises.values()) else 1.0
        return replace(
            self, noises=noises, pull=pull, misfits=misfits
        ), None if stays else found.findings

    def _has_yielded(
        self, setting: Setting, weights: Mapping[str, float], tolerance: float
    ) -> bool:
        """Whether the data already had about the weights that they are to have in the end."""
        last = data_weights(setting.layout.problem, self.sizes, self.noises, LAST_PULL)
        return self.misfits[-1] <= tolerance or (
            all(0.5 < weights[t] / w < 2 for t, w in last.items())
            and bool(any((self.noises or {}).values()) or len(self.misfits) > 1)
        )

    def _split(
        self,
        setting: Setting,
        fit: Fit,
        tolerance: float,
        findings: Tensor | None,
        is_settled: bool,
        before: float,
    ) -> Self:
        """Split the boxes with the largest errors, as far as the time and the memory allow."""
        boxes, layout = self.boxes, setting.layout
        shares = np.sqrt((2 * boxes.halves / layout.widths).prod(axis=1))
        errors = Errors.of(fit, self.sizes, findings)
        if is_settled and (errors.local * shares).max() <= tolerance:
            errors = Errors.of(
                fit,
                self.sizes,
                setting.scouts.findings(fit.linear.collocation, fit.vector, self.sizes),
            )
        parts = errors.local * shares * (boxes.halves > layout.finest).any(axis=1)
        marks = errors.marks(parts / max(tolerance, _BULK * parts.max())) & (
            boxes.halves > layout.finest
        )
        history = (*self.errors, parts.max().item()) if is_settled else ()
        state = replace(self, errors=history, reached=min(parts.max().item(), tolerance))
        if not marks.any():
            return replace(state, ended=StopReason.TOLERANCE if is_settled else None)
        where = layout.problem.domain.describe(torch.from_numpy(boxes.centres[parts.argmax()]))
        if len(history) > _HOPE and min(history[-_HOPE:]) > min(history[:-_HOPE]) / 2:
            return replace(
                state, ended=StopReason.STALLED, detail=f"its error is largest near {where}"
            )
        # The next round and its verdict cost about three times this one, times the growth squared.
        left = setting.budget.seconds_left()
        affordable = (
            len(boxes) * math.sqrt(max(left, 0) / (before - left)) if left < before else math.inf
        )
        marks = _within(marks, parts, min(setting.most_cells, affordable) - len(boxes))
        if marks.any():
            return replace(state, boxes=boxes.halved(marks))
        if affordable < setting.most_cells:
            return replace(state, ended=StopReason.SECONDS)
        return replace(state, ended=StopReason.LIMIT, detail=f"its error is largest near {where}")


def _within(marks: Mask, priorities: Array, room: float) -> Mask:
    """The most urgent marks that add no more than `room` boxes."""
    order = np.argsort(-priorities)
    fits = np.empty(len(order), dtype=bool)
    fits[order] = (2 ** marks[order].sum(axis=1) - 1).cumsum() <= room
    return marks & fits[:, None]
