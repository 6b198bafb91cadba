"""What noise leaves uncertain in patches, from the factor of their Jacobian.

Residuals of unit variance b move the heads and the unknowns by G b, where G = (RᵀR)⁻¹ Jᵀ σ. The
columns of G are as many as the rows of a table, but most of its range is spanned by a few: the
rows' influences on the unknowns. What those leave is found exactly for few rows, and otherwise by
a range finder with random residuals for its remainder, as in Hutch++ (Meyer et al., 2021).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn.functional import pad

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import Sample
from flowpinn.patches.cells import Cells
from flowpinn.patches.factor import Factor
from flowpinn.patches.freedom import RIDGE
from flowpinn.patches.layout import level_functions
from flowpinn.patches.linearisation import Linearisation
from flowpinn.patches.model import cells_from_data, cells_to_data, owners_of
from flowpinn.patches.probes import PointProbe
from flowpinn.patches.trunk import Trunk
from flowpinn.problem import Problem
from flowpinn.transfer import to_device
from flowpinn.verdict.variations import Variations, orthonormal, principal

_REACH = 1e6  # the change, over its scale, that an unknown gets if only the ridge holds it
# Random residuals: the first tell whether the unknowns explain all, the second find the range of
# the rest, and the third leave its remainder's deviation right to about 6%.
_TRIALS, _RANGE, _REMAINDER = 4, 64, 128
_EXPLAINED = 1e-5  # of a field's variance, that may be left to the trials alone
_AT_ONCE = 4096  # points, each of which has a row of all features


@dataclass(frozen=True, eq=False)
class PatchVariations(Variations):
    """Changes `(cells, fields, width, K)` of heads, on `cells` and a `degree` of their own."""

    problem: Problem
    cells: Cells
    degree: int
    heads: Tensor

    @staticmethod
    def from_data(data: Mapping[str, Any], problem: Problem) -> "PatchVariations":
        cells = cells_from_data(problem, data["cells"])
        return PatchVariations(data["unknowns"], problem, cells, data["degree"], data["heads"])

    def to_data(self) -> dict[str, Any]:
        own = {"cells": cells_to_data(self.cells), "degree": self.degree, "heads": self.heads}
        return {"unknowns": self.unknowns, **own}

    def moves(self, sample: Sample, derivative_set: DerivativeSet, partials: Tensor) -> Tensor:
        cells, heads = self.cells, self.heads.flatten(0, 2).numpy()
        trunk, found = Trunk(len(self.problem.axes), self.degree, self.heads), []
        points, partials = to_device(sample.points, self.heads), to_device(partials, self.heads)
        for part, own in zip(points.split(_AT_ONCE), partials.split(_AT_ONCE, dim=2), strict=True):
            owners = owners_of(part, cells, level_functions(self.problem))
            rows = PointProbe(trunk, cells, owners, part, derivative_set).rows(own).flatten(2)
            shape = rows.shape[0] * rows.shape[1], len(heads)
            matrix = scipy.sparse.bsr_array((rows.numpy(), owners, np.arange(len(part) + 1)), shape)
            found.append(torch.from_numpy(matrix.tocsr() @ heads).unflatten(0, rows.shape[:2]))
        return torch.cat(found).transpose(0, 1)


class Scatter:
    """The answers of one factor to the `noise` of its soft rows and the `levels` of the others.

    Attributes:
        changes: `(columns, K)`, whose outer products sum to the covariance.
        squares: `(fields,)`, the mean variance that the noise alone causes.
        unknown_deviations, unknown_scatters: those of each unknown's weight from all rows, and from
            the noise alone. They are exact.
    """

    def __init__(
        self,
        linear: Linearisation,
        factor: Factor,
        levels: Tensor,
        noise: Tensor,
        rng: np.random.Generator,
    ) -> None:
        self._linear, self._factor, self._noise, self._rng = linear, factor, noise[:, None], rng
        responses, sizes = factor.responses(), levels.hypot(noise)[:, None]
        influences, holds = linear.jacobian.times(responses), RIDGE**2 * _REACH / linear.units
        sources = torch.cat([sizes * influences, holds[:, None] * responses])
        self.unknown_deviations = sources.norm(dim=0)
        self.unknown_scatters = (self._noise * influences).norm(dim=0)
        self._basis, ridged = orthonormal(sources).split([len(noise), len(holds)])
        first = factor.solve(
            linear.jacobian.transposed(sizes * self._basis) + holds[:, None] * ridged
        )
        self.squares = self._squares(self._answers(self._basis))
        rest = self._rest()
        rest[len(rest) - responses.shape[1] :] = 0  # as it is, but for rounding
        self.changes, self.squares = torch.cat([first, rest], 1), self.squares + self._squares(rest)

    def variations(self, loose: Tensor) -> PatchVariations:
        """Its changes, and the `loose` ones of the heads, in as few as will do."""
        collocation = self._linear.collocation
        heads, shifts = self._linear.jacobian.split(self.changes)
        heads = torch.cat([heads.unflatten(1, collocation.shape[1:]), loose], dim=3).nan_to_num(0)
        totals = heads.norm(dim=(2, 3), keepdim=True).clamp(min=1e-300)
        first, rest = heads.tensor_split([len(shifts)], dim=3)
        heads = torch.cat([first, rest @ principal((rest / totals).flatten(0, 2))], dim=3)
        if collocation.unknowns is not None:
            shifts = shifts * collocation.unknowns.slopes()[:, None]
        unknowns = pad(shifts[:, : len(shifts)], (0, heads.shape[3] - len(shifts)))
        mesh, degree = collocation.mesh, collocation.trunk.degree
        return PatchVariations(unknowns.cpu(), mesh.layout.problem, mesh.cells, degree, heads.cpu())

    def _rest(self) -> Tensor:
        """The answers to the noise that does not move the unknowns."""
        rows = self._noise[:, 0].nonzero()[:, 0]
        if len(rows) > _TRIALS:
            trials = self._answers(self._beside(self._random(rows, _TRIALS)))
            if (self._squares(trials) <= _EXPLAINED * self.squares).all():
                return trials
        if len(rows) <= _RANGE + _REMAINDER:
            each = self._noise.new_zeros(len(self._noise), len(rows))
            each[rows, range(len(rows))] = 1
            return self._answers(self._beside(each))
        fitted = self._linear.jacobian.times(self._answers(self._random(rows, _RANGE)))
        count = self._basis.shape[1]
        self._basis = orthonormal(torch.cat([self._basis, fitted * (self._noise > 0)], dim=1))
        remainder = self._beside(self._random(rows, _REMAINDER))
        return self._answers(torch.cat([self._basis[:, count:], remainder], dim=1))

    def _answers(self, residuals: Tensor) -> Tensor:
        return -self._factor.step(self._noise * residuals)

    def _beside(self, residuals: Tensor) -> Tensor:
        return residuals - self._basis @ (self._basis.T @ residuals)

    def _random(self, rows: Tensor, count: int) -> Tensor:
        """Columns whose outer products sum to the identity on these rows, on average."""
        signs = self._noise.new_zeros(len(self._noise), count)
        signs[rows] = to_device(2.0 * self._rng.integers(2, size=(len(rows), count)) - 1, signs)
        return signs / count**0.5

    def _squares(self, changes: Tensor) -> Tensor:
        return self._linear.collocation.mean_squares(changes).sum(dim=1)
