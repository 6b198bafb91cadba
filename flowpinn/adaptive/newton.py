"""Gauss-Newton on one mesh."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.patches.collocation import Collocation
from flowpinn.patches.factor import Factor
from flowpinn.patches.linearisation import Linearisation, Scaling
from flowpinn.patches.probes import Piecewise
from flowpinn.patches.sparing import spare_unknowns

# The ridge's square follows the residual. Rounding in Jᵀr then moves a direction that nothing holds
# by under 1e-3, and the ridge vanishes as the fit converges (Yamashita and Fukushima, 2001).
_RIDGE_SQUARED, _LEAST_RIDGE = 1e-13, 1e-14
_REUSE = 0.3  # a factor serves for as long as each step is under this share of the last
_UNBENT, _LAST_REUSE = 1e-5, 0.7  # after so short a step, a new Jacobian would be the same
# A step that leaves the first share of the loss has not gained. At the second share, the ridge of a
# new factor would be much the same.
_SAME, _ALIKE = 0.9, 1e-4
_LONGEST = 10.0  # sizes of the fields: a step that has failed is cut to this at once
_SHORTEST = 1e-4  # of a step or of those sizes, below which the direction is given up
_SETTLED = 0.1  # a step that is this share of the residuals is lost in the error of the cells
_ROUNDING = 1e-9  # a step that is this small and fails to help is rounding
_NEGLIGIBLE = 1e-11  # and one that is this small is not worth another factor
_IDLE, _SHORT = 2, 0.1  # so many steps that are under this share of the sizes should shrink
_FAINT = 1e-5  # an unknown with less effect than this goes no nearer to its bound


class Fit(NamedTuple):
    """Where the iteration ended, with the last linearisation and the weighted residuals there.

    `factor` is that of the linearisation, unless its residuals are not finite.
    """

    vector: Tensor
    linear: Linearisation
    residual: Tensor
    converged: bool
    factorisations: int
    evaluations: int
    factor: Factor | None = None
    beyond: Tensor | None = None

    @property
    def fields(self) -> Piecewise:
        collocation = self.linear.collocation
        return Piecewise(
            collocation.trunk, collocation.mesh.cells, collocation.split(self.vector)[0]
        )

    @property
    def fault(self) -> str:
        """Where a condition is not finite, here or at a step `beyond` that failed, if anywhere."""
        return self.linear.collocation.first_non_finite(
            self.vector if self.beyond is None else self.beyond
        )


def gauss_newton(
    collocation: Collocation,
    vector: Tensor,
    scaling: Scaling,
    goal: float,
    most_steps: int,
    must_stop: Callable[[], bool],
    frozen: bool = False,
    of_noise: float = 0.0,
) -> Fit:
    """Iterate until the next step would change the fields by less than `goal` of their sizes.

    A step is shortened until the loss falls, or the next step from the same factor is shorter
    (Deuflhard's natural monotonicity test), which no scaling of the rows can mislead. That next
    step is then taken too, and so on while they shrink fast, so a linear problem needs one factor.

    If `frozen`, the unknowns stay as they are. A step is also small enough if it is the share
    `of_noise` of what the misfit of the data leaves uncertain.
    """
    evaluations, lengths = 0, list[float]()
    may_circle = bool(scaling.data) and collocation.trunk.axes > 1
    for steps in range(1, most_steps + 1):
        linear = Linearisation(collocation, vector, scaling)
        if not linear.residual.isfinite().all():
            return Fit(vector, linear, linear.residual, False, steps - 1, evaluations)
        stepper = _Stepper(linear, vector, goal, frozen, of_noise)
        now = first = stepper.at(vector, linear.residual)
        share = 1.0
        while not (new := stepper.tried(now, share)).improves(now, share):
            evaluations += 1
            # A step that has failed at a tenth is far too long, so the cuts deepen from there.
            share = min(share / (2 if share > 0.1 else 4), _LONGEST / max(now.length, _ROUNDING))
            is_settled = now.is_small or now.length < _ROUNDING
            if is_settled or not _SHORTEST <= share * max(now.length, 1) < math.inf:
                ended = is_settled, steps, evaluations, stepper.factor, new.vector
                return Fit(vector, linear, now.residual, *ended)
        evaluations += 1
        while share == 1 and not new.is_small and new.length < _reuse(now) * now.length:
            now, new, evaluations = new, stepper.at(new.vector + new.step), evaluations + 1
            new = new if new.improves(now, 1) else now
        # With a misfit that stays, only a fresh Jacobian tells where the minimum is.
        last = first if linear.is_soft.any() else new
        vector, converged = new.vector, last.is_small or last.length < _NEGLIGIBLE
        # The next factor would be the same as this one, and no better at what rounding hides.
        is_stuck = new.length < _UNBENT and new.loss > max(_SAME * now.loss, _ALIKE * first.loss)
        converged |= is_stuck and last is new
        lengths.append(first.length)
        if converged or must_stop() or (may_circle and _circles(lengths)):
            break
    return Fit(vector, linear, new.residual, converged, steps, evaluations, stepper.factor)


def _circles(lengths: list[float]) -> bool:
    """Whether short steps have ceased to shrink, as they may on cells too coarse for the data."""
    earlier, latest = lengths[:-_IDLE], lengths[-_IDLE:]
    return bool(earlier) and _LAST_REUSE * min(earlier) < min(latest) <= max(latest) < _SHORT


def _reuse(trial: "_Trial") -> float:
    return _REUSE if trial.length > _UNBENT else _LAST_REUSE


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


class _Stepper:
    """Takes steps from any vector with the factor of the linearisation at one."""

    def __init__(
        self, linear: Linearisation, vector: Tensor, goal: float, frozen: bool, of_noise: float
    ) -> None:
        self._linear, self._collocation, self._goal = linear, linear.collocation, goal
        ridge = (_RIDGE_SQUARED * linear.residual.norm().item()) ** 0.5
        ridge = max(ridge, _LEAST_RIDGE)
        self._spared = 0.0 if frozen else spare_unknowns(linear, ridge)
        self.factor, self._unseen = linear.factorised(ridge), 0.0
        if of_noise:  # while the data bend the equations, the next weights will move it anyway
            bent = ((linear.residual - self._spared) * ~linear.is_soft).norm().item()
            self._unseen = (of_noise * max(linear.noise_of(linear.residual), bent)) ** 2
        shifts, unknowns = self._collocation.split(vector)[1], self._collocation.unknowns
        if unknowns is not None:
            reach = shifts.new_tensor(unknowns.reaches) * (not frozen)
            reach, effects = reach.nan_to_num(0, torch.inf), linear.jacobian.border.norm(dim=0)
            is_faint = reach.isfinite() & (effects < _FAINT * linear.residual.norm())
            self._limits = -reach * ~(is_faint & (shifts < 0)), reach * ~(is_faint & (shifts > 0))
            self._responses = self.factor.responses()

    def at(self, vector: Tensor, residual: Tensor | None = None) -> _Trial:
        linear, volume = self._linear, self._collocation.volume
        residual = linear.residual_at(vector) if residual is None else residual
        counted = residual - self._spared
        gradient = linear.jacobian.transposed(counted[:, None])
        step = -self.factor.solve(gradient)[:, 0]
        if self._collocation.unknowns is not None:
            step = self._limited(step, self._limits)
        heads, shifts = self._collocation.split(step / linear.units)
        squares = volume.mean_square(heads).sum() + shifts @ shifts
        errors = volume.shares @ linear.by_cell(residual).square()
        numbers = [counted @ counted, -step @ gradient[:, 0], squares.sqrt(), errors.sqrt()]
        loss, gain, length, error = torch.stack(numbers).tolist()
        is_small = length <= max(self._goal, _SETTLED * error)
        is_small &= gain <= max(self._goal**2, _SETTLED * loss)
        is_small |= 0 <= gain < self._unseen
        return _Trial(vector, residual, step, loss, length, is_small)

    def tried(self, start: _Trial, share: float) -> _Trial:
        """After that share of a step. The fields get to follow the unknowns before it is judged."""
        trial = self.at(start.vector + share * start.step)
        if self._collocation.unknowns is None or trial.improves(start, share):
            return trial
        still = torch.zeros_like(self._limits[0])
        return self.at(trial.vector + self._limited(trial.step, (still, still)))

    def _limited(self, step: Tensor, limits: tuple[Tensor, Tensor]) -> Tensor:
        """The best step among those that hold each unknown that would go too far at its limit."""
        count = self._responses.shape[1]
        held, limited = torch.zeros_like(step[-count:], dtype=torch.bool), step
        targets = step[-count:]
        while (beyond := ~held & (limited[-count:].clamp(*limits) - limited[-count:] != 0)).any():
            targets, held = (
                torch.where(beyond, limited[-count:].clamp(*limits), targets),
                held | beyond,
            )
            responses = self._responses[:, held]
            forces = torch.linalg.solve_ex(
                responses[-count:][held], (targets - step[-count:])[held]
            )[0]
            limited = step + responses @ forces
        return limited
