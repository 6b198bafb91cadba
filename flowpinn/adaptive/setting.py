"""What every step of one adaptive solve shares."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from flowpinn.adaptive.budget import Budget
from flowpinn.adaptive.newton import Fit, gauss_newton
from flowpinn.adaptive.seeding import Seeder
from flowpinn.models.unknowns import Unknowns
from flowpinn.patches.collocation import Collocation, Scaling
from flowpinn.patches.layout import Layout
from flowpinn.patches.scouts import Scouts
from flowpinn.patches.trunk import Trunk

# The factor of the verdict takes some 200 bytes for each squared column of a cell, so this is 3 GB.
_SQUARED_COLUMNS = 1.5e7
_MOST_CELLS = 6000  # with few columns, the time to set each cell up is the limit
_CHEAP = 0.2  # work, in which nobody minds waiting for more digits


@dataclass(frozen=True)
class Setting:
    """The parts of a solve that no step changes, apart from the budget that it spends.

    It `eases` if the user has set no tolerance, so that digits past the seventh are a bonus.
    """

    layout: Layout
    trunk: Trunk
    unknowns: Unknowns | None
    scouts: Scouts
    seeder: Seeder
    budget: Budget
    eases: bool

    @property
    def most_cells(self) -> int:
        """How many can be solved for at once."""
        columns = len(self.layout.problem.fields) * self.trunk.width
        return int(np.clip(_SQUARED_COLUMNS / columns**2, 2, _MOST_CELLS))

    def eased(self, tolerance: float, most: float) -> float:
        """A tolerance that is up to `most` times looser once the solve is no longer cheap."""
        factor = np.clip((self.budget.work / _CHEAP) ** 2, 1, most)
        return tolerance * (float(factor) if self.eases else 1)

    def sizes_of(self, fit: Fit, least: Tensor) -> Tensor:
        """The size against which each field's error is measured, which is its spread."""
        collocation = fit.linear.collocation
        return collocation.volume.spread(collocation.split(fit.vector)[0]).fmax(least)

    def fit(
        self, collocation: Collocation, vector: Tensor, scaling: Scaling, goal: float, steps: int
    ) -> Fit:
        fit = gauss_newton(collocation, vector, scaling, goal, steps, self.budget.is_late)
        self.budget.charge(fit)
        return fit
