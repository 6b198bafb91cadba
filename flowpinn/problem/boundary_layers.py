"""Thin layers at the ends of axes."""

from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.geometry import TIME
from flowpinn.problem.exponents import exponents
from flowpinn.problem.problem import Problem
from flowpinn.problem.scales import flat_states

THIN = 1 / 30  # of an axis


class BoundaryLayer(NamedTuple):
    """A thin layer at the end of an axis, which gets an input and points of its own.

    Within about `thickness` of the plane where `axis` is `position`, the fields change fast.
    """

    axis: str
    position: float
    thickness: float

    def depth(self, coordinates: Tensor) -> Tensor:
        """asinh((x - position) / thickness): linear in the layer, and logarithmic beyond."""
        return torch.asinh((coordinates - self.position) / self.thickness)

    def spread(self, fractions: Tensor, low: float, high: float) -> Tensor:
        """Coordinates that are even in depth, from fractions in [0, 1]."""
        ends = self.depth(fractions.new_tensor([low, high]))
        return self.position + self.thickness * torch.lerp(ends[0], ends[1], fractions).sinh()


def find_boundary_layers(problem: Problem) -> list[BoundaryLayer]:
    """The ends from which the linearised equations have a solution that dies away quickly."""
    flat, found = flat_states(problem), []
    for axis, (name, (low, high)) in enumerate(problem.domain.bounds.items()):
        if name not in problem.periodic_axes:
            roots = exponents(flat, axis)
            rates = roots.real * (2 * roots.real.abs() > roots.imag.abs())
            for position, rate in [(low, -rates.min()), (high, rates.max() * (name != TIME))]:
                if rate * THIN * (high - low) > 1:
                    found.append(BoundaryLayer(name, position, 1 / rate.item()))
    return found
