"""Nearness to round holes, which a network of x alone must learn for each hole anew."""

from collections.abc import Mapping

import torch
from torch import Tensor

from flowpinn.arguments import positive_number
from flowpinn.errors import ProblemError
from flowpinn.geometry import Domain
from flowpinn.geometry.shape import Shape


class Halo:
    """An input that tells a network how near it is to a group of round holes.

    Σ exp(-d / `thickness`) over the holes of a boundary, where d is the distance from each.

    Unlike the distance from the nearest hole, this is smooth between them.
    """

    def __init__(self, domain: Domain, boundary: str, thickness: float) -> None:
        self.boundary, self.thickness = boundary, positive_number("thickness", thickness)
        region = domain.region(boundary)
        self._holes = domain.round_holes(region) if isinstance(domain, Shape) else []
        if not self._holes:
            raise ProblemError(
                f"A halo lies around balls that are taken out of the domain, and {boundary!r} has "
                "none. For a flat wall, use boundary_layers."
            )

    def feature(self, at: Mapping[str, Tensor]) -> Tensor:
        distances = [
            torch.stack([at[axis] - x for axis, x in hole.centre.items()]).square().sum(0).sqrt()
            - hole.radius
            for hole in self._holes
        ]
        return torch.exp(torch.stack(distances) / -self.thickness).sum(dim=0)
