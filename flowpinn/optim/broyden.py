"""Self-scaled quasi-Newton methods with a dense inverse Hessian."""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Literal, TypeAlias

import numpy as np
import scipy
import torch
from torch import Tensor

from flowpinn.optim.trials import clipped
from flowpinn.transfer import to_device

Update: TypeAlias = Literal["broyden", "bfgs"]
Evaluate: TypeAlias = Callable[[Tensor], tuple[float, Tensor]]

_DOUBLINGS = 40


def self_scaled_update(
    inverse: Tensor, s: Tensor, y: Tensor, curvature: float, kind: Update
) -> None:
    """H ← [H - Hy (Hy)ᵀ / yᵀHy + φ (yᵀHy) v vᵀ] / τ + s sᵀ / yᵀs, in place.

    s is the step, y the change of gradient, `curvature` is sᵀH⁻¹s, and v = s / yᵀs - Hy / yᵀHy.
    The new H is positive definite, with Hy = s. τ and φ are those of Urbán, Stefanou and Pons,
    arXiv:2405.04230; "bfgs" has φ = 1.
    """
    moved = inverse @ y
    ys, yhy = (y @ s).item(), (y @ moved).item()
    if not (ys > 0 and yhy > 0):
        return
    b, h = curvature / ys, yhy / ys
    a = b * h - 1
    tau, phi = min(1, 1 / b), 1.0
    if kind == "broyden" and a >= 1e-12:
        # h (1 - √(a / (1 + a))), in a form that does not cancel when a is large.
        rho = min(1, h / (1 + a + math.sqrt(a * (1 + a))))
        theta = max((rho - 1) / a, min(1 / rho, (1 - b) / b))
        sigma = max(1 + a * theta, rho)  # which it is, but for rounding
        nu = sigma ** (1 / (1 - len(s)))
        tau = min(tau * nu, sigma) if theta <= 0 else tau * min(nu, 1 / theta)
        phi = (1 - theta) / sigma
    columns = torch.stack([moved, s / ys - moved / yhy, s], dim=1)
    factors = to_device([-1 / (yhy * tau), phi * yhy / tau, 1 / ys], s)
    inverse.addmm_(columns * factors, columns.T, beta=1 / tau)


class SelfScaledQuasiNewton:
    """BFGS or Broyden's method, with a dense matrix that is rescaled at every step.

    Minimises `evaluate(θ)` = (loss ≥ 0, gradient), in float64, by strong-Wolfe searches.
    """

    def __init__(self, kind: Update) -> None:
        self._kind = kind
        self.inverse: Tensor | None = None

    def begin(self, start: Tensor, evaluate: Evaluate) -> None:
        """Take up a function. H is kept from the last one if it is still positive definite."""
        self.weights, self._evaluate = start, evaluate
        self.loss, self._gradient = evaluate(start)
        if self.inverse is not None and torch.linalg.cholesky_ex(self.inverse).info:
            self.inverse = None

    def step(self) -> bool:
        """Take one iteration. False if not even steepest descent lowers the loss."""
        if not 0 < self.loss < math.inf or not 0 < self._gradient.norm() < math.inf:
            return False
        if self.inverse is not None and self._search(self.inverse):
            return True
        # The identity, scaled so that the first step does not depend on the loss's unit.
        scale = self.loss / self._gradient.square().sum()
        self.inverse = scale.expand(len(self.weights)).diag()
        return self._search(self.inverse)

    def _search(self, inverse: Tensor) -> bool:
        direction = -(inverse @ self._gradient)
        slope = (direction @ self._gradient).item()
        if not slope < 0:
            return False

        @cache
        def trial(length: float) -> tuple[float, Tensor]:
            return clipped(*self._evaluate(self.weights + length * direction), self.loss)

        def height(at: np.ndarray) -> float:
            return trial(at.item())[0]

        def incline(at: np.ndarray) -> np.ndarray:
            return np.array([(trial(at.item())[1] @ direction).item()])

        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            length = scipy.optimize.line_search(
                height,
                incline,
                np.zeros(1),
                np.ones(1),
                gfk=np.array([slope]),
                old_fval=self.loss,
                maxiter=_DOUBLINGS,
            )[0]
        if length is None or not trial(length)[0] < self.loss:
            return False
        self.loss, gradient = trial(length)
        step = length * direction
        self_scaled_update(
            inverse, step, gradient - self._gradient, -(length**2) * slope, self._kind
        )
        self.weights, self._gradient = self.weights + step, gradient
        return True
