"""What is known of some numbers, as the rows of a linear least-squares problem."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Gaussian:
    """The density exp(-½ ‖A θ - b‖²), from `rows` (A b). They need not determine θ."""

    rows: Tensor

    @staticmethod
    def around(means: Tensor, deviations: Tensor, columns: Sequence[int], size: int) -> "Gaussian":
        """Independent values for these of `size` numbers."""
        return Gaussian(
            torch.cat([(1 / deviations).diag(), (means / deviations)[:, None]], 1)
        ).among(columns, size)

    @staticmethod
    def product(factors: Iterable["Gaussian"]) -> "Gaussian":
        return Gaussian(torch.cat([each.rows for each in factors]))

    def among(self, columns: Sequence[int], size: int) -> "Gaussian":
        """The same, if its numbers are these of `size`."""
        rows = self.rows.new_zeros(len(self.rows), size + 1)
        rows[:, [*columns, size]] = self.rows
        return Gaussian(rows)

    def marginal(self, columns: Sequence[int]) -> "Gaussian":
        """That of these numbers, with a row for each. The rows must determine all the others."""
        size, kept = self.rows.shape[1] - 1, set(columns)
        order = [*(at for at in range(size) if at not in kept), *columns, size]
        # Householder's method keeps the light rows right only if the heavy ones come first.
        rows = self.rows[self.rows[:, :-1].abs().amax(dim=1).argsort(descending=True)][:, order]
        rows = torch.cat([rows, rows.new_zeros(max(size - len(rows), 0), size + 1)])
        first = size - len(kept)
        return Gaussian(torch.linalg.qr(rows, mode="r").R[first:size, first:])

    def moments(self, columns: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The mean of these numbers, and a root D of their covariance D Dᵀ."""
        root, target = self.marginal(columns).rows.tensor_split([-1], dim=1)
        right = torch.cat([target, torch.eye(len(root)).to(root)], dim=1)
        found = torch.linalg.solve_triangular(root, right, upper=True)
        return found[:, 0], found[:, 1:]
