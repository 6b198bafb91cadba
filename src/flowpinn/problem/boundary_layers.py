"""Thin layers at the ends of axes, and points that see into them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.geometry import TIME, Domain, Sample
from flowpinn.problem.exponents import exponents
from flowpinn.problem.problem import Problem
from flowpinn.problem.scales import flat_states

_THIN = 1 / 30  # of an axis
_GRADED = 1 / 3  # the share of points that layers get


class BoundaryLayer(NamedTuple):
    """Within about `thickness` of the plane where `axis` is `position`, the fields change fast."""

    axis: str
    position: float
    thickness: float

    def depth(self, coordinates: Tensor) -> Tensor:
        """asinh((x - position) / thickness): linear in the layer, and logarithmic beyond."""
        return torch.asinh((coordinates - self.position) / self.thickness)


def find_boundary_layers(problem: Problem) -> list[BoundaryLayer]:
    """The ends from which the linearised equations have a solution that dies away quickly."""
    flat, found = flat_states(problem), []
    for axis, (name, (low, high)) in enumerate(problem.domain.bounds.items()):
        if name not in problem.periodic_axes:
            roots = exponents(flat, axis)
            rates = roots.real * (2 * roots.real.abs() > roots.imag.abs())
            for position, rate in [(low, -rates.min()), (high, rates.max() * (name != TIME))]:
                if rate * _THIN * (high - low) > 1:
                    found.append(BoundaryLayer(name, position, 1 / rate.item()))
    return found


def graded(sample: Sample, domain: Domain, layers: Sequence[BoundaryLayer]) -> Sample:
    """Move the last points of an interior sample so that they are even in each layer's depth."""
    if not layers:
        return sample
    points = sample.points.clone()
    moving = points[len(points) - int(_GRADED * len(points)) :]
    for layer, part in zip(layers, moving.tensor_split(len(layers)), strict=True):
        axis, (low, high) = domain.axes.index(layer.axis), domain.bounds[layer.axis]
        ends = layer.depth(part.new_tensor([low, high]))
        depths = torch.lerp(ends[0], ends[1], (part[:, axis] - low) / (high - low))
        part[:, axis] = layer.position + layer.thickness * depths.sinh()
    return Sample.inside(points.where(domain.contains(points)[:, None], sample.points))
