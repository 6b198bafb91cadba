"""Damped Gauss-Newton steps for min ‖r(θ)‖², corrected for the curvature of r."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.optim.gram import gram

_RELAX, _TIGHTEN = 4.0, 3.0
_WORTHWHILE = 0.9  # a correction that keeps more of the loss than this is the last


class Products(NamedTuple):
    """What a step needs of a Jacobian J: JᵀJ, or JJᵀ if `wide`, and the maps by Jᵀ and J.

    `times` may be left out unless `wide`.
    """

    gram: Tensor
    transposed: Callable[[Tensor], Tensor]
    times: Callable[[Tensor], Tensor] | None = None
    wide: bool = False

    @staticmethod
    def of(jacobian: Tensor, wide: bool) -> "Products":
        return Products(gram(jacobian if wide else jacobian.T), jacobian.T.mv, jacobian.mv, wide)

    def summed(self, total: Callable[[Tensor], Tensor]) -> "Products":
        """For a tall J whose other rows are elsewhere. `total` sums over all who have some."""
        return Products(total(self.gram), lambda v: total(self.transposed(v)), self.times)


class DampedInverse:
    """The damped pseudo-inverse of a Jacobian, factorised once for many right-hand sides.

    y ↦ (JᵀJ + λ)⁻¹ Jᵀ y = Jᵀ (JJᵀ + λ)⁻¹ y.
    """

    def __init__(self, jacobian: Tensor | Products) -> None:
        if isinstance(jacobian, Tensor):
            jacobian = Products.of(jacobian, wide=jacobian.shape[0] < jacobian.shape[1])
        self._jacobian, self._gram = jacobian, jacobian.gram
        self._diagonal = self._gram.diagonal().clone()
        self.trace = self._diagonal.sum().item()

    def factorise(self, damping: float) -> bool:
        """Set λ. False if it is too small to keep the rounded matrix positive definite."""
        self._damping = damping
        self._gram.diagonal().copy_(self._diagonal + damping)
        # The transpose is the same matrix in LAPACK's layout, which saves a slow copy.
        self._factor, failed = torch.linalg.cholesky_ex(self._gram.T)
        return not failed

    def __call__(self, vector: Tensor, step: Tensor | None = None) -> Tensor:
        """The map at y = `vector` - J `step`."""
        _, transposed, times, wide = self._jacobian
        if step is not None:
            if times is None:  # (JᵀJ + λ)⁻¹ JᵀJ δ = δ - λ (JᵀJ + λ)⁻¹ δ
                return self._solve(transposed(vector) + self._damping * step) - step
            vector = vector - times(step)
        return transposed(self._solve(vector)) if wide else self._solve(transposed(vector))

    def _solve(self, vector: Tensor) -> Tensor:
        # torch.cholesky_solve copies the factor first, which takes longer than the solve.
        half = torch.linalg.solve_triangular(self._factor, vector[:, None], upper=False)
        return torch.linalg.solve_triangular(self._factor.mT, half, upper=True)[:, 0]


class LevenbergMarquardt:
    """Damped Gauss-Newton for min ‖r(θ)‖², corrected for the curvature of r.

    Each step starts from δ = -(JᵀJ + λ)⁻¹ Jᵀ r(θ) and then repeats

        δ ← -(JᵀJ + λ)⁻¹ Jᵀ (r(θ + δ) - J δ)

    while the loss falls, at most `corrections` times. The first repeat is geodesic acceleration;
    later ones follow a curved valley to higher order. Each costs one residual and no new matrix,
    and together they let λ fall to rounding level. `damping` is λ / trace(JᵀJ).

    If other processes have the rest of the rows of r, `total` sums a number over them all.
    """

    def __init__(
        self,
        damping: float = 1e-3,
        corrections: int = 8,
        total: Callable[[Tensor], Tensor] = lambda number: number,
    ) -> None:
        self.damping, self.corrections, self._total = damping, corrections, total

    def loss(self, residual: Tensor) -> float:
        return self._total(residual @ residual).item()

    def step(
        self,
        residual: Tensor,
        jacobian: Tensor | Products,
        residual_after: Callable[[Tensor], Tensor],
    ) -> tuple[Tensor, float] | None:
        """Return a step δ that lowers the loss, and that loss; or None if there is none.

        `residual_after(δ)` is r(θ + δ).
        """
        inverse = DampedInverse(jacobian)
        loss = self.loss(residual)
        precision = torch.finfo(residual.dtype).eps
        damping, growth = self.damping, _TIGHTEN
        while 0 < inverse.trace < math.inf and damping < 1 / precision:
            if inverse.factorise(damping * inverse.trace):
                step, new_loss = self._corrected(inverse, -inverse(residual), residual_after)
                if new_loss < loss:
                    self.damping = max(damping / _RELAX, precision**2)
                    return step, new_loss
            damping *= growth
            growth *= 1.5  # so that a hopeless step is given up after a dozen or so tries
        return None

    def _corrected(
        self, inverse: DampedInverse, step: Tensor, residual_after: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, float]:
        residual = residual_after(step)
        loss = self.loss(residual)
        for _ in range(self.corrections if math.isfinite(loss) else 0):
            trial = -inverse(residual, step)
            residual = residual_after(trial)
            previous, trial_loss = loss, self.loss(residual)
            if trial_loss < loss:
                step, loss = trial, trial_loss
            if not loss < _WORTHWHILE * previous:
                break
        return step, loss
