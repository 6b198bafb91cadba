"""Gauss-Newton on one mesh."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from flowpinn.patches.collocation import Collocation, Linearisation, Scaling

# The ridge's square follows the residual. Rounding in Jᵀr then moves a direction that nothing holds
# by under 1e-3, and the ridge vanishes as the fit converges (Yamashita and Fukushima, 2001).
_RIDGE_SQUARED, _LEAST_RIDGE = 1e-13, 1e-14
_REUSE = 0.3  # a factor serves for as long as each step is under this share of the last
_SHORTEST = 1e-4  # share of a step, below which the direction is given up
_SETTLED = 0.1  # a step that is this share of the residuals is lost in the error of the cells
_ROUNDING = 1e-9  # a step that is this small and fails to help is rounding


class Fit(NamedTuple):
    """Where the iteration ended, with the last linearisation and the weighted residuals there."""

    vector: Tensor
    linear: Linearisation
    residual: Tensor
    converged: bool
    factorisations: int
    evaluations: int


def gauss_newton(
    collocation: Collocation,
    vector: Tensor,
    scaling: Scaling,
    goal: float,
    most_steps: int,
    must_stop: Callable[[], bool],
) -> Fit:
    """Iterate until the next step would change the fields by less than `goal` of their sizes.

    A step is shortened until the loss falls, or the next step from the same factor is shorter
    (Deuflhard's natural monotonicity test), which no scaling of the rows can mislead. That next
    step is then taken too, and so on while they shrink fast, so a linear problem needs one factor.
    """
    evaluations = 0

    def length_of(step: Tensor) -> float:
        heads, shifts = collocation.split(step / linear.units)
        return (collocation.volume.mean_square(heads).sum() + shifts @ shifts).sqrt().item()

    def trial(vector: Tensor) -> _Trial:
        nonlocal evaluations
        evaluations += 1
        return judged(vector, linear.residual_at(vector))

    def judged(vector: Tensor, residual: Tensor) -> _Trial:
        gradient = linear.jacobian.transposed(residual[:, None])
        step = -factor.solve(gradient)[:, 0]
        loss, gain, length = (
            (residual @ residual).item(),
            -(step @ gradient).item(),
            length_of(step),
        )
        noise = (collocation.volume.shares @ linear.by_cell(residual).square()).sqrt().item()
        is_small = length <= max(goal, _SETTLED * noise) and gain <= max(goal**2, _SETTLED * loss)
        return _Trial(vector, residual, step, loss, length, is_small)

    for steps in range(1, most_steps + 1):
        linear = Linearisation(collocation, vector, scaling)
        if not linear.residual.isfinite().all():
            return Fit(vector, linear, linear.residual, False, steps - 1, evaluations)
        ridge = (_RIDGE_SQUARED * linear.residual.norm().item()) ** 0.5
        factor = linear.factorised(max(ridge, _LEAST_RIDGE))
        now = first = judged(vector, linear.residual)
        share = 1.0
        while not (new := trial(now.vector + share * now.step)).improves(now, share):
            share /= 2 if share > 0.1 else 4
            if now.is_small or now.length < _ROUNDING or share < _SHORTEST:
                return Fit(vector, linear, now.residual, share >= _SHORTEST, steps, evaluations)
        while share == 1 and not new.is_small and new.length < _REUSE * now.length:
            now, new = new, trial(new.vector + new.step)
            if not new.improves(now, 1):
                new = now
        # With a misfit that stays, only a fresh Jacobian tells where the minimum is.
        converged = first.is_small if scaling.data else new.is_small or new.length < _ROUNDING / 100
        vector = new.vector
        if converged or must_stop():
            break
    return Fit(vector, linear, new.residual, converged, steps, evaluations)


class _Trial(NamedTuple):
    """A vector with its residuals, and the step that the present factor takes from it."""

    vector: Tensor
    residual: Tensor
    step: Tensor
    loss: float
    length: float
    is_small: bool

    def improves(self, before: "_Trial", share: float) -> bool:
        return self.loss < before.loss or self.length < (1 - share / 2) * before.length
