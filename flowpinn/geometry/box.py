"""The product of intervals."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import groupby
from types import MappingProxyType

import torch
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.geometry.domain import (
    BOUNDARY,
    FACE_TOLERANCE,
    TIME,
    Region,
    Sample,
    face_names,
    interval,
)
from flowpinn.geometry.naming import checked_name
from flowpinn.geometry.sampling import Sampler
from flowpinn.geometry.shape import Shape
from flowpinn.geometry.solids.charts import Bounds
from flowpinn.geometry.solids.compound import Product
from flowpinn.geometry.solids.simple import Block, Round
from flowpinn.geometry.solids.solid import Solid
from flowpinn.geometry.surfaces import Surface

_MANY_FACES = 24  # past this, a sequence of its own for each face takes longer than a step


class Box(Shape):
    """A product of intervals on any number of named axes, such as `Box(t=(0, 1), x=(0, 2))`.

    The axis `t` is time, and all others are space. The faces are called "x_min", "x_max" and so on,
    and "boundary" is every face but those of time. Shapes combine by `a - b`, `a | b` and `a & b`,
    and `a * b` is the product of shapes on different axes.

    Args:
        **bounds: for each axis its two ends, the lower first. Their order is that of a model's
            inputs. With `name="inlet"` among them, the faces in space are also called "inlet.x_min"
            and so on, and "inlet" together.
    """

    def __init__(self, **bounds: tuple[float, float] | str | None) -> None:
        # Not a parameter of its own, since an axis may be called "name" too.
        named = isinstance(bounds.get("name"), str | None)
        name = checked_name(bounds.pop("name", None)) if named else None
        if not bounds:
            raise ProblemError("A Box needs at least one axis, as in Box(x=(0, 1)).")
        names = {axis: name for axis in bounds if axis != TIME}
        self._assemble({axis: interval(axis, ends) for axis, ends in bounds.items()}, names)

    def _assemble(self, bounds: Bounds, names: Mapping[str, str | None]) -> "Box":
        """`names` has each axis in space, with the name of the box that it came from."""
        self._bounds, self._names = dict(bounds), dict(names)
        self._faces = {
            face: (index, side)
            for index, axis in enumerate(bounds)
            for side, face in enumerate(face_names(axis))
            if axis in names or axis == TIME
        }
        blocks: Sequence[Solid] = [
            Block({axis: bounds[axis] for axis in names if names[axis] == name}, name)
            for name in dict.fromkeys(names.values())
        ]
        spans = {axis: ends for axis, ends in bounds.items() if axis not in names}
        super().__init__(tuple(bounds), reduce(Product, blocks) if blocks else None, spans)
        return self

    def __mul__(self, other: Shape) -> Shape:
        product = super().__mul__(other)
        if not isinstance(other, Box):
            return product
        return Box.__new__(Box)._assemble(self._bounds | other._bounds, self._names | other._names)

    @property
    def bounds(self) -> Bounds:
        return MappingProxyType(self._bounds)

    @property
    def boundaries(self) -> Mapping[str, Region]:
        regions: dict[str, Region] = {face: (face,) for face in self._faces}
        for axis, name in self._names.items():
            for group in filter(None, (BOUNDARY, name)):
                regions[group] = regions.get(group, ()) + face_names(axis)
            regions |= {f"{name}.{face}": (face,) for face in face_names(axis) if name}
        return regions

    def _trace_walls(self) -> Mapping[str, Sequence[Surface]]:
        faced = (axis for axis in self.axes if axis not in self.parameter_axes)
        return {face: flats for axis in faced for face, flats in self._sections(axis).items()}

    @property
    def has_walls(self) -> bool:
        return len(self.axes) <= 3

    def _absence(self, name: str) -> None:
        """Nothing is ever cut from a box."""

    def sample(self, region: Region, count: int, sampler: Sampler) -> Sample:
        if not region:
            return Sample.inside(self._stretch(sampler(count, len(self.axes))))
        # Equal shares, not shares by area: the axes of a box need not have the same unit.
        share = math.ceil(count / len(region))
        request = share, len(self.axes) - 1
        if len(region) > _MANY_FACES:
            units = [*map(torch.from_numpy, sampler.batches([request] * len(region)))]
        else:
            units = [sampler(*request) for _ in region]
        return Sample.join([*map(self._on_face, region, units)])

    def sample_pairs(self, axis: str, count: int, sampler: Sampler) -> Sample:
        unit = sampler(count, len(self.axes) - 1)
        return Sample.join([self._on_face(face, unit) for face in self.region(face_names(axis))])

    def normals(self, points: Tensor) -> Tensor:
        """Where faces meet, the normal is that of the first axis."""
        scaled = (points - self.centre.to(points)) / self.half_widths.to(points)
        in_space = torch.tensor([axis in self._names for axis in self.axes], device=points.device)
        on_face = (scaled.abs() > 1 - FACE_TOLERANCE) & in_space
        return scaled.sign() * (on_face & (on_face.cumsum(dim=1) == 1))

    def round_holes(self, region: Region) -> list[Round]:
        return []

    def during(self, start: float, end: float) -> "Box":
        bounds = self._bounds | {TIME: interval(TIME, (start, end))}
        return Box.__new__(Box)._assemble(bounds, self._names)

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
        def origin(axis: str) -> tuple[bool, str | None]:
            return axis in self.parameter_axes, self._names.get(axis)

        factors = []
        for (are_parameters, name), axes in groupby(self.axes, origin):
            text = repr(Block({axis: self._bounds[axis] for axis in axes}, name))
            factors.append(text.replace("Box", "Parameters", 1) if are_parameters else text)
        return " * ".join(factors)


class Parameters(Box):
    """Ranges of coefficients to solve for all at once: `shape * Parameters(k=(1, 2))`.

    Each is an input of the model and a name that functions may ask for. Unlike an axis in space, it
    has no faces and takes no part in the Laplacian.

    Args:
        **bounds: for each coefficient its two ends, the lower first.
    """

    def __init__(self, **bounds: tuple[float, float]) -> None:
        if not bounds or TIME in bounds:
            raise ProblemError(
                "Parameters needs one or more ranges, as in Parameters(k=(1, 2)). "
                f"The axis {TIME!r} is time, and belongs in a Box."
            )
        self._assemble({axis: interval(axis, ends) for axis, ends in bounds.items()}, {})
