"""What every step of one adaptive solve shares."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from flowpinn.adaptive.budget import Budget
from flowpinn.adaptive.marking import Indicators
from flowpinn.adaptive.newton import Fit, gauss_newton
from flowpinn.adaptive.seeding import Seeder
from flowpinn.errors import ProblemError
from flowpinn.geometry.boxes import Points
from flowpinn.geometry.solids.charts import Array
from flowpinn.models.unknowns import Unknowns
from flowpinn.patches.collocation import Collocation
from flowpinn.patches.layout import Layout
from flowpinn.patches.linearisation import Scaling
from flowpinn.patches.samples import Samples
from flowpinn.patches.trunk import Trunk
from flowpinn.problem import Problem
from flowpinn.problem.spread import Summed, points_for

# The factor of the verdict takes some 200 bytes for each squared column of a cell, so this is 3 GB.
# On three axes, the links between cells take more than as much again.
_SQUARED_COLUMNS = {1: 1.5e7, 2: 1.5e7, 3: 6e6}
_MOST_CELLS = 6000  # with few columns, the time to set each cell up is the limit
_KERNEL_TERMS = 2**22  # of all its sums together; the verdict takes several times as many
_GOAL = 0.1  # of the cells' tolerance, that a fit may leave undone
_ROUNDING = 1e-15  # of a field's level, which no step can resolve, however little it varies


@dataclass(frozen=True)
class Setting:
    """The parts of a solve that no step changes, apart from the budget that it spends.

    Attributes:
        most_cells: how many can be solved for at once.
    """

    layout: Layout
    trunk: Trunk
    unknowns: Unknowns | None
    samples: Samples
    seeder: Seeder
    most_cells: int
    budget: Budget

    @staticmethod
    def of(problem: Problem, trunk: Trunk, seed: int, budget: Budget) -> "Setting":
        layout, columns = Layout(problem), len(problem.fields) * trunk.width
        unknowns = Unknowns(problem).to(trunk.like) if problem.unknowns else None
        most = int(np.clip(_SQUARED_COLUMNS[trunk.axes] / columns**2, 2, _MOST_CELLS))
        most = min(
            [most, *(_most_under(each, trunk) for each in problem.remotes if each.is_kernel)]
        )
        samples, seeder = Samples(problem, seed), Seeder(layout, most)
        return Setting(layout, trunk, unknowns, samples, seeder, most, budget)

    def sizes_of(self, fit: Fit, least: Tensor) -> Tensor:
        """The size against which each field's error is measured, which is its spread."""
        collocation = fit.linear.collocation
        return collocation.volume.spread(collocation.split(fit.vector)[0]).fmax(least)

    def fit(
        self,
        collocation: Collocation,
        vector: Tensor,
        scaling: Scaling,
        tolerance: float,
        steps: int,
        frozen: bool = False,
        of_noise: float = 0.0,
    ) -> Fit:
        """Gauss-Newton, for cells of this tolerance, at the budget's expense."""
        levels = collocation.split(vector)[0][..., 0].abs() / scaling.sizes
        goal = max(_GOAL * tolerance, _ROUNDING * levels.max().item())
        must_stop = self.budget.cuts_fit_short
        fit = gauss_newton(collocation, vector, scaling, goal, steps, must_stop, frozen, of_noise)
        if not (self.budget.work or fit.factorisations):
            raise ProblemError(
                f"At the first guess, {fit.fault}. Look for a division by zero, or a log or root "
                "of a field that may start at or below zero: write torch.sqrt(u.abs()), say."
            )
        self.budget.charge(fit)
        return fit

    def indicators(
        self,
        fit: Fit,
        sizes: Tensor,
        allowed: Array | float,
        findings: Tensor | None = None,
        pull: float = 0.0,
        points: Points = (),
    ) -> Indicators:
        """Those of a fit's boxes. If none is over what is `allowed`, the samples have their say."""
        indicators = Indicators.of(fit, sizes, findings, pull, points)
        if (indicators.errors > allowed).any():
            return indicators
        findings = self.samples.findings(fit.linear.collocation, fit.vector, sizes)
        return Indicators.of(fit, sizes, findings, pull, points)


def _most_under(kernel: Summed, trunk: Trunk) -> int:
    """The most cells, if each of their points has a sum over a section through all of them."""
    side, kept, runs = len(trunk.rule[0]), len(kernel.axes), len(kernel.runs)
    in_one_cell = side**kept * points_for(kernel, side) ** runs
    return max(int((_KERNEL_TERMS / in_one_cell) ** (trunk.axes / (kept + runs))), 2)
