"""Initial data that are not smooth across a periodic seam.

If ψ kept a corner of u0 for all time, a smooth periodic network could never cancel it. No point
would see it either, so training would converge to the solution of an equation with a point source
on the seam. Instead, ψ lets the corner diffuse away, in closed form.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, func

from flowpinn.derivatives import unit_index
from flowpinn.errors import ProblemError
from flowpinn.geometry import TIME, Sample, with_coordinate
from flowpinn.models.hard.faces import MISMATCH, FaceValue, Function, derivative_at
from flowpinn.problem import Problem, Scales
from flowpinn.problem.constraints import equation_order, equations_in, lower_derivatives
from flowpinn.problem.given import initial_state

_NEGLIGIBLE = 1e-9
_WIDEST = 1 / 6  # of the period: erfc(6) is 2e-17, so the rounding never reaches the far end
_DEFAULT_WIDTH = 1 / 20  # of the period, at the last time


@dataclass(frozen=True)
class PeriodicAxis:
    """An axis with its two ends, across which functions are compared."""

    axis: int
    low: float
    high: float

    def gap(self, function: Function, points: Tensor) -> Tensor:
        """The value at the low end less that at the high end."""
        at_low, at_high = (
            function(with_coordinate(points, self.axis, x)) for x in (self.low, self.high)
        )
        return at_low - at_high

    def jump(self, function: Function, order: int, points: Tensor) -> Tensor:
        """The gap in ∂^order, without a graph."""
        return self.gap(partial(derivative_at, function, self.axis, order), points)


@dataclass(frozen=True)
class SeamJumps:
    """The jumps of some derivatives across a seam, by order; None for one that varies along it."""

    seam: PeriodicAxis
    jumps: Mapping[int, float | None]

    def rounded(self, function: Function, spread: Function, points: Tensor) -> Tensor:
        """`function` with its jumps J_k smoothed over a width w, where w² = `spread`.

        Adding ±A_k/2 · E_k(s) at a distance s from the seam, with E_k = wᵏ iᵏerfc(s/w), is how
        u_t = γ u_xx removes a jump A_k, for w² = 4γt. It also moves the jumps of orders k - 2m by
        A_k (w²/4)^m / m!, so all vanish for A_k = Σ_m J_{k+2m} (-w²/4)^m / m!.
        """
        seam, highest = self.seam, max(self.jumps)
        period, x = seam.high - seam.low, points[:, seam.axis]
        widest, narrowest = _WIDEST * period, torch.finfo(points.dtype).eps * period
        width = (widest**2 * torch.tanh(spread(points) / widest**2) + narrowest**2).sqrt()
        after = _erfc_integrals(x - seam.low, width, highest)
        before = _erfc_integrals(seam.high - x, width, highest)
        total = function(points)
        for order, known in self.jumps.items():
            derivative = _differentiated(function, seam.axis, order)
            share = (seam.gap(derivative, points) if known is None else known) / 2
            for m, k in enumerate(range(order, -1, -2), start=1):
                total = total + share * (before[k] - (-1) ** k * after[k])
                share = share * -(width**2) / (4 * m)
        return total


def periodic_axes(problem: Problem) -> list[PeriodicAxis]:
    bounds = problem.domain.bounds
    return [PeriodicAxis(problem.axes.index(axis), *bounds[axis]) for axis in problem.periodic_axes]


def seam_jumps(
    problem: Problem, field: int, seam: PeriodicAxis, face: FaceValue, probe: Tensor, scales: Scales
) -> SeamJumps:
    """How initial data jump across a seam. A jump in value is refused."""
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
    jumps = {}
    for order in orders:
        jump = seam.jump(face, order, probe)
        if _NEGLIGIBLE * size * rate**order < jump.abs().max() < math.inf:
            jumps[order] = jump[0].item() if len(problem.axes) == 2 else None
    return SeamJumps(seam, jumps)


def is_periodic(
    problem: Problem, field: int, seam: PeriodicAxis, f: Function, probe: Tensor, scales: Scales
) -> bool:
    """Whether f and its derivatives below the equation's order match across a seam."""
    size, rate = scales.sizes[field], scales.frequencies[seam.axis]
    equations = equations_in(problem.constraints)
    orders = [index[seam.axis] for index in lower_derivatives(equations, field, seam.axis)] or [0]
    return all(seam.jump(f, k, probe).abs().max() <= MISMATCH * size * rate**k for k in orders)


def spreading_rates(problem: Problem, scales: Scales, probe: Tensor) -> Tensor:
    """`(fields, axes)`: w² at the last time: 4γT where an equation has u_t = γ u_xx + …."""
    lengths = 2 * problem.domain.half_widths
    rates = ((_DEFAULT_WIDTH * lengths) ** 2).repeat(len(problem.fields), 1)
    if TIME not in problem.axes:
        return rates
    dimension, time = len(problem.axes), problem.axes.index(TIME)
    start = with_coordinate(probe, time, problem.domain.bounds[TIME][0])
    for seam in periodic_axes(problem):
        sample = Sample.inside(with_coordinate(start, seam.axis, seam.low))
        for equation in (c for c in problem.constraints if c.is_equation):
            u_t = equation.derivative_set.stream.get(unit_index(dimension, time))
            u_xx = equation.derivative_set.stream.get(unit_index(dimension, seam.axis, 2))
            if u_t is None or u_xx is None:
                continue
            state = initial_state(problem, sample, equation.derivative_set, scales.offsets)
            for _, partials in equation.linearise(state).values():
                diffusivity = -(partials[u_xx] / partials[u_t]).mean(dim=0)
                known = diffusivity.isfinite() & (diffusivity > 0)
                rates[known, seam.axis] = 4 * lengths[time] * diffusivity[known]
    return rates


def _differentiated(function: Function, axis: int, order: int) -> Function:
    """∂^order in a form that `torch.func` can transform too. Its first call takes seconds."""
    if not order:
        return function
    lower = _differentiated(function, axis, order - 1)
    return lambda x: func.jvp(lower, (x,), (with_coordinate(torch.zeros_like(x), axis, 1.0),))[1]


def _erfc_integrals(distance: Tensor, width: Tensor, highest: int) -> list[Tensor]:
    """E_k = wᵏ iᵏerfc(s/w) for k = 0 … highest, by k E_k = w²/2 E_{k-2} - s E_{k-1}."""
    # Past 9 widths all are under 1e-35, and the clamp keeps their derivatives from overflowing.
    z = (distance / width).clamp(-9, 9)
    integrals = [2 / math.sqrt(math.pi) * torch.exp(-z * z) / width, torch.erfc(z)]
    for k in range(1, highest + 1):
        integrals.append((width**2 / 2 * integrals[-2] - distance * integrals[-1]) / k)
    return integrals[1:]
