"""Initial data that are not smooth across a periodic seam.

If ψ kept a corner of u0 for all time, a smooth periodic network could never cancel it. No point
would see it either, so training would converge to the solution of an equation with a point source
on the seam. Instead, ψ lets the corner diffuse away, in closed form.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from flowpinn.derivatives import unit_index
from flowpinn.errors import ProblemError
from flowpinn.geometry import TIME, Sample
from flowpinn.models.hard.faces import MISMATCH, FaceValue, Function, differentiated, pin
from flowpinn.problem import Problem, Scales
from flowpinn.problem.constraints import equation_order
from flowpinn.problem.given import initial_state

_NEGLIGIBLE = 1e-9
_WIDEST = 1 / 6  # of the period: erfc(6) is 2e-17, so the rounding never reaches the far end
_DEFAULT_WIDTH = 1 / 20  # of the period, at the last time


@dataclass(frozen=True)
class PeriodicAxis:
    axis: int
    low: float
    high: float

    def jump(self, function: Function, order: int, points: Tensor) -> Tensor:
        """∂^order at the low end less that at the high end."""
        derivative = differentiated(function, self.axis, order)
        at_low, at_high = (derivative(pin(points, self.axis, x)) for x in (self.low, self.high))
        return at_low - at_high

    def rounded(self, function: Function, orders: list[int], spread: Function) -> Function:
        """`function`, with its derivatives' jumps J_k at these orders smoothed over a width w.

        Under u_t = γ u_xx, with w² = 4γt = `spread`, a jump adds ±J_k/2 · wᵏ iᵏerfc(s/w) at a
        distance s from the seam, where iᵏerfc is the k-th repeated integral of erfc.
        """

        def smooth(points: Tensor) -> Tensor:
            period, x = self.high - self.low, points[:, self.axis]
            widest, narrowest = _WIDEST * period, torch.finfo(points.dtype).eps * period
            width = (widest**2 * torch.tanh(spread(points) / widest**2) + narrowest**2).sqrt()
            after = _erfc_integrals(x - self.low, width, max(orders))
            before = _erfc_integrals(self.high - x, width, max(orders))
            total = function(points)
            # With time the only other axis, each jump is one number.
            seam = points[:1].detach() if points.shape[1] == 2 else points
            for k in orders:
                total = total + self.jump(function, k, seam) / 2 * (
                    before[k] - (-1) ** k * after[k]
                )
            return total

        return smooth if orders else function


def periodic_axes(problem: Problem) -> list[PeriodicAxis]:
    bounds = problem.domain.bounds
    return [PeriodicAxis(problem.axes.index(axis), *bounds[axis]) for axis in problem.periodic_axes]


def corners(
    problem: Problem, field: int, seam: PeriodicAxis, face: FaceValue, probe: Tensor, scales: Scales
) -> list[int]:
    """The orders at which initial data jump across a seam. A jump in value is refused."""
    size = (scales.sizes[field] * scales.frequencies[face.axis] ** face.order).item()
    gap = seam.jump(face, 0, probe).abs().max().item()
    if not gap <= MISMATCH * size:
        axis = problem.axes[seam.axis]
        raise ProblemError(
            f"Condition {face.condition!r} cannot be exact and periodic: its values for "
            f"{problem.fields[field]} at {axis}={seam.low:g} and {axis}={seam.high:g} have a "
            f"mismatch of {gap:.3g}. Make them agree, or leave it to the loss with initial=False."
        )
    # One order past the equation's, so that the residual is smooth across the seam too.
    orders = range(1, equation_order(problem.constraints, field, seam.axis) + 2)
    rate = scales.frequencies[seam.axis].item()
    jumps = {k: seam.jump(face, k, probe).abs().max().item() for k in orders}
    return [k for k, jump in jumps.items() if _NEGLIGIBLE * size * rate**k < jump < math.inf]


def is_periodic(
    problem: Problem, field: int, seam: PeriodicAxis, f: Function, probe: Tensor, scales: Scales
) -> bool:
    """Whether f and its derivatives below the equation's order match across a seam."""
    size, rate = scales.sizes[field], scales.frequencies[seam.axis]
    orders = range(max(1, equation_order(problem.constraints, field, seam.axis)))
    return all(seam.jump(f, k, probe).abs().max() <= MISMATCH * size * rate**k for k in orders)


def spreading_rates(problem: Problem, scales: Scales, probe: Tensor) -> Tensor:
    """`(fields, axes)`: w² at the last time: 4γT where an equation has u_t = γ u_xx + …."""
    lengths = 2 * problem.domain.half_widths
    rates = ((_DEFAULT_WIDTH * lengths) ** 2).repeat(len(problem.fields), 1)
    if TIME not in problem.axes:
        return rates
    dimension, time = len(problem.axes), problem.axes.index(TIME)
    start = pin(probe, time, problem.domain.bounds[TIME][0])
    for seam in periodic_axes(problem):
        sample = Sample.inside(pin(start, seam.axis, seam.low))
        for equation in (c for c in problem.constraints if not c.region):
            u_t = equation.basis.stream.get(unit_index(dimension, time))
            u_xx = equation.basis.stream.get(unit_index(dimension, seam.axis, 2))
            if u_t is None or u_xx is None:
                continue
            state = initial_state(problem, sample, equation.basis, scales.offsets)
            for _, partials in equation.linearise(state).values():
                diffusivity = -(partials[u_xx] / partials[u_t]).mean(dim=0)
                known = diffusivity.isfinite() & (diffusivity > 0)
                rates[known, seam.axis] = 4 * lengths[time] * diffusivity[known]
    return rates


def _erfc_integrals(distance: Tensor, width: Tensor, highest: int) -> list[Tensor]:
    """E_k = wᵏ iᵏerfc(s/w) for k = 0 … highest, by k E_k = w²/2 E_{k-2} - s E_{k-1}."""
    # Past 9 widths all are under 1e-35, and the clamp keeps their derivatives from overflowing.
    z = (distance / width).clamp(-9, 9)
    integrals = [2 / math.sqrt(math.pi) * torch.exp(-z * z) / width, torch.erfc(z)]
    for k in range(1, highest + 1):
        integrals.append((width**2 / 2 * integrals[-2] - distance * integrals[-1]) / k)
    return integrals[1:]
