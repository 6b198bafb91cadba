"""The product of intervals."""

import math
from collections.abc import Mapping
from types import MappingProxyType

import torch
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.geometry.domain import BOUNDARY, TIME, Domain, Region, Sample
from flowpinn.geometry.sampling import Sampler

_FACE_TOLERANCE = 1e-5  # in half widths: wide enough for an end typed in float32


class Box(Domain):
    """A box of any dimension, such as `Box(t=(0, 1), x=(0, 2))`. The axis `t` is time.

    Its faces are "x_min", "x_max" and so on; "boundary" is every face but those of time.
    """

    def __init__(self, **bounds: tuple[float, float]) -> None:
        if not bounds:
            raise ProblemError("A Box needs at least one axis, as in Box(x=(0, 1)).")
        self._bounds = {axis: _interval(axis, ends) for axis, ends in bounds.items()}
        self._faces = {
            f"{axis}_{end}": (index, side)
            for index, axis in enumerate(bounds)
            for side, end in enumerate(("min", "max"))
        }

    @property
    def bounds(self) -> Mapping[str, tuple[float, float]]:
        return MappingProxyType(self._bounds)

    @property
    def boundaries(self) -> Mapping[str, Region]:
        names: dict[str, Region] = {face: (face,) for face in self._faces}
        walls = tuple(face for face, (axis, _) in self._faces.items() if self.axes[axis] != TIME)
        return names | {BOUNDARY: walls} if walls else names

    def sample(self, region: Region, count: int, sampler: Sampler) -> Sample:
        if not region:
            return Sample.inside(self._stretch(sampler(count, len(self.axes))))
        # Equal shares, not shares by area: the axes of a box need not have the same unit.
        share = math.ceil(count / len(region))
        return Sample.join(
            [self._on_face(face, sampler(share, len(self.axes) - 1)) for face in region]
        )

    def sample_pairs(self, axis: str, count: int, sampler: Sampler) -> Sample:
        unit = sampler(count, len(self.axes) - 1)
        return Sample.join([self._on_face(f"{axis}_{end}", unit) for end in ("min", "max")])

    def normals(self, points: Tensor) -> Tensor:
        """Where faces meet, the normal is that of the first axis."""
        scaled = (points - self.centre.to(points)) / self.half_widths.to(points)
        in_space = torch.tensor([axis != TIME for axis in self.axes], device=points.device)
        on_face = (scaled.abs() > 1 - _FACE_TOLERANCE) & in_space
        return scaled.sign() * (on_face & (on_face.cumsum(dim=1) == 1))

    def during(self, start: float, end: float) -> "Box":
        return Box(**self._bounds | {TIME: (start, end)})

    def _on_face(self, face: str, unit: Tensor) -> Sample:
        axis, side = self._faces[face]
        fixed = unit.new_full((len(unit), 1), side)
        points = self._stretch(torch.cat([unit[:, :axis], fixed, unit[:, axis:]], dim=1))
        normals = torch.zeros_like(points)
        normals[:, axis] = 2 * side - 1
        return Sample(points, normals)

    def _stretch(self, unit: Tensor) -> Tensor:
        low, high = self._corners.T
        return torch.lerp(low, high, unit)  # exact at both ends, unlike low + unit·(high - low)

    def __repr__(self) -> str:
        return f"Box({', '.join(f'{axis}={ends}' for axis, ends in self._bounds.items())})"


def _interval(axis: str, ends: tuple[float, float]) -> tuple[float, float]:
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        raise ProblemError(
            f"Axis {axis!r} needs two numbers, as in {axis}=(0, 1), but got {ends!r}."
        ) from None
    if not -math.inf < low < high < math.inf:
        raise ProblemError(f"Axis {axis!r} needs finite ends, the lower first, but got {ends!r}.")
    return low, high
