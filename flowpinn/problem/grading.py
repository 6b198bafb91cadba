"""Points that see into the thin parts of a domain."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from flowpinn.geometry import Sample
from flowpinn.problem.boundary_layers import THIN, BoundaryLayer
from flowpinn.problem.breaks import Break, strips
from flowpinn.problem.constraints import Constraint

_SHARE = 1 / 3


class _Strip(NamedTuple):
    """A stretch of an axis between two close breaks, which needs points of its own."""

    axis: str
    start: float
    end: float

    def spread(self, fractions: Tensor, low: float, high: float) -> Tensor:
        return self.start + fractions * (self.end - self.start)


def graded(
    sample: Sample, equation: Constraint, layers: Sequence[BoundaryLayer], breaks: Sequence[Break]
) -> Sample:
    """Move the last third of an interior sample into the layers, and between close breaks."""
    domain = equation.domain
    narrow = [
        _Strip(axis, start, end)
        for axis, start, end in strips(domain, breaks)
        if end - start < THIN * (domain.bounds[axis][1] - domain.bounds[axis][0])
    ]
    places: list[BoundaryLayer | _Strip] = [*layers, *narrow]
    if not places:
        return sample
    points = sample.points.clone()
    moving = points[len(points) - int(_SHARE * len(points)) :]
    for place, part in zip(places, moving.tensor_split(len(places)), strict=True):
        axis, (low, high) = domain.axes.index(place.axis), domain.bounds[place.axis]
        part[:, axis] = place.spread((part[:, axis] - low) / (high - low), low, high)
    return Sample.inside(points.where(equation.admits(points)[:, None], sample.points))
