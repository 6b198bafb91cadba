"""Refinement for a problem with a cost.

The cost is one more set of rows. It counts for ever less, in step with the error of the cells,
until the other conditions hold as if exact and the cost only chooses among their solutions.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from flowpinn.adaptive.refining import Refinement
from flowpinn.adaptive.setting import Setting
from flowpinn.patches.linearisation import Scaling
from flowpinn.patches.weights import level_for
from flowpinn.solution import StopReason

_STEPS = 20  # of Gauss-Newton on one mesh, since a bound may take several to find its place
_YIELD = 0.03  # the most that the level falls in one round
_SETTLED = 2.0  # a level within this factor of the one that is due may stay
_SPREAD = 100.0  # by which the equations may amplify the kinks that the cost's pull leaves


@dataclass(frozen=True, kw_only=True)
class Optimisation(Refinement):
    """The state of a solve with a cost, whose weight is `level`."""

    level: float = 1e-2

    _margin: ClassVar[float] = 1.0

    def advanced(self, setting: Setting) -> Self:
        before, aim = setting.budget.left(), self.slackened(setting)
        (collocation, vector), scaling = self._collocated(setting), Scaling(self.sizes)
        fit = setting.fit(collocation, vector, replace(scaling, level=self.level), aim, _STEPS)
        if not fit.residual.isfinite().all():
            return replace(self, ended=StopReason.DIVERGED, detail=fit.fault)
        state, kinks = self._solved(setting, fit), self.level**2
        tolerance, mesh = max(aim, kinks), collocation.mesh
        allowed = tolerance / state._shares(setting)
        indicators = setting.indicators(
            fit, state.sizes, allowed, None, _SPREAD * kinks, self.points
        )
        parts = state._parts(setting, fit, indicators)
        finer = state._split(setting, indicators, parts, tolerance, before)
        due = level_for(mesh, indicators.errors[mesh.cells.box], 1.0)
        if finer is None and kinks > aim:
            due = min(due, self.level / (2 * _SETTLED))
        is_settled = self.level < _SETTLED * due and fit.converged
        state = finer or state._met(parts, tolerance, is_settled)
        return replace(state, level=max(due, _YIELD * self.level))
