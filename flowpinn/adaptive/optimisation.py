"""Refinement for a problem with a cost.

The cost is one more set of rows. It counts for ever less, in step with the error, until the other
conditions hold as if exact and the cost only chooses among their solutions.

Coarse cells may meet those conditions exactly, with a control that is far from the best. Neither
residuals nor tails show that, so the error is measured by a step in more degrees.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from torch import Tensor

from flowpinn.adaptive.marking import Indicators
from flowpinn.adaptive.newton import Fit
from flowpinn.adaptive.refining import Refinement
from flowpinn.adaptive.setting import Setting
from flowpinn.patches.collocation import Collocation, Slab
from flowpinn.patches.estimate import MORE_DEGREES
from flowpinn.patches.freedom import RIDGE
from flowpinn.patches.linearisation import Linearisation, Scaling
from flowpinn.patches.trunk import Trunk
from flowpinn.solution import StopReason

_STEPS = 20  # of Gauss-Newton on one mesh, since a bound may take several to find its place
_LEVEL, _LEAST_LEVEL = (
    0.01,
    1e-6,
)  # times the root of the error; under the least, rounding takes over
_YIELD = 0.03  # the most that the level falls in one round
_SETTLED = 2.0  # a level within this factor of the one that is due may stay
_LOCAL = 3  # the degree from which a change in a cell is its own, and no echo of another's
_LOOSER = 10.0  # than the tolerance for tails, since a step shows the error itself


@dataclass(frozen=True, kw_only=True)
class Optimisation(Refinement):
    """The state of a solve with a cost, whose weight in the next fit is `level`."""

    level: float = _LEVEL

    _margin: ClassVar[float] = 1.0

    def advanced(self, setting: Setting) -> Self:
        before, tolerance = setting.budget.left(), self.slackened(setting)
        (collocation, vector), scaling = self._collocated(setting), Scaling(self.sizes)
        fit = setting.fit(
            collocation, vector, replace(scaling, level=self.level), tolerance, _STEPS
        )
        if not fit.residual.isfinite().all():
            return replace(self, ended=StopReason.DIVERGED, detail=fit.fault)
        state, tolerance = self._solved(setting, fit), _LOOSER * tolerance
        indicators = _by_richer_step(fit, state.sizes)
        parts = indicators.errors * state._shares(setting)
        finer = state._split(setting, indicators, parts, tolerance, before)
        due = max(_LEVEL * min(float(np.linalg.norm(parts)), 1) ** 0.5, _LEAST_LEVEL)
        state = finer or state._met(
            parts / _LOOSER, tolerance / _LOOSER, self.level < _SETTLED * due
        )
        return replace(state, level=max(due, _YIELD * self.level), fitted_level=self.level)


def _by_richer_step(fit: Fit, sizes: Tensor) -> Indicators:
    plain, (trunk, _, heads) = fit.linear.collocation, fit.fields
    rich = Trunk(trunk.axes, trunk.degree + MORE_DEGREES[trunk.axes], heads)
    collocation = Collocation(plain.mesh, rich, plain.unknowns, is_fine=True)
    wider = Slab(plain.mesh, trunk, heads).widened(rich).heads
    vector = collocation.vector(wider, plain.split(fit.vector)[1])
    linear = Linearisation(collocation, vector, fit.linear.scaling)
    step = linear.factorised(RIDGE).step(linear.residual[:, None])[:, 0]
    changes = collocation.split(step)[0] / sizes[:, None]
    squares = changes.square().sum(dim=1).cpu().numpy() * (rich.powers.sum(axis=1) >= _LOCAL)
    # A cut cell's series means nothing, so the change is measured on its points.
    totals = np.where(plain.mesh.cut, collocation.volume.by_cut_cell(changes), squares.sum(axis=1))
    return Indicators.of_spectra(plain.mesh, totals**0.5, squares, rich.powers)
