"""Solving in time, one slab of cells after another.

A slab is one cell thick. One that is too coarse is solved again, shorter or in more cells, and one
that is accepted tells how long the next may be, and which of its cells can be merged.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flowpinn.adaptive.following import following, halted, longest_motion
from flowpinn.adaptive.growth import longest_slab
from flowpinn.adaptive.marking import Indicators
from flowpinn.adaptive.newton import Fit
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.strategy import OF_SIZE, Strategy
from flowpinn.geometry.boxes import Boxes, Indices
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.patches.cells import Cells
from flowpinn.patches.collocation import Collocation, Slab
from flowpinn.patches.linearisation import Scaling
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.peaks import peaks
from flowpinn.patches.probes import Piecewise
from flowpinn.solution import StopReason

# On three axes, a field that starts flat is measured against this share of its expected size. To
# resolve its first thin layers against their own size would take most of the march.
_OF_SIZE_ON_THREE_AXES = 0.3
_STEPS = 5  # of Gauss-Newton; a slab that needs more is cheaper to shorten
_FIRST = 0.25  # of the whole span
# Over the tolerance: the errors that the next slab is planned for, that have one solved again, and
# that a merged cell may have. The wide gaps keep a moving front from undoing each decision.
_PLANNED, _REJECTED, _MERGED = 0.4, 4.0, 0.1
_LENGTHS = 2.0 ** np.arange(2, -4.1, -0.125)  # that the next slab may have, over this one's
# Between these shares of its budget, a march loosens its tolerance to this one, so as to finish.
_FIRST_LOOSENED, _ALL_LOOSENED, _LOOSEST = 0.25, 0.85, 1e-4
_TINY, _MOST_TINY_FITS = 1e-9, 200  # so many fits in a row on so small a share of the span stall it
_SLAB_SHARE = 0.25  # of the cells that a factor can hold, on two axes, where slabs are many
_EASED = 0.5  # the most that a tolerance which the room has raised falls again in one slab
_OVER_FLOOR = 1.5  # a shorter slab is not worth it for an error this near what no length removes
_OVER_LONGEST = 1.25  # a slab that was planned at the limit of growth is not solved again for it
# So few slabs before a stop share the time, and are a little stretched if need be.
_EVENED, _STRETCH = 4, 0.05
_GUIDE = 1e-3  # a start with rougher cells, as those are that once moved, is a poor guess
# A change of this share of a field within that share of the width is far too slow to follow.
_JUMP, _NARROW = 1e-3, 1e-4


@dataclass(frozen=True, kw_only=True)
class March(Strategy):
    """The state of a solve that goes slab by slab.

    Attributes:
        origin: the first guess, which also stands for the times that are not reached.
        slabs: those that are accepted.
        rejections: how many times the present one has been too long.
        tiny_fits: how many fits in a row have been on next to no time.
        follows: whether it takes the slabs of `origin`, for as long as those fit.
        floor: the least tolerance that the room for cells allows, or 0 if it has always sufficed.
    """

    origin: Piecewise
    slabs: tuple[Piecewise, ...] = ()
    rejections: int = 0
    tiny_fits: int = 0
    floor: float = 0.0
    follows: bool = False

    def begun(self, setting: Setting) -> Self:
        """The same at the start of time."""
        whole, time = setting.layout.whole, _time(setting)
        boxes = _slab(setting, whole, whole.low[0, time], _FIRST * setting.layout.widths[time])
        state = replace(self, guess=self.origin, boxes=boxes, slabs=(), squares={})
        return replace(state, floor=0.0, ended=None)._followed(setting)

    def _followed(self, setting: Setting) -> Self:
        """With the slab of `origin` that starts where the next one does, if it has one."""
        time, cells = _time(setting), self.origin.cells
        starts = cells.boxes.low[:, time] == self.boxes.low[0, time]
        if not (self.follows and starts.any()):
            return self
        state, heads = replace(self, boxes=cells.boxes[starts]), self.origin.heads
        is_resolved = setting.trunk.tail(heads[starts[cells.box].tolist()], self.sizes) < _GUIDE
        return replace(state, guess=self.origin) if is_resolved.all() else state

    def tightened(self, setting: Setting, factor: float, sizes: Tensor) -> Self | None:
        if self.floor or (setting.budget.must_finish and setting.budget.pressure() > 0.5):
            return None  # another march would have no more cells and less of the budget
        guessed = setting.layout.problem.scales.sizes.to(sizes)
        least = least_share(setting) * sizes.minimum(self.sizes).minimum(guessed)
        tolerance = factor * self.slackened(setting)
        state = replace(self, tolerance=tolerance, least_sizes=least, slack=1.0, follows=False)
        return state.begun(setting)

    def advanced(self, setting: Setting) -> Self:
        layout, time, tolerance = setting.layout, _time(setting), self._tolerance(setting)
        fit = self._fit(setting, tolerance)
        boxes = fit.linear.collocation.mesh.cells.boxes
        start, length = boxes.low[0, time], 2 * boxes.halves[0, time]
        is_tiny = bool(length < _TINY * layout.widths[time])
        state = replace(self, boxes=boxes, tiny_fits=(self.tiny_fits + 1) * is_tiny)
        can_shorten = length > 2 * layout.finest[time]
        if not fit.converged and setting.budget.cuts_fit_short():
            return self
        if state.tiny_fits > _MOST_TINY_FITS or not (fit.converged or can_shorten):
            detail = fit.fault or "its slabs of time became too short"
            return replace(state, ended=StopReason.STALLED, detail=detail)
        if not fit.converged:
            return replace(state, boxes=_slab(setting, boxes, start, length / 4))
        if layout.is_inviscid and _has_jump(setting, fit.fields, self.sizes):
            return replace(state, ended=StopReason.STALLED, detail="the solution has a jump")
        longest = longest_slab(fit.linear)
        if can_shorten and length > _OVER_LONGEST * longest:
            return replace(state, boxes=_slab(setting, boxes, start, max(longest, length / 4)))
        return state._after(setting, fit, tolerance, longest)

    def fields(self, setting: Setting) -> Piecewise:
        slabs = list(self.slabs)
        if self.gap(setting):
            high = self.boxes.high.copy()
            high[:, _time(setting)] = setting.layout.whole.high[0, _time(setting)]
            cells = Mesh.of(setting.layout, Boxes(self.boxes.low, high)).cells
            source = slabs[-1] if slabs and len(self.origin.cells) == 1 else self.origin
            slabs.append(Piecewise(setting.trunk, cells, source.on(setting.trunk, cells)))
        return Piecewise.joined(slabs)

    def progress(self, setting: Setting) -> str:
        return f"{super().progress(setting)} at t={self.boxes.low[0, _time(setting)]:.4g}"

    def gap(self, setting: Setting) -> str:
        if self.ended is StopReason.TOLERANCE:
            return ""
        boxes, time = self.boxes, _time(setting)
        place = boxes.centres[boxes.halves.prod(axis=1).argmin()].copy()  # where the trouble is
        place[time] = boxes.low[0, time]
        if self.ended or setting.budget.left().work <= 0:
            return setting.layout.problem.domain.describe(torch.from_numpy(place))
        return f"t={place[time]:g}"

    def _mesh(self, setting: Setting) -> Mesh:
        """That of the next fit, which is shorter than planned if its cells move too fast."""
        layout, boxes, time = setting.layout, self.boxes, _time(setting)
        can_move = self.slabs and layout.may_move
        motion = following(setting, self.slabs[-1], boxes, self.sizes) if can_move else None
        if motion is None:
            return Mesh.of(layout, boxes)
        if (longest := longest_motion(boxes, motion)) < 2 * boxes.halves[0, time]:
            boxes = _slab(setting, boxes, boxes.low[0, time], longest)
        return Mesh(layout, replace(Mesh.of(layout, boxes).cells, motion=motion))

    def _fit(self, setting: Setting, tolerance: float) -> Fit:
        layout, trunk, mesh = setting.layout, setting.trunk, self._mesh(setting)
        earlier = None
        if self.slabs:
            earlier = Slab(Mesh(layout, self.slabs[-1].cells), trunk, self.slabs[-1].heads)
        collocation = Collocation(mesh, trunk, earlier=earlier)
        heads = self.guess.on(trunk, mesh.cells)
        return setting.fit(collocation, heads.flatten(), Scaling(self.sizes), tolerance, _STEPS)

    def _after(self, setting: Setting, fit: Fit, tolerance: float, longest: float) -> Self:
        """Reject or accept a slab that is solved, and plan the next fit."""
        layout, time, boxes = setting.layout, _time(setting), self.boxes
        start, end = boxes.low[0, time], boxes.high[0, time]
        slab, sizes = fit.fields, setting.sizes_of(fit, self.least_sizes)
        allowed = tolerance / _shares(setting, boxes)
        indicators = setting.indicators(fit, sizes, _REJECTED * allowed)
        excess, is_time = indicators.errors / allowed, np.arange(len(layout.widths)) == time
        faults, marks, is_denied = _marks(setting, boxes, indicators, excess)
        factor = _next_length(indicators, excess, marks, is_time)
        if faults.any():
            # Towards a singular time the errors fall slower than predicted, so the cuts deepen.
            is_too_long = bool(faults[:, time].any())
            factor = min(factor, 0.5**self.rejections if is_too_long else 1)
            boxes = _slab(setting, boxes.halved(marks & ~is_time), start, factor * (end - start))
            return replace(self, guess=slab, boxes=boxes, rejections=self.rejections + is_too_long)

        squares = dict(self.squares)
        for term, peak in peaks(fit.linear, fit.residual).items():
            squares[term] = squares.get(term, 0) + peak.square
        state = replace(self, guess=slab, slabs=(*self.slabs, slab), squares=squares)
        state = replace(state, sizes=sizes, least_sizes=sizes, rejections=0)
        if self.floor or is_denied.any():
            # At that tolerance, calm boxes merge and make room for the worst.
            lacking = tolerance * excess[is_denied].max(initial=0) / _REJECTED
            state = replace(state, floor=max(lacking, _EASED * self.floor, self.tolerance))
        if end == layout.whole.high[0, time]:
            return replace(state, ended=StopReason.TOLERANCE)
        boxes = _regridded(
            setting, halted(slab), sizes, tolerance, excess < _MERGED, marks & ~is_time
        )
        length = min(max(factor, 0.5) * (end - start), longest)
        return replace(state, boxes=_slab(setting, boxes, end, length))._followed(setting)

    def _tolerance(self, setting: Setting) -> float:
        own = self.slackened(setting)
        share = (setting.budget.pressure() - _FIRST_LOOSENED) / (_ALL_LOOSENED - _FIRST_LOOSENED)
        return max(own * max(_LOOSEST / own, 1) ** min(max(share, 0), 1), self.floor)


def least_share(setting: Setting) -> float:
    """Of a field's expected size, that a slab's errors are measured against if it varies less."""
    return _OF_SIZE_ON_THREE_AXES if setting.trunk.axes > 2 else OF_SIZE


def _time(setting: Setting) -> int:
    assert setting.layout.time is not None
    return setting.layout.time


def _has_jump(setting: Setting, slab: Piecewise, sizes: Tensor) -> bool:
    space = 1 - _time(setting)
    is_narrow = 2 * slab.cells.frames.halves[:, space] < _NARROW * setting.layout.widths[space]
    changes = (slab.heads[..., 1:] / sizes[:, None]).norm(dim=(1, 2)).cpu().numpy()
    return bool((changes[is_narrow] > _JUMP).any())


def _shares(setting: Setting, boxes: Boxes) -> Array:
    """What a unit error in each box adds to the error over the whole domain.

    For shares h of space and k of time, that is √(h k) while it lasts. But it is handed on, and
    spreads to about h over the later times, so k counts for no less than h.
    """
    shares, time = 2 * boxes.halves / setting.layout.widths, _time(setting)
    across = np.delete(shares, time, axis=1).prod(axis=1)
    return np.sqrt(across * np.maximum(shares[:, time], across))


def _marks(
    setting: Setting, boxes: Boxes, indicators: Indicators, excess: Array
) -> tuple[Mask, Mask, Mask]:
    """The axes along which each box spoils its slab, and those along which it is to be halved.

    A box that there is no room to split spoils nothing, since a shorter slab would not mend it.
    The last mask has those boxes.
    """
    layout = setting.layout
    is_time, can_split = np.arange(len(layout.widths)) == layout.time, boxes.halves > layout.finest
    faults, marks = (indicators.marks(excess / at) & can_split for at in (_REJECTED, _PLANNED))
    most = setting.most_cells * (1 if len(is_time) > 2 else _SLAB_SHARE)
    granted = indicators.within(marks & ~is_time, excess, most - len(boxes))
    is_denied = (marks & ~is_time & ~granted).any(axis=1)
    return faults & ~is_denied[:, None], granted | (marks & is_time), is_denied


def _next_length(indicators: Indicators, excess: Array, marks: Mask, is_time: Mask) -> float:
    """The longest of `_LENGTHS` that leaves the planned errors, after the splits in space.

    A box whose error does not come from its length has no say.
    """
    lengths = np.r_[_LENGTHS, 0][:, None]
    whole, halved = (indicators.after(np.where(is_time, lengths, across)) for across in (1.0, 0.5))
    is_halved = (marks & ~is_time).any(axis=1, keepdims=True)
    left = excess[:, None] * np.where(is_halved, halved, whole)
    present = np.minimum(excess[:, None] * ~marks[:, is_time], 1)
    allowed = np.maximum(np.maximum(_PLANNED, _OVER_FLOOR * left[:, -1:]), present)
    fits = (left[:, :-1] <= allowed).all(axis=0)
    return float(_LENGTHS[fits.argmax() if fits.any() else -1])


def _regridded(
    setting: Setting, slab: Piecewise, sizes: Tensor, tolerance: float, calm: Mask, marks: Mask
) -> Boxes:
    """Halve the marked boxes, and merge calm neighbours where one box would have held both."""
    cells, boxes = slab.cells, slab.cells.boxes
    if len(setting.layout.widths) == 1:
        return boxes
    sides = (axis for axis in range(len(setting.layout.widths)) if axis != _time(setting))
    pairs = np.hstack([np.stack(boxes.neighbours(axis)) for axis in sides])
    is_level = (np.equal(*boxes.low[pairs]) & np.equal(*boxes.high[pairs])).sum(axis=1)
    pairs, firsts = pairs[:, is_level == boxes.low.shape[1] - 1], cells.of(np.arange(len(boxes)))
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
    tail = trunk.tail(merged.heads, sizes)
    return np.maximum(tail * _shares(setting, boxes), lost * _shares(setting, frames[smaller]))


def _slab(setting: Setting, boxes: Boxes, start: float, length: float) -> Boxes:
    """These boxes over about that length of time, which ends on any jump and leaves no stub."""
    layout, time = setting.layout, _time(setting)
    stops = setting.seeder.positions(time)
    stop, length = stops[stops > start][0], max(length, layout.finest[time])
    count = np.ceil((stop - start) / length - _STRETCH)
    low, high = boxes.low.copy(), boxes.high.copy()
    low[:, time] = start
    high[:, time] = (
        stop if count <= 1 else start + ((stop - start) / count if count < _EVENED else length)
    )
    return setting.seeder.conforming(Boxes(low, high))
