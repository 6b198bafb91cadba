"""What every step of one adaptive solve shares."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from flowpinn.adaptive.budget import Budget
from flowpinn.adaptive.marking import Errors
from flowpinn.adaptive.newton import Fit, gauss_newton
from flowpinn.adaptive.seeding import Seeder
from flowpinn.errors import ProblemError
from flowpinn.geometry.solids.charts import Array
from flowpinn.models.unknowns import Unknowns
from flowpinn.patches.collocation import Collocation
from flowpinn.patches.layout import Layout
from flowpinn.patches.linearisation import Scaling
from flowpinn.patches.scouts import Scouts
from flowpinn.patches.trunk import Trunk

# The factor of the verdict takes some 200 bytes for each squared column of a cell, so this is 3 GB.
_SQUARED_COLUMNS = 1.5e7
_MOST_CELLS = 6000  # with few columns, the time to set each cell up is the limit


@dataclass(frozen=True)
class Setting:
    """The parts of a solve that no step changes, apart from the budget that it spends."""

    layout: Layout
    trunk: Trunk
    unknowns: Unknowns | None
    scouts: Scouts
    seeder: Seeder
    budget: Budget
    needs_exact_data: bool = False

    @property
    def most_cells(self) -> int:
        """How many can be solved for at once."""
        columns = len(self.layout.problem.fields) * self.trunk.width
        return int(np.clip(_SQUARED_COLUMNS / columns**2, 2, _MOST_CELLS))

    def sizes_of(self, fit: Fit, least: Tensor) -> Tensor:
        """The size against which each field's error is measured, which is its spread."""
        collocation = fit.linear.collocation
        return collocation.volume.spread(collocation.split(fit.vector)[0]).fmax(least)

    def fit(
        self,
        collocation: Collocation,
        vector: Tensor,
        scaling: Scaling,
        goal: float,
        steps: int,
        frozen: bool = False,
    ) -> Fit:
        fit = gauss_newton(collocation, vector, scaling, goal, steps, self.budget.is_late, frozen)
        if not (self.budget.work or fit.factorisations):
            raise ProblemError(
                f"At the first guess, {fit.fault}. Look for a division by zero, or a log or root "
                "of a field that may start at or below zero: write torch.sqrt(u.abs()), say."
            )
        self.budget.charge(fit)
        return fit

    def errors(
        self,
        fit: Fit,
        sizes: Tensor,
        allowed: Array,
        findings: Tensor | None = None,
        bent: float = 0.0,
    ) -> Errors:
        """Those of a fit's boxes. If none is over what is `allowed`, the scouts have their say."""
        errors = Errors.of(fit, sizes, findings, bent)
        if (errors.local > allowed).any():
            return errors
        return Errors.of(
            fit, sizes, self.scouts.findings(fit.linear.collocation, fit.vector, sizes), bent
        )
