"""Features for corners and thin layers, which a smooth network of x alone learns poorly."""

from collections.abc import Iterable

import torch
from torch import Tensor

from flowpinn.arguments import one_of, positive_number
from flowpinn.derivatives import Jet, nested_derivatives
from flowpinn.geometry import Stream
from flowpinn.models.embeddings import Embedding
from flowpinn.models.halos import Halo
from flowpinn.problem import BoundaryLayer, Break, Corner, Problem
from flowpinn.problem.breaks import strips

_POINTS = 256


class Sharpened(Embedding):
    """More features for another embedding.

    They are |φ| for each interface φ = 0, a ramp across each strip between breaks, each layer's
    depth, each corner's bearing and each halo's glow. A smooth function of x and |φ| is continuous,
    with independent derivatives on the two sides (Tseng, Lin, Hu and Lai, arXiv:2210.08424). The
    new features are scaled to about [-1, 1].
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
        self._levels = [interface.level for interface in problem.interfaces]
        self._strips = [
            (axis, start, end, *problem.domain.bounds[axis])
            for axis, start, end in strips(problem.domain, breaks)
        ]
        distances = self._distances(problem.domain.fixed_points(_POINTS, Stream.PROBE)).detach()
        # The value furthest from zero, with its sign.
        reaches = distances.gather(0, distances.abs().argmax(0)[None])[0]
        reaches[len(reaches) - len(halos) :].clamp_(min=1)  # the probes may all miss a thin halo
        self.register_buffer("reaches", reaches)
        self.register_buffer("units", problem.domain.half_widths)

    def carry(self, jet: Jet) -> Jet:
        stack = nested_derivatives(self._distances, jet.value, jet.basis)
        if jet.basis.order:
            stack = stack * jet.basis.powers(self.units)[:, None, None]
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
        columns += [corner.bearing(at, self._centre) for corner in self.corners]
        columns += [halo.glow(at) for halo in self.halos]
        return torch.stack(columns, dim=1)


def _ramp(x: Tensor, start: float, end: float, low: float, high: float) -> Tensor:
    """From 0 to 1 across a strip, and flat beside it; but not flat beyond the axis's ends."""
    ramp = (x - start) / (end - start)
    return ramp.where((x >= start) | (start == low), 0).where((x < end) | (end == high), 1)


def sharpened(
    problem: Problem,
    smooth: Embedding,
    breaks: Iterable[tuple[str, float]],
    layers: Iterable[tuple[str, float, float]],
    corners: Iterable[tuple[str, float, str, float, float]],
    halos: Iterable[tuple[str, float]],
) -> Embedding:
    """The embedding, with more features if there are interfaces or any of these."""
    planes = [Break(one_of("axis", axis, problem.axes), float(at)) for axis, at in breaks]
    planes = [plane for plane in planes if plane.cuts(problem.domain)]
    thin = [
        BoundaryLayer(
            one_of("axis", axis, problem.axes), float(at), positive_number("thickness", d)
        )
        for axis, at, d in layers
    ]
    jumps = [Corner(*corner) for corner in corners]
    rings = [Halo(problem.domain, boundary, thickness) for boundary, thickness in halos]
    needed = planes or thin or jumps or rings or problem.interfaces
    return Sharpened(problem, smooth, planes, thin, jumps, rings) if needed else smooth
