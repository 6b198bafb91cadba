"""A flow in continuous depth as a fixed sequence of steps, which a program can hold."""

import math
from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.derivatives import Jet
from flowpinn.errors import IntegrationError
from flowpinn.models.layers import JetModule
from flowpinn.models.ode_flow import ODEFlow

_GROWTH = 1.3  # of the steps from one trial to the next, so that few are spare
_MOST_STEPS = 512  # a program of more takes minutes to write and to load


class _Tableau(NamedTuple):
    """A Runge-Kutta method: each stage's shares of the slopes before it, and those of the step."""

    stages: Sequence[Sequence[float]]
    weights: Sequence[float]


_TABLEAUS = MappingProxyType(
    {
        "euler": _Tableau([[]], [1]),
        "midpoint": _Tableau([[], [1 / 2]], [0, 1]),
        "rk4": _Tableau([[], [1 / 3], [-1 / 3, 1], [1, -1, 1]], [1 / 8, 3 / 8, 3 / 8, 1 / 8]),
    }
)


class UnrolledFlow(JetModule):
    """An `ODEFlow` without a solver. A fixed-step one takes the very same steps.

    An adaptive one takes even steps of "rk4", as many as `suit` finds that it needs.

    Attributes:
        tolerance: the error that those steps are held to, which is 0 for a fixed-step flow.
    """

    def __init__(self, flow: ODEFlow) -> None:
        super().__init__()
        self.flow, self.count, self.tolerance = flow, flow.intervals, 0.0
        self._tableau = _TABLEAUS["rk4" if flow.adaptive else flow.method]

    def suit(self, starts: Tensor) -> None:
        """Add steps until halving them changes no state from `(N, width)` by over the tolerance."""
        if not self.flow.adaptive:
            return
        jet, (rtol, atol) = Jet.of_values(starts), self.flow.tolerances(starts.dtype)
        self.tolerance = max(rtol, atol)
        while self.count <= _MOST_STEPS:
            coarse, fine = (self._integrate(jet, n).value for n in (self.count, 2 * self.count))
            if torch.allclose(coarse, fine, rtol, atol, equal_nan=True):
                return
            self.count = math.ceil(_GROWTH * self.count)
        raise IntegrationError(
            f"{_MOST_STEPS} even steps do not meet the tolerance of {self.flow.method!r}. "
            "Loosen its rtol and atol"
        )

    def carry(self, jet: Jet) -> Jet:
        return self._integrate(jet, self.count)

    def _integrate(self, jet: Jet, count: int) -> Jet:
        size = self.flow.horizon / count
        for step in range(count):
            slopes: list[Jet] = []
            for shares in self._tableau.stages:
                depth = jet.stack.new_tensor(size * (step + sum(shares)))
                slopes.append(self.flow.velocity(_moved(jet, slopes, shares, size), depth))
            jet = _moved(jet, slopes, self._tableau.weights, size)
        return jet


def _moved(jet: Jet, slopes: Sequence[Jet], shares: Sequence[float], size: float) -> Jet:
    for slope, share in zip(slopes, shares, strict=True):
        jet = jet.add(slope, size * share) if share else jet
    return jet
