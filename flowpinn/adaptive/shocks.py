"""Solutions with shocks, by a viscosity that vanishes for as long as the budget lasts.

No residual is small at a shock, so the error is estimated from how the solutions converge. It is
measured in L1, where a front that is too wide or out of place costs in proportion.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.adaptive.advancing import advance
from flowpinn.adaptive.beginning import first_state
from flowpinn.adaptive.budget import Left
from flowpinn.adaptive.marching import March
from flowpinn.adaptive.setting import Setting
from flowpinn.geometry import Stream
from flowpinn.objective import Network
from flowpinn.patches import Patches
from flowpinn.patches.probes import Piecewise
from flowpinn.problem.viscosity import bare_inflow, with_viscosity
from flowpinn.solution import History, Record, Solution, StopReason
from flowpinn.solution.failures import salvaging
from flowpinn.verdict import Reason, Verdict

# Viscosities are in widths² over the span of time. The first spreads a front over a thirtieth of
# the width; with much more, two solutions could agree by both being flat.
_FIRST = 1e-3
_RATIO, _LEAST_RATIO = 10.0, 2.0  # from one to the next
_COST = 0.5  # the power of that ratio by which a march costs more, as it does if a front speeds up
# Least squares conserve only to their tolerance, which follows the root of the viscosity.
_TOLERANCE = 4e-4
_ORDERS = 0.5, 1.0  # of the error in the viscosity: at a contact, and at a shock
_AIM, _LIMIT = 1e-3, 1e-2  # the error that is good enough, and the most that is converged
_POINTS = 2**16  # so that a few lie within a front of a ten-thousandth of the width


@dataclass(frozen=True, kw_only=True)
class _SteadfastMarch(March):
    """Never loosens its tolerance, which would move the shocks."""

    def _tolerance(self, setting: Setting) -> float:
        return self.tolerance


class _Level(NamedTuple):
    """A viscous solution: its `values` on fixed points, and in L1 its `gap` to the one before."""

    viscosity: float
    values: Tensor
    gap: float = math.inf
    error: float = math.inf


def with_shocks(
    stalled: Solution, setting: Setting, tolerance: float | None, started: float, progress: bool
) -> Solution:
    """The viscous limit of a solve that has `stalled`, in its model."""
    problem, model, history = stalled.problem, stalled.model, History({})
    assert isinstance(model, Patches)
    points = problem.domain.fixed_points(_POINTS, Stream.VERDICT).to(model.heads)
    levels, network = list[_Level](), Network(model)

    def latest() -> Solution:
        whole = History.joined([stalled.history.marked(kept=not levels), history])
        if not levels:
            cause = f"it {whole.stop_reason} in its first march with a viscosity"
            verdict = replace(Verdict.unfinished(cause), tolerance=tolerance)
        else:
            wall = bare_inflow(problem, lambda at, wanted: network.state(at.to(points), wanted))
            verdict = _verdict(levels[-1], tolerance, wall)
        return Solution(problem, model, whole, verdict, {})

    with salvaging(latest):
        for viscosity, fields in _marches(setting, history, started, progress):
            model.adopt(problem, fields.cells, fields.heads)
            levels.append(_estimated(_Level(viscosity, model(points)), levels))
            if levels[-1].error <= (tolerance or _AIM):
                break
    return latest()


def _marches(
    setting: Setting, history: History, started: float, progress: bool
) -> Iterator[tuple[float, Piecewise]]:
    """Each viscosity with its solution. All marches are noted in the history, even one cut off."""
    layout, budget, share = setting.layout, setting.budget, _FIRST
    assert layout.time is not None
    unit = layout.widths[1 - layout.time] ** 2 / layout.widths[layout.time]
    while True:
        viscous, before = with_viscosity(layout.problem, float(share * unit)), budget.left()
        own = Setting.of(viscous, setting.trunk, 0, budget)
        first = vars(first_state(own, None, {}, None))
        march = _SteadfastMarch(**first | {"tolerance": _TOLERANCE * share**0.5})
        state = advance(replace(march, ended=budget.exhausted()), own, history, progress)
        remedy = f"a viscosity of {share * unit:.2g}"
        is_whole = history.stages[-1].reason is StopReason.TOLERANCE
        history.stages[-1] = replace(history.stages[-1], remedy=remedy, kept=is_whole)
        if not is_whole:
            return
        loss, steps = sum(state.squares.values()), sum(stage.steps for stage in history.stages)
        history.records.append(Record(steps, time.perf_counter() - started, loss, loss, {}))
        yield float(share * unit), state.fields(own)
        room, limit = _affordable(before, budget.left())
        if (ratio := max(room, 0) ** (1 / _COST)) < _LEAST_RATIO:
            history.stages[-1] = replace(history.stages[-1], reason=limit)
            return
        share /= min(ratio, _RATIO)


def _affordable(before: Left, now: Left) -> tuple[float, StopReason]:
    """How many times the cost of the last march is left, and of what."""
    seconds, work = (
        left / (then - left) if math.inf > then > left else math.inf
        for then, left in zip(before, now, strict=True)
    )
    return (seconds, StopReason.SECONDS) if seconds < work else (work, StopReason.LIMIT)


def _estimated(level: _Level, earlier: list[_Level]) -> _Level:
    """Richardson's estimate, at the order that the last two gaps show."""
    if not earlier:
        return level
    last, values = earlier[-1], level.values
    spreads = (values - values.mean(dim=0)).abs().mean(dim=0)
    floor = torch.finfo(values.dtype).eps ** 0.5 * values.abs().mean(dim=0)
    gap = ((values - last.values).abs().mean(dim=0) / (spreads + floor)).nan_to_num(0).max().item()
    ratio, order = last.viscosity / level.viscosity, _ORDERS[0]
    if len(earlier) > 1 and gap:
        # For an error C εᵖ, the gap from ε r to ε is C εᵖ (rᵖ - 1).
        before, orders = earlier[-2].viscosity / last.viscosity, torch.linspace(*_ORDERS, 11)
        falls = ratio**orders * (before**orders - 1) / (ratio**orders - 1)
        order = orders[(falls - last.gap / gap).abs().argmin()].item()
    return level._replace(gap=gap, error=gap / (ratio**order - 1))


def _verdict(level: _Level, tolerance: float | None, bare_wall: str | None) -> Verdict:
    limit = tolerance or _LIMIT
    reason = Reason.CONVERGED if level.error <= limit else Reason.SMEARED
    reason = Reason.BARE_BOUNDARY if bare_wall else reason
    doubt = "" if reason is Reason.CONVERGED else reason.value.format(limit=limit, name=bare_wall)
    error = level.error if level.error < math.inf else None
    return Verdict(
        reason, {"": math.inf}, "", {}, doubt, error, tolerance=tolerance, viscosity=level.viscosity
    )
