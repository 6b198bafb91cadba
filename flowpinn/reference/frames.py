"""A solution that is known at some times, and interpolated between them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from flowpinn.arguments import positive_number
from flowpinn.reference.cache import Arrays, cached

_STENCIL = 4


def stencils(nodes: np.ndarray, times: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each time, the first of the `size` nodes around it; and their weights, `(size, N)`."""
    slack = 1e-3 * (nodes[-1] - nodes[0])
    if ((times < nodes[0] - slack) | (times > nodes[-1] + slack)).any():
        raise ValueError(f"The solution is known only for times in ({nodes[0]:g}, {nodes[-1]:g}).")
    firsts = (np.searchsorted(nodes, times) - size // 2).clip(0, len(nodes) - size)
    near = nodes[firsts + np.arange(size)[:, None]]
    factors = [
        [(times - near[k]) / (near[j] - near[k]) for k in range(size) if k != j]
        for j in range(size)
    ]
    return firsts, np.prod(factors, axis=1)


@dataclass(frozen=True, kw_only=True)
class Framed(ABC):
    """A reference that is computed once, at some times, and interpolated between them.

    A function of `(t, *x)`, or of `x` alone if it is steady, to an array `(fields, …)`.

    It is computed at the first call and cached on disk. `refinement` multiplies its resolution in
    space and time alike.
    """

    refinement: float = 1.0

    def refined(self, factor: float) -> Self:
        return replace(self, refinement=self.refinement * positive_number("factor", factor))

    @abstractmethod
    def _inputs(self) -> Iterable[ArrayLike]:
        """What decides the result: the code, the settings, and samples of each function."""

    @abstractmethod
    def _solve(self) -> Arrays:
        """Arrays by name: `frames`, their `times` if there is time, and what `_reader` needs."""

    @abstractmethod
    def _reader(self, places: np.ndarray) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """For places `(N, axes)`, the map from a frame and rows of those to `(fields, rows)`."""

    @cached_property
    def _result(self) -> Arrays:
        inputs = map(np.asarray, [self.refinement, *self._inputs()])
        return cached(type(self).__name__.lower(), inputs, self._solve)

    def __call__(self, *coordinates: ArrayLike) -> np.ndarray:
        arrays = np.broadcast_arrays(*(np.asarray(each, dtype=float) for each in coordinates))
        points, frames = (
            np.stack([array.ravel() for array in arrays], axis=1),
            self._result["frames"],
        )
        if "times" not in self._result:
            values = self._reader(points)(frames[0], np.arange(len(points)))
        else:
            firsts, weights = stencils(self._result["times"], points[:, 0], _STENCIL)
            read = self._reader(points[:, 1:])
            values = np.zeros((len(read(frames[0], firsts[:0])), len(points)))
            for first in np.unique(firsts):
                (rows,) = np.nonzero(firsts == first)
                for frame, weight in zip(frames[first:], weights[:, rows], strict=False):
                    values[:, rows] += weight * read(frame, rows)
        return values.reshape(len(values), *arrays[0].shape)
