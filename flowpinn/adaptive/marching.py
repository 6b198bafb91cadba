"""Solving in time, one slab of cells after another.

A slab is one cell thick. One that is too coarse is solved again, shorter or in more cells, and one
that is accepted tells how long the next may be, and which of its cells can be merged.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowpinn.adaptive.marking import Errors
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.strategy import OF_SIZE, Strategy
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.patches.boxes import Boxes, Indices
from flowpinn.patches.cells import Cells
from flowpinn.patches.collocation import Collocation, Slab
from flowpinn.patches.linearisation import Scaling
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.peaks import peaks
from flowpinn.patches.probes import Piecewise
from flowpinn.solution import StopReason

_STEPS = 5  # of Gauss-Newton; a slab that needs more is cheaper to shorten
_FIRST = 0.25  # of the whole span
# Over the tolerance: the errors that the next slab is planned for, that have one solved again, and
# that a merged cell may have. The wide gaps keep a moving front from undoing each decision.
_PLANNED, _REJECTED, _MERGED = 0.4, 4.0, 0.1
_LENGTHS = 2.0 ** np.arange(2, -4.1, -0.125)  # that the next slab may have, over this one's
# Between these shares of its budget, a march loosens its tolerance to this one, so as to finish.
_PRESSED, _DESPERATE, _LOOSEST = 0.25, 0.85, 1e-4
_CRAWLING, _MOST_CRAWLS = 1e-9, 200  # so many fits in a row, on so short a share of the span


@dataclass(frozen=True, kw_only=True)
class March(Strategy):
    """The state of a solve that goes slab by slab.

    Attributes:
        origin: the first guess, which also stands for the times that are not reached.
        slabs: those that are accepted.
        retreats: how many times the present one has been shortened.
        crawls: how many fits in a row have been on next to no time.
    """

    origin: Piecewise
    slabs: tuple[Piecewise, ...] = ()
    retreats: int = 0
    crawls: int = 0

    def begun(self, setting: Setting) -> Self:
        """The same at the start of time."""
        whole, time = setting.layout.whole, _time(setting)
        boxes = _slab(setting, whole, whole.low[0, time], _FIRST * setting.layout.widths[time])
        return replace(self, guess=self.origin, boxes=boxes, slabs=(), squares={}, ended=None)

    def tightened(self, setting: Setting, factor: float, sizes: Tensor) -> Self:
        least = OF_SIZE * sizes.minimum(self.sizes)
        least = least.minimum(OF_SIZE * setting.layout.problem.scales.sizes.to(sizes))
        return replace(
            self, tolerance=factor * self.eased_tolerance(setting), least_sizes=least, easing=1.0
        ).begun(setting)

    def advanced(self, setting: Setting) -> Self:
        layout, time = setting.layout, _time(setting)
        mesh, tolerance = Mesh.of(layout, self.boxes), self._tolerance(setting)
        last = self.slabs[-1] if self.slabs else None
        collocation = Collocation(
            mesh,
            setting.trunk,
            earlier=last and Slab(Mesh(layout, last.cells), last.trunk, last.heads),
        )
        heads = self.guess.on(setting.trunk, mesh.cells)
        fit = setting.fit(collocation, heads.flatten(), Scaling(self.sizes), tolerance / 10, _STEPS)
        boxes, is_time = mesh.cells.boxes, np.arange(len(layout.widths)) == time
        start, length = boxes.low[0, time], 2 * boxes.halves[0, time]
        state = replace(self, crawls=(self.crawls + 1) * (length < _CRAWLING * layout.widths[time]))
        can_split = (boxes.halves > layout.finest) & (
            is_time | (len(boxes) < setting.most_cells // 4)
        )
        if not fit.converged and setting.budget.is_late():
            return self
        if state.crawls > _MOST_CRAWLS or not (fit.converged or can_split[0, time]):
            detail = fit.fault or "its slabs of time became too short"
            return replace(state, ended=StopReason.STALLED, detail=detail)
        if not fit.converged:
            return replace(state, boxes=_slab(setting, boxes, start, length / 4))

        slab = Piecewise(setting.trunk, mesh.cells, collocation.split(fit.vector)[0])
        sizes, allowed = (
            setting.sizes_of(fit, self.least_sizes),
            tolerance / _shares(setting, boxes),
        )
        errors = setting.errors(fit, sizes, _REJECTED * allowed)
        excess = errors.local / allowed
        is_rejected = (errors.marks(excess / _REJECTED) & can_split).any()
        marks = errors.marks(excess / _PLANNED) & can_split
        in_space, factor = marks & ~is_time, _next_length(errors, excess, marks, is_time)
        if is_rejected:
            # Towards a singular time the errors fall slower than predicted, so the retreats grow.
            retreats = self.retreats + bool(
                (errors.marks(excess / _REJECTED) & can_split)[:, time].any()
            )
            factor = min(factor, 0.5 ** (retreats - 1) if retreats > max(self.retreats, 1) else 1)
            boxes = _slab(setting, boxes.halved(in_space), start, factor * length)
            return replace(state, guess=slab, boxes=boxes, retreats=retreats)

        end, found = boxes.high[0, time], peaks(fit.linear, fit.residual)
        squares = {
            **self.squares,
            **{t: p.square + self.squares.get(t, 0) for t, p in found.items()},
        }
        state = replace(state, guess=slab, slabs=(*self.slabs, slab), squares=squares, retreats=0)
        state = replace(state, sizes=sizes, least_sizes=sizes)
        if end == layout.whole.high[0, time]:
            return replace(state, ended=StopReason.TOLERANCE)
        boxes = _regridded(setting, slab, sizes, tolerance, excess < _MERGED, in_space)
        return replace(state, boxes=_slab(setting, boxes, end, max(factor, 0.5) * length))

    def fields(self, setting: Setting) -> Piecewise:
        slabs = list(self.slabs)
        if self.gap(setting):
            low, high = self.boxes.low.copy(), self.boxes.high.copy()
            high[:, _time(setting)] = setting.layout.whole.high[0, _time(setting)]
            cells = Mesh.of(setting.layout, Boxes(low, high)).cells
            source = slabs[-1] if slabs and len(self.origin.cells) == 1 else self.origin
            slabs.append(Piecewise(setting.trunk, cells, source.on(setting.trunk, cells)))
        cells = Cells.joined([slab.cells for slab in slabs])
        return Piecewise(setting.trunk, cells, torch.cat([slab.heads for slab in slabs]))

    def progress(self, setting: Setting) -> str:
        return f"{super().progress(setting)} at t={self.boxes.low[0, _time(setting)]:.4g}"

    def gap(self, setting: Setting) -> str:
        if self.ended is StopReason.TOLERANCE:
            return ""
        boxes, time = self.boxes, _time(setting)
        place = boxes.centres[boxes.halves.prod(axis=1).argmin()].copy()  # where the trouble is
        place[time] = boxes.low[0, time]
        if self.ended or setting.budget.is_spent:
            return setting.layout.problem.domain.describe(torch.from_numpy(place))
        return f"t={place[time]:g}"

    def _tolerance(self, setting: Setting) -> float:
        own = self.eased_tolerance(setting)
        pressure = (setting.budget.pressure() - _PRESSED) / (_DESPERATE - _PRESSED)
        return own * max(_LOOSEST / own, 1) ** min(max(pressure, 0), 1)


def _time(setting: Setting) -> int:
    assert setting.layout.time is not None
    return setting.layout.time


def _shares(setting: Setting, boxes: Boxes) -> Array:
    """What a unit error in each box adds to the error over the whole domain.

    An error is handed on in time, so a short slab counts for no less than a narrow box spreads to.
    """
    shares, time = 2 * boxes.halves / setting.layout.widths, _time(setting)
    across = np.delete(shares, time, axis=1).prod(axis=1)
    return np.sqrt(across * np.maximum(shares[:, time], across))


def _next_length(errors: Errors, excess: Array, marks: Mask, is_time: Mask) -> float:
    """The longest of `_LENGTHS` that leaves the planned errors, after the splits in space.

    A box whose error does not come from its length has no say.
    """
    lengths = np.r_[_LENGTHS, 0][:, None]
    whole, halved = (errors.after(np.where(is_time, lengths, across)) for across in (1.0, 0.5))
    left = excess[:, None] * np.where((marks & ~is_time).any(axis=1, keepdims=True), halved, whole)
    unmarked = (excess * ~marks[:, is_time][:, 0])[:, None]
    fits = (
        left[:, :-1]
        <= np.maximum(np.maximum(_PLANNED, 1.5 * left[:, -1:]), np.minimum(unmarked, 1))
    ).all(axis=0)
    return float(_LENGTHS[fits.argmax() if fits.any() else -1])


def _regridded(
    setting: Setting, slab: Piecewise, sizes: Tensor, tolerance: float, calm: Mask, marks: Mask
) -> Boxes:
    """Halve the marked boxes, and merge calm neighbours where one box would have held both."""
    cells, boxes = slab.cells, slab.cells.boxes
    if len(setting.layout.widths) == 1:
        return boxes
    pairs, firsts = np.stack(boxes.neighbours(1 - _time(setting))), cells.of(np.arange(len(boxes)))
    calm = calm & (np.bincount(cells.box) == 1)
    pairs = pairs[:, calm[pairs].all(axis=0) & np.equal(*cells.zones[firsts[pairs]])]
    kept, high = np.ones(len(boxes), dtype=bool), boxes.high.copy()
    errors = _merging_errors(setting, slab, firsts[pairs], sizes) if pairs.size else np.empty(0)
    for lower, upper in pairs.T[errors.argsort()[: (errors < _MERGED * tolerance).sum()]]:
        if calm[lower] and calm[upper]:
            high[lower], kept[upper], calm[[lower, upper]] = high[upper], False, False
    return Boxes(boxes.low, high)[kept].halved(marks[kept])


def _merging_errors(setting: Setting, slab: Piecewise, pairs: Indices, sizes: Tensor) -> Array:
    """For pairs of cells `(2, n)`, the share of the error that one cell in their place would have.

    It must also give back the smaller of the two, which its Gauss points could pass by.
    """
    trunk, frames, own = slab.trunk, slab.cells.frames, np.arange(pairs.shape[1])
    boxes, zones = Boxes(frames.low[pairs[0]], frames.high[pairs[1]]), slab.cells.zones[pairs[0]]
    cells = Cells(boxes, own, zones, boxes.centres)
    merged = Piecewise(trunk, cells, slab.on(trunk, cells))
    smaller = pairs[frames.halves[pairs].prod(axis=2).argmin(axis=0), own]
    back = merged.on(trunk, Cells(frames[smaller], own, zones, boxes.centres), sources=own)
    lost = ((back - slab.heads[smaller.tolist()]) / sizes[:, None]).norm(dim=(1, 2)).cpu().numpy()
    tail = np.sqrt(trunk.tails(merged.heads / sizes[:, None]).sum(axis=1))
    return np.maximum(tail * _shares(setting, boxes), lost * _shares(setting, frames[smaller]))


def _slab(setting: Setting, boxes: Boxes, start: float, length: float) -> Boxes:
    """These boxes over about that length of time, which ends on any jump and leaves no stub."""
    layout, time = setting.layout, _time(setting)
    stops = setting.seeder.positions(time)
    stop, length = stops[stops > start][0], max(length, layout.finest[time])
    count = np.ceil((stop - start) / length - 0.05)
    low, high = boxes.low.copy(), boxes.high.copy()
    low[:, time] = start
    high[:, time] = (
        stop if count <= 1 else start + ((stop - start) / count if count < 4 else length)
    )
    return setting.seeder.conforming(Boxes(low, high))
