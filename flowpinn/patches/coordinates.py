"""Between a cell's own coordinates and the user's, for points and for derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from flowpinn.derivatives import DerivativeSet, MultiIndex
from flowpinn.geometry.boxes import Indices
from flowpinn.patches.cells import Cells
from flowpinn.patches.motion import chain_rule
from flowpinn.transfer import to_device


def own_coordinates(cells: Cells, owners: Indices, points: Tensor) -> Tensor:
    """Those of points `(N, axes)` in their cells, where they run from -1 to 1."""
    time = None if cells.motion is None else cells.motion.time
    return in_frames(points, frames_of(cells, owners, points), time)


def frames_of(cells: Cells, owners: Indices, like: Tensor) -> list[Tensor]:
    """The centres and half widths `(N, axes)` of these cells, and any rates `(N,)` of motion."""
    frames = [to_device(part[owners], like) for part in (cells.frames.centres, cells.frames.halves)]
    return frames if cells.motion is None else [*frames, *_rates(cells, owners, like)]


def in_frames(points: Tensor, frames: Sequence[Tensor], time: int | None) -> Tensor:
    """The own coordinates of points in such frames, which move along the axis `time` if given."""
    centres, halves, *rates = frames
    if time is None:
        return (points - centres) / halves
    ages = (points - centres + halves)[:, time, None]
    ages = ages + (ages.clamp(0 * ages, 2 * halves[:, time, None]) - ages).detach()
    drift, growth = (rate[:, None] * ages for rate in rates)
    in_space = to_device(np.arange(2) != time, points)
    return (points - centres - in_space * drift) / (halves + in_space * growth)


class Conversion(ABC):
    """The linear map from derivatives by the own coordinates, `indices`, to the `wanted` ones."""

    indices: tuple[MultiIndex, ...]

    @staticmethod
    def at(cells: Cells, owners: Indices, own: Tensor, wanted: DerivativeSet) -> "Conversion":
        """For points with these coordinates `(N, axes)` in their cells."""
        if not wanted.order:
            return _Identity(wanted)
        return (_Scaling if cells.motion is None else _Shear)(cells, owners, own, wanted)

    @abstractmethod
    def __call__(self, derivatives: Tensor) -> Tensor:
        """`(indices, N, fields)` to `(wanted, N, fields)`."""

    @abstractmethod
    def transposed(self, partials: Tensor) -> Tensor:
        """`(terms, wanted, N, fields)` to `(terms, indices, N, fields)`."""


class _Identity(Conversion):
    def __init__(self, wanted: DerivativeSet) -> None:
        self.indices = wanted.indices

    def __call__(self, derivatives: Tensor) -> Tensor:
        return derivatives

    def transposed(self, partials: Tensor) -> Tensor:
        return partials


class _Scaling(Conversion):
    def __init__(self, cells: Cells, owners: Indices, like: Tensor, wanted: DerivativeSet) -> None:
        halves, self.indices = cells.frames.halves, wanted.indices
        if is_gathered := len(owners) < len(halves):
            halves = halves[owners]
        units = np.ones((len(wanted), len(halves), 1))
        for unit, index in zip(units, wanted.indices, strict=True):
            for axis in np.flatnonzero(index):
                unit[:, 0] /= halves[:, axis] ** index[axis]
        self._units = to_device(units if is_gathered else units.take(owners, axis=1), like)

    def __call__(self, derivatives: Tensor) -> Tensor:
        return derivatives * self._units

    def transposed(self, partials: Tensor) -> Tensor:
        return partials * self._units


class _Shear(Conversion):
    def __init__(self, cells: Cells, owners: Indices, own: Tensor, wanted: DerivativeSet) -> None:
        assert cells.motion is not None
        time, space = cells.motion.time, 1 - cells.motion.time
        halves, (v, w) = to_device(cells.frames.halves[owners], own), _rates(cells, owners, own)
        g = 1 / (halves[:, space] + w * halves[:, time] * (own[:, time] + 1))
        q, entries = v + w * own[:, space], dict[tuple[int, MultiIndex], Tensor]()
        for stream, index in enumerate(wanted.indices):
            for (i, j, b), factor in chain_rule(index[time], index[space]).items():
                a, key = sum(index) - i - j, (stream, (j, i) if time else (i, j))
                entry = factor * w**a * q**b * g ** (a + j) / halves[:, time] ** i
                entries[key] = entries.get(key, 0) + entry
        self.indices = tuple(dict.fromkeys(index for _, index in entries))
        self._entries = [(s, self.indices.index(i), e[:, None]) for (s, i), e in entries.items()]
        self._streams = len(wanted)

    def __call__(self, derivatives: Tensor) -> Tensor:
        stack = derivatives.new_zeros(self._streams, *derivatives.shape[1:])
        for stream, own, entry in self._entries:
            stack[stream].addcmul_(entry, derivatives[own])
        return stack

    def transposed(self, partials: Tensor) -> Tensor:
        found = partials.new_zeros(len(partials), len(self.indices), *partials.shape[2:])
        for stream, own, entry in self._entries:
            found[:, own].addcmul_(entry, partials[:, stream])
        return found


def _rates(cells: Cells, owners: Indices, like: Tensor) -> tuple[Tensor, Tensor]:
    """How fast the centre of each point's cell moves, and how fast its half width grows."""
    assert cells.motion is not None
    lower, upper = to_device(cells.motion.speeds[cells.box[owners]].T, like)
    return (lower + upper) / 2, (upper - lower) / 2
