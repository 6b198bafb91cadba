"""Features for corners and thin layers, which a smooth network of x alone learns poorly."""

from collections.abc import Iterable, Sized
from functools import partial
from typing import Any

import torch
from torch import Tensor

from flowpinn.arguments import one_of, positive_number
from flowpinn.derivatives import Jet, nested_derivatives
from flowpinn.geometry import Stream
from flowpinn.models.embeddings import Embedding
from flowpinn.models.halos import Halo
from flowpinn.problem import BoundaryLayer, Break, Corner, Problem
from flowpinn.problem.breaks import strips
from flowpinn.problem.interfaces import JointConstraint

_POINTS = 256


class EnrichedEmbedding(Embedding):
    """Another embedding, enriched with features that let a smooth network follow sharp ones.

    They are |φ| for each interface φ = 0, a ramp across each strip between breaks, each layer's
    depth, and the feature of each corner and each halo. A smooth function of x and |φ| is
    continuous, with independent derivatives on the two sides (Tseng, Lin, Hu and Lai,
    arXiv:2210.08424). A step for each part of the domain, and across each interface at which a
    field jumps, frees the values too. The new features are scaled to about [-1, 1].
    """

    reaches: Tensor
    units: Tensor

    def __init__(
        self,
        problem: Problem,
        smooth: Embedding,
        breaks: list[Break],
        layers: list[BoundaryLayer],
        corners: list[Corner],
        halos: list[Halo],
    ) -> None:
        super().__init__()
        self.smooth = smooth
        self._centre = dict(zip(problem.axes, problem.domain.centre.tolist(), strict=True))
        self.breaks, self.layers, self.corners, self.halos = breaks, layers, corners, halos
        surfaces = [each for each in problem.interfaces if not isinstance(each, JointConstraint)]
        self._levels, self._partition = [each.level for each in surfaces], problem.partition
        self._cuts = [each.level for each in surfaces if each.is_cut]
        self._strips = [
            (axis, start, end, *problem.domain.bounds[axis])
            for axis, start, end in strips(problem.domain, breaks)
        ]
        distances = self._distances(problem.domain.fixed_points(_POINTS, Stream.PROBE)).detach()
        # The value furthest from zero, with its sign.
        reaches = distances.gather(0, distances.abs().argmax(0)[None])[0]
        # Ramps, halos and steps rise to 1, though the probes may all miss where they do.
        reaches.narrow(0, len(self._levels), len(self._strips)).clamp_(min=1)
        reaches[len(reaches) - len(halos) - self._steps :].clamp_(min=1)
        self.register_buffer("reaches", reaches)
        self.register_buffer("units", problem.domain.half_widths)

    @property
    def _steps(self) -> int:
        return len(self._cuts) + (0 if self._partition is None else len(self._partition))

    def carry(self, jet: Jet) -> Jet:
        stack = nested_derivatives(self._distances, jet.value, jet.derivative_set)
        if jet.derivative_set.order:
            stack = stack * jet.derivative_set.powers(self.units)[:, None, None]
        sharp = jet.like(stack).scale(2 / self.reaches).shift(-torch.ones_like(self.reaches))
        return Jet.join([self.smooth.carry(jet), sharp])

    def deviations(self, frequencies: Tensor) -> Tensor:
        count = len(self.reaches)
        own = frequencies.new_full((count,), 0.5 * count**-0.5)
        return torch.cat([self.smooth.deviations(frequencies), own])

    def _distances(self, points: Tensor) -> Tensor:
        at = dict(zip(self._centre, points.unbind(dim=1), strict=True))
        levels = [level.at(points) for level in self._levels]
        # Unlike abs, this has one side's slope on the interface itself.
        columns = [level.where(level >= 0, -level) for level in levels]
        columns += [_ramp(at[axis], *ends) for axis, *ends in self._strips]
        columns += [layer.depth(at[layer.axis]) for layer in self.layers]
        columns += [corner.feature(at, self._centre) for corner in self.corners]
        columns += [halo.feature(at) for halo in self.halos]
        columns += [(level.at(points) > 0).to(points) for level in self._cuts]
        if self._partition is not None:
            labels = self._partition.label_tensor(points)
            columns += [(labels == label).to(points) for label in range(len(self._partition))]
        return torch.stack(columns, dim=1)


def _ramp(x: Tensor, start: float, end: float, low: float, high: float) -> Tensor:
    """From 0 to 1 across a strip, and flat beside it; but not flat beyond the axis's ends."""
    ramp = (x - start) / (end - start)
    return ramp.where((x >= start) | (start == low), 0).where((x < end) | (end == high), 1)


def enriched(
    problem: Problem,
    smooth: Embedding,
    breaks: Iterable[tuple[str, float]],
    layers: Iterable[tuple[str, float, float]],
    corners: Iterable[tuple[str, float, str, float, float]],
    halos: Iterable[tuple[str, float]],
) -> Embedding:
    """The embedding, with more features if there are interfaces or any of these."""
    known = partial(one_of, "axis", valid=problem.axes)
    planes = [Break(known(a), float(at)) for a, at in _entries("breaks", breaks, "axis, position")]
    planes = [plane for plane in planes if plane.cuts(problem.domain)]
    thin = [
        BoundaryLayer(known(axis), float(at), positive_number("thickness", d))
        for axis, at, d in _entries("boundary_layers", layers, "axis, position, thickness")
    ]
    jumps = [Corner(*each) for each in _entries("corners", corners, ", ".join(Corner._fields))]
    rings = [
        Halo(problem.domain, *each) for each in _entries("halos", halos, "boundary, thickness")
    ]
    needed = planes or thin or jumps or rings or problem.interfaces or problem.partition
    return EnrichedEmbedding(problem, smooth, planes, thin, jumps, rings) if needed else smooth


def _entries(name: str, given: Iterable[Any], parts: str) -> list[Any]:
    entries, size = list(given), len(parts.split(","))
    if not all(isinstance(e, Sized) and not isinstance(e, str) and len(e) == size for e in entries):
        raise ValueError(f"{name} must be a list of ({parts}), not {given!r}.")
    return entries
