"""Points on the switches of an equation, on any number of axes, and what jumps across them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry import Sample, Stream, random_stream
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.geometry.solids.solid import resolution
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.interfaces import InterfaceConstraint
from flowpinn.problem.passages import find_passages, segment
from flowpinn.problem.projection import LevelFunction, unit
from flowpinn.problem.switches import Switches
from flowpinn.problem.symbols import State
from flowpinn.problem.trial import trial_state
from flowpinn.problem.zeros import rounded

LEAST_JUMP = 1e-4
"""A smaller jump, as a share of the size of what jumps, counts as none."""

_LINES = 32  # through the domain, along each axis
_LATTICE_LINES = 96  # more, which pass between the planes of the other axes however close they are
_MOST_POINTS, _FEWEST_LINES = 2**13, 4  # on the planes across one axis
_MOST_COLUMNS = 64  # a function with more curved switches holds a network or a table, not materials
_NEWTON_STEPS = 40  # towards a tiny ball, each only halves the distance
# A change over 8 times the distance is the same for a jump, but 1.7 times as large or more even
# for a fourth root, and smaller beside a pole.
_OFFSETS, _ALIKE = np.array([-1, 1, -8, 8]), 1.4


class Crossings:
    """The places where one equation switches, other than on the stated `interfaces`."""

    def __init__(
        self,
        equation: Constraint,
        switches: Sequence[Switches],
        fields: int,
        interfaces: Sequence[InterfaceConstraint],
    ) -> None:
        self.domain, self._switches, self._interfaces = equation.domain, switches, interfaces
        self._trial = trial_state(equation, fields, _LINES)
        self._low, self._high = self.domain.bounding_box
        self.tolerances = np.array([*resolution(self.domain.bounds).values()])

    @property
    def axes(self) -> list[int]:
        """Those on which some switch depends."""
        return sorted({axis for each in self._switches for axis in each.axes})

    def planes(self, axis: int) -> Array:
        """The rising positions of the switches that are planes across an axis.

        One that depends on several axes has a plane where several lines agree on it.
        """
        found = np.sort(self._passages[axis][:, axis])
        shared = found[2:][found[2:] - found[:-2] <= self.tolerances[axis]]
        ends = self._low[axis], self._high[axis]
        positions = np.union1d(self._plain(axis), rounded(shared, *ends))
        return positions[np.diff(positions, prepend=-np.inf) > self.tolerances[axis]]

    def on_lines(self, axis: int, positions: Array) -> Array:
        """Points `(lines, P, axes)` at these positions on lines along an axis."""
        lines = self._lines[: max(_MOST_POINTS // len(positions), _FEWEST_LINES)]
        points = lines[:, None].repeat(len(positions), axis=1)
        points[..., axis] = positions
        return points

    def curves(self) -> Iterator[tuple[LevelFunction, Array, Array]]:
        """Each switch of several axes, with points `(N, axes)` on it and unit normals in widths.

        Newton's method finds a small ball that every line misses.
        """
        starts = np.concatenate([self._lines[:_LINES], *self._passages.values()])
        starts = starts[:: 1 + len(starts) // _MOST_POINTS]
        for each in self._curved:
            values = np.nan_to_num(each.at(starts))
            for column in map(int, np.flatnonzero(each.visible)):
                nearest = each.thresholds[column].nearest(values[:, column])
                for threshold in np.unique(nearest)[:_MOST_COLUMNS]:
                    level = LevelFunction(each, column, threshold.item())
                    found, slopes, settled = level.project(
                        starts[nearest == threshold], _NEWTON_STEPS
                    )
                    if settled.any():
                        yield level, found[settled], unit(slopes[settled])

    def evaluate(self, function: Callable[[State], Tensor], points: Array) -> Array:
        """The columns `(L, P, M)` of a function at points `(L, P, axes)`, and NaN outside.

        The fields are made up, and are the same all along each of the L rows.
        """
        flat = torch.from_numpy(points.reshape(-1, points.shape[2]))
        rows = self.domain.contains(flat).nonzero()[:, 0]
        stack = self._trial.stack[:, rows // points.shape[1] % self._trial.stack.shape[1]]
        state = State(Sample.inside(flat[rows]), self._trial.derivative_set, stack)
        found = function(state if len(rows) else self._trial).nan_to_num(*[torch.nan] * 3).numpy()
        values = np.full((len(flat), found.shape[1]), np.nan)
        values[rows.numpy()] = found[: len(rows)]
        return values.reshape(*points.shape[:2], -1)

    def jumps(
        self, function: Callable[[State], Tensor], points: Array, normals: Array
    ) -> tuple[Array, Array]:
        """By how much each column of a function jumps at points `(L, P, axes)`, or else 0.

        Returns that and the larger size on the two sides, both `(L, P, M)`.
        """
        steps = (normals * self.tolerances)[..., None, :] * _OFFSETS[:, None]
        around = points[:, :, None] + steps
        values = self.evaluate(function, around.reshape(len(points), -1, points.shape[2]))
        below, above, far_below, far_above = np.moveaxis(
            values.reshape(*around.shape[:3], -1), 2, 0
        )
        near, far = abs(above - below), abs(far_above - far_below)
        real = (near < _ALIKE * far) & (far < _ALIKE * near)
        suspects = real.any(axis=2)
        real[suspects] &= ~self._on_an_interface(around[suspects])[:, None]
        return np.where(real, near, 0), np.maximum(abs(below), abs(above))

    def is_new(self, points: Array, normals: Array) -> Mask:
        """Whether points `(N, axes)` of a switch have the domain around them, and no interface."""
        around = points[:, None] + (normals * self.tolerances)[..., None, :] * _OFFSETS[:, None]
        is_inside = self.domain.contains(torch.from_numpy(np.concatenate(around))).numpy()
        is_new = np.asarray(is_inside.reshape(len(points), -1).all(axis=1))
        is_new[is_new] = ~self._on_an_interface(around[is_new])
        return is_new

    def _on_an_interface(self, around: Array) -> Mask:
        stated = np.zeros(len(around), dtype=bool)
        for interface in self._interfaces if len(around) else ():
            below, above = (interface.level.at(torch.from_numpy(around[:, at])) for at in (2, 3))
            stated |= (below.sign() != above.sign()).numpy()
        return stated

    def _plain(self, axis: int) -> Array:
        own = (each.positions for each in self._switches if each.axes == (axis,))
        return np.unique(np.concatenate([*own, np.empty(0)]))

    @cached_property
    def _curved(self) -> list[Switches]:
        return [s for s in self._switches if len(s.axes) > 1 and len(s.visible) <= _MOST_COLUMNS]

    @cached_property
    def _lines(self) -> Array:
        """A point `(lines, axes)` on each line, of which the first `_LINES` lie in the domain."""
        inside = self._trial.sample.points.numpy()
        if len(self.axes) == 1:
            return inside
        rng = random_stream(Stream.PROBE)
        lattice = inside[np.arange(_LATTICE_LINES) % len(inside)]
        for axis in self.axes:
            edges = np.r_[self._low[axis], self._plain(axis), self._high[axis]]
            strips = rng.uniform(0, len(edges) - 1, _LATTICE_LINES)
            lattice[:, axis] = np.interp(strips, np.arange(len(edges)), edges)
        return np.concatenate([inside, lattice])

    @cached_property
    def _passages(self) -> dict[int, Array]:
        """By axis, the points `(N, axes)` at which lines along it meet a switch of several axes."""
        passages = {axis: np.empty((0, len(self._low))) for axis in self.axes}
        for each in self._curved:
            for axis in each.axes:
                ends = self.on_lines(axis, np.array([self._low[axis], self._high[axis]]))[:_LINES]
                numbers, shares = find_passages(each, [segment(*pair) for pair in ends])
                points = ends[numbers, 0] + shares[:, None] * (ends[0, 1] - ends[0, 0])
                passages[axis] = np.concatenate([passages[axis], points])
        return passages
