"""One parameter's part of a per-point Jacobian, kept as the factors that it comes from."""

from dataclasses import dataclass

import torch
from torch import Tensor

_CACHED_ENTRIES = 2**17


@dataclass(frozen=True)
class Rows:
    """One parameter's part of a per-point Jacobian, kept as factors to save memory.

    The matrix `(N, O·I)` whose row n is Σ_r left[r, n] ⊗ right[r, n].

    `left` is `(R, N, O)` and `right` is `(R, N, I)`.
    """

    left: Tensor
    right: Tensor

    @staticmethod
    def of(matrix: Tensor) -> "Rows":
        return Rows(matrix[None], matrix.new_ones(1, len(matrix), 1))

    @property
    def columns(self) -> int:
        return self.left.shape[2] * self.right.shape[2]

    def compacted(self) -> "Rows":
        """The matrix itself if that is smaller, as it is for a layer with many uses."""
        entries = len(self.left) * (self.left.shape[2] + self.right.shape[2])
        return Rows.of(self.dense()) if entries > self.columns else self

    def folded(self, count: int) -> "Rows":
        """The sum of the consecutive groups of `count` rows."""
        left, right = (f.reshape(-1, count, f.shape[2]) for f in (self.left, self.right))
        return Rows(left, right)

    def dense(self, out: Tensor | None = None) -> Tensor:
        """The matrix itself. `out` may be some columns of a wider one."""
        rank, count, outputs = self.left.shape
        out = self.left.new_empty(count, self.columns) if out is None else out
        blocks = out.unflatten(1, (outputs, -1))
        left, right = self.left.permute(1, 2, 0), self.right.transpose(0, 1)
        if rank == 1:
            torch.mul(left, right, out=blocks)
            return out
        # bmm is slow unless its result is contiguous, so that goes through the cache.
        size = max(_CACHED_ENTRIES // self.columns if out.is_cpu else count, 1)
        for block, *factors in zip(*(t.split(size) for t in (blocks, left, right)), strict=True):
            block.copy_(torch.bmm(*factors))
        return out

    def times(self, vector: Tensor) -> Tensor:
        """A v, `(N,)`."""
        return ((self.left @ vector.view(self.left.shape[2], -1)) * self.right).sum(dim=(0, 2))

    def transposed(self, vector: Tensor) -> Tensor:
        """Aᵀ v, `(O·I,)`."""
        return (self.left.flatten(0, 1).T @ (vector[:, None] * self.right).flatten(0, 1)).flatten()

    def inner(self, other: "Rows") -> Tensor:
        """A Bᵀ. As ⟨a ⊗ b, c ⊗ d⟩ = ⟨a, c⟩⟨b, d⟩, a wide layer needs neither matrix."""
        (rank, count, outputs), inputs = self.left.shape, self.right.shape[2]
        if rank * len(other.left) * (outputs + inputs) >= self.columns:
            return self.dense() @ other.dense().T
        products = self.left.flatten(0, 1) @ other.left.flatten(0, 1).T
        products *= self.right.flatten(0, 1) @ other.right.flatten(0, 1).T
        return products.view(rank, count, len(other.left), -1).sum(dim=0).sum(dim=1)
