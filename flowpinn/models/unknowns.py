"""A problem's unknowns as trained weights."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from flowpinn.problem import Problem
from flowpinn.problem.scales import unknown_scales
from flowpinn.transfer import to_device

_REACH = 1.5  # in the logarithm of an unknown's distance from its bound


class Unknowns(nn.Module):
    """A problem's unknowns as weights that any optimiser can train, within their bounds.

    Each unknown is a function of one weight θ, which is 0 at the first guess g.

    That is g + sθ if it is free, b + (g - b) e^{sθ} beside one bound b, and a logistic curve
    between two. s makes θ act on the residuals about as strongly as a network's weight does.
    """

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.names = list(problem.scalars)
        self._unknowns = list(problem.scalars.values())
        self.scales = unknown_scales(problem, problem.scales).tolist()
        self.shifts = nn.Parameter(torch.zeros(len(self.names), dtype=torch.float64))

    def forward(self) -> Tensor:
        """The values `(unknowns,)`, in the user's units."""
        return self.at(self.shifts)

    def at(self, shifts: Tensor) -> Tensor:
        """The values that the weights `shifts` `(unknowns,)` would give. Nothing is changed."""
        guesses, scales = to_device([[u.guess for u in self._unknowns], self.scales], shifts)
        values = guesses + scales * shifts
        for at, unknown in enumerate(self._unknowns):
            if unknown.limits != (-math.inf, math.inf):
                values[at] = self._bounded(at, shifts[at])
        return values

    @property
    def reaches(self) -> list[float]:
        """How far each weight can move with a slope that is still a fair guide to its value."""
        nearest = (min(u.guess - u.limits[0], u.limits[1] - u.guess) for u in self._unknowns)
        return [
            _REACH * max(1, gap / scale) for gap, scale in zip(nearest, self.scales, strict=True)
        ]

    def shifts_for(self, values: Mapping[str, float]) -> list[float]:
        """The weights that give these values, which is the inverse of `at`."""
        shifts = []
        for name, unknown, scale in zip(self.names, self._unknowns, self.scales, strict=True):
            value, guess, (low, high) = values[name], unknown.guess, unknown.limits
            bounds = [(end, sign) for end, sign in ((low, 1), (high, -1)) if math.isfinite(end)]
            stretch = sum(sign * math.log((value - end) / (guess - end)) for end, sign in bounds)
            rate = min(1, scale / min(guess - low, high - guess))
            shifts.append(stretch / rate if bounds else (value - guess) / scale)
        return shifts

    def values(self) -> dict[str, float]:
        return dict(zip(self.names, self().tolist(), strict=True))

    @torch.enable_grad()
    def slopes(self, shifts: Tensor | None = None) -> Tensor:
        """d value / dθ, `(unknowns,)`, at its own weights or at these."""
        shifts = (self.shifts if shifts is None else shifts).detach().requires_grad_()
        return torch.autograd.grad(self.at(shifts).sum(), shifts)[0]

    def _bounded(self, at: int, shift: Tensor) -> Tensor:
        guess, (low, high) = self._unknowns[at].guess, self._unknowns[at].limits
        below, above, scale = guess - low, high - guess, self.scales[at]
        stretch = min(1, scale / min(below, above)) * shift
        if math.isinf(above):
            value = low + below * stretch.exp()
        elif math.isinf(below):
            value = high - above * (-stretch).exp()
        else:
            value = low + (high - low) * (math.log(below / above) + stretch).sigmoid()
        # Rounding must not put it on a bound.
        ends = to_device([low, high], shift)
        return value.clamp(*ends.nextafter(ends.flip(0)))
