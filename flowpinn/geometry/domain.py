"""What the rest of the library may assume of a domain, whatever its shape."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flowpinn.arguments import as_listed, suggestion
from flowpinn.errors import ProblemError
from flowpinn.geometry.sampling import Sampler, Stream, random_stream
from flowpinn.geometry.surfaces import Surface
from flowpinn.transfer import to_device

TIME = "t"
START, END = "t_min", "t_max"
BOUNDARY = "boundary"
FACE_TOLERANCE = 1e-5  # in half widths: wide enough for an end typed in float32

MARGIN = 1e-3
"""How far outside, in half widths, a point still counts as inside: a sensor on the boundary may be
listed to three digits."""

Region: TypeAlias = tuple[str, ...]
"""The names of boundary pieces, or of another place such as a pin; () is the interior."""


def face_names(axis: str) -> tuple[str, str]:
    return f"{axis}_min", f"{axis}_max"


def interval(axis: str, ends: Any) -> tuple[float, float]:
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        raise ProblemError(
            f"Axis {axis!r} needs two numbers, as in {axis}=(0, 1), but got {ends!r}."
        ) from None
    if low < high and math.inf in (-low, high):
        raise ProblemError(
            f"Axis {axis!r} needs finite ends, but got {ends!r}. End it where the solution has "
            "died away, and state its value there: patches spend few cells on a long, calm stretch."
        )
    if not low < high:
        raise ProblemError(f"Axis {axis!r} needs finite ends, the lower first, but got {ends!r}.")
    return low, high


def with_coordinate(points: Tensor, axis: int, position: float) -> Tensor:
    """The points `(N, axes)`, all moved to one position along an axis."""
    is_axis = torch.arange(points.shape[1], device=points.device) == axis
    return torch.where(is_axis, position, points)


@dataclass(frozen=True)
class Sample:
    """Points `(N, axes)` and their outward unit normals, which are zero in the interior."""

    points: Tensor
    normals: Tensor

    def __getitem__(self, rows: slice | Tensor) -> "Sample":
        return Sample(self.points[rows], self.normals[rows])

    @staticmethod
    def inside(points: Tensor) -> "Sample":
        return Sample(points, torch.zeros_like(points))

    def to(self, like: Tensor) -> "Sample":
        return Sample(to_device(self.points, like), to_device(self.normals, like))

    @staticmethod
    def join(samples: Sequence["Sample"]) -> "Sample":
        return Sample(
            torch.cat([sample.points for sample in samples]),
            torch.cat([sample.normals for sample in samples]),
        )


class Domain(ABC):
    """A set with named axes and named boundary pieces. Its points are float64, on the CPU."""

    @property
    @abstractmethod
    def bounds(self) -> Mapping[str, tuple[float, float]]:
        """The bounding box by axis, in the order of a model's inputs."""

    @property
    @abstractmethod
    def boundaries(self) -> Mapping[str, Region]:
        """The pieces that each boundary name stands for."""

    @abstractmethod
    def sample(self, region: Region, count: int, sampler: Sampler) -> Sample:
        """Draw about `count` points in a region."""

    @abstractmethod
    def sample_pairs(self, axis: str, count: int, sampler: Sampler) -> Sample:
        """Draw points where `axis` starts, followed by their images one period later."""

    @abstractmethod
    def contains(self, points: Tensor, tolerance: float = 0.0) -> Tensor:
        """Whether each of `(N, axes)` points is in the closed set, as `(N,)` booleans.

        A point may be off by `tolerance` half widths along each axis.
        """

    @abstractmethod
    def normals(self, points: Tensor) -> Tensor:
        """Outward normals `(N, axes)` at points of the spatial boundary, and zero elsewhere."""

    @abstractmethod
    def during(self, start: float, end: float) -> "Domain":
        """The same shape over another span of time."""

    @abstractmethod
    def _trace_walls(self) -> Mapping[str, Sequence[Surface]]:
        """The value of `walls`."""

    @property
    @abstractmethod
    def has_walls(self) -> bool:
        """Whether `walls` can be traced: on up to three axes, if they vary along two at most."""

    @abstractmethod
    def weighted(self, region: Region, count: int) -> tuple[Sample, Tensor]:
        """Up to about `count` points of a region in space, with weights that sum to its measure.

        They lie at the middle of time and of any parameters.
        """

    @cached_property
    def walls(self) -> Mapping[str, Sequence[Surface]]:
        """The flats and arcs of each piece that a region can name, facing outward.

        The start and the end of time are each one flat across the whole bounding box.
        """
        if not self.has_walls:
            raise ValueError(
                f"Walls are traced in a plane, or on a box of three axes, not on {self}."
            )
        return self._trace_walls()

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(self.bounds)

    @property
    def parameter_axes(self) -> tuple[str, ...]:
        """The inputs that are neither time nor space."""
        return ()

    @property
    def space_axes(self) -> tuple[str, ...]:
        return tuple(axis for axis in self.axes if axis not in (TIME, *self.parameter_axes))

    @property
    def centre(self) -> Tensor:
        return self._corners.mean(dim=1)

    @property
    def half_widths(self) -> Tensor:
        return self._corners.diff(dim=1)[:, 0] / 2

    @property
    def bounding_box(self) -> NDArray[np.float64]:
        """The lowest and the highest value of each coordinate, `(2, axes)`."""
        return np.array([*self.bounds.values()]).T

    @property
    def _corners(self) -> Tensor:
        return torch.tensor(list(self.bounds.values()), dtype=torch.float64)

    def fixed_points(self, count: int, purpose: Stream) -> Tensor:
        """Interior Sobol points `(count, axes)` that are the same at every call."""
        return self.sample((), count, Sampler(random_stream(purpose))).points

    def inner_ends(self, axis: int) -> tuple[float, float]:
        """The ends of an axis, moved in a little, clear of anything singular on the boundary."""
        centre, reach = self.centre[axis].item(), 0.999 * self.half_widths[axis].item()
        return centre - reach, centre + reach

    def check_axes(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.axes:
                raise ProblemError(
                    f"{name!r} is not an axis; the axes are {', '.join(self.axes)}."
                    + suggestion(str(name), self.axes)
                )

    def axis_index(self, name: str) -> int:
        """The position among `axes` of one that a user has named, or else a `ProblemError`."""
        self.check_axes([name := as_listed(name, self.axes)])
        return self.axes.index(name)

    def region(self, on: str | Sequence[str]) -> Region:
        """Resolve a boundary name, or a list of them, to pieces."""
        names = list(on) if isinstance(on, list | tuple) else [on]
        valid = ", ".join(map(repr, self.boundaries))
        if not names:
            raise ProblemError(f"the list of boundaries is empty. Choose from {valid}.")
        pieces: list[str] = []
        for name in (as_listed(name, self.boundaries) for name in names):
            if not isinstance(name, str) or name not in self.boundaries:
                if reason := self._absence(str(name)):
                    raise ProblemError(
                        f"the boundary {name!r} has no points: {reason}. The domain has {valid}. "
                        "A wall between two parts is a boundary of either, with inside=."
                    )
                raise ProblemError(
                    f"the domain has no boundary {name!r}; it has {valid}."
                    + suggestion(name, self.boundaries)
                )
            pieces += self.boundaries[name]
        return tuple(dict.fromkeys(pieces))

    def _absence(self, name: str) -> str | None:
        """Why a name that a user could expect is not among the boundaries."""
        return None

    def describe(self, point: Tensor) -> str:
        """Write one point as "t=0.5, x=1"."""
        pairs = zip(self.axes, point.tolist(), strict=True)
        return ", ".join(f"{axis}={value:.6g}" for axis, value in pairs)
