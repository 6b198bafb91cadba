"""Rows that reach many cells, through an integral or a value elsewhere, and their solver.

Such rows would fill the factor. So the factor leaves them out, and conjugate gradients put them
back. That takes few steps, since they add a matrix of low rank or a smoothing one.
"""

from dataclasses import dataclass

import scipy
import torch
from torch import Tensor

from flowpinn.patches.factor import Factor
from flowpinn.patches.jacobian import Jacobian
from flowpinn.patches.means import Means
from flowpinn.transfer import to_device

_DENSE = 600  # columns, up to which a dense factor is quicker
# On a unit change of the fields, in the sparse factor alone. It holds a mode that only the far rows
# fix. A smaller one would lose digits on such a mode, and a larger one would take more steps.
_HOLD = 1e-3
_SETTLED, _MOST_STEPS = 1e-22, 400  # of the energy of a solution, that its error may keep


@dataclass(frozen=True)
class Coupling:
    """The part A B of some rows of a Jacobian, where B `(M, heads)` has the slopes of M sums."""

    span: slice
    outer: "scipy.sparse.csr_array"
    inner: "scipy.sparse.csr_array"
    means: Means | None

    def times(self, heads: Tensor) -> Tensor:
        product = to_device(self.outer @ (self.inner @ heads.cpu().numpy()), heads)
        return self.means(product) if self.means else product

    def transposed(self, vectors: Tensor) -> Tensor:
        own = self.means(vectors[self.span].clone()) if self.means else vectors[self.span]
        return to_device(self.inner.T @ (self.outer.T @ own.cpu().numpy()), vectors)


class CoupledFactor(Factor):
    """A `Factor` of a Jacobian with couplings. `masses` are the columns' shares of a field."""

    def __init__(self, jacobian: Jacobian, ridge: Tensor, masses: Tensor, orthogonal: bool) -> None:
        super().__init__(jacobian, ridge.hypot(_HOLD * masses), orthogonal)
        self._squares, self._triangle = ridge.square()[:, None], None
        if len(ridge) <= _DENSE:
            whole = torch.cat([jacobian.times(torch.ones_like(ridge).diag()), ridge.diag()])
            self._triangle, self.is_orthogonal = torch.linalg.qr(whole, mode="r").R, True

    def solve(self, vectors: Tensor) -> Tensor:
        if self._triangle is not None:
            return torch.cholesky_solve(vectors, self._triangle, upper=True)
        jacobian, found, rest = self._jacobian, torch.zeros_like(vectors), vectors
        direction = super().solve(rest)
        left, energy = (rest * direction).sum(dim=0), torch.zeros_like(vectors[0])
        for _ in range(_MOST_STEPS):
            if not (is_open := left > _SETTLED * energy).any():
                break
            image = jacobian.times(direction)
            curvature = image.square().sum(dim=0) + (self._squares * direction**2).sum(dim=0)
            length = (left / curvature).where(is_open, 0)
            found, energy = found + length * direction, energy + length * left
            rest = rest - length * (jacobian.transposed(image) + self._squares * direction)
            towards, before = super().solve(rest), left
            left = (rest * towards).sum(dim=0)
            direction = towards + (left / before).where(is_open, 0) * direction
        return found
