"""Shapes where a function is negative. They are traced as interfaces are, and so live here."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import normalised
from flowpinn.errors import ProblemError
from flowpinn.geometry import TIME, Box, Shape
from flowpinn.geometry.domain import interval
from flowpinn.geometry.naming import checked_name
from flowpinn.geometry.solids.charts import (
    Array,
    Bounds,
    Chart,
    Columns,
    Curve,
    Interval,
    Level,
    as_columns,
    cumulative,
    extent_of,
    locate,
)
from flowpinn.geometry.solids.compound import Intersection
from flowpinn.geometry.solids.simple import Block, filling
from flowpinn.geometry.solids.solid import Cut, HalfWidths, Overlap, Primitive, Tile, overlap_of
from flowpinn.geometry.solids.traceable import TensorColumns, traced_overlap_of
from flowpinn.geometry.surfaces import Flat
from flowpinn.problem.contours import rough_levels
from flowpinn.problem.curves import follow
from flowpinn.problem.expression import Expression, error_context
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.projection import LevelFunction, unit
from flowpinn.problem.switches import StatedSwitch

_USAGE = "as in Implicit(lambda x, y: x**4 + y**4 - 1, x=(-1, 1), y=(-1, 1))"
_BEYOND = 0.0137  # of a width, that the surface is traced past the box, which it may just touch
_NODES = {2: 257, 3: 97}  # along each axis, on which the function is surveyed
_NEAR = 0.01  # of a width: over a longer reach, the function's slope says little
_ROUNDING = 1e-9  # of the function's size


class Implicit(Shape):
    """The points of a box of two or three axes at which a function of the coordinates is negative.

    For example, `Implicit(lambda x, y: x**4 + y**4 - 1, x=(-1, 1), y=(-1, 1), name="rim")`.

    Args:
        function: asks for coordinates by name. It must be written in torch, and pass through zero
            with a slope.
        name: the name by which a condition selects the surface on which the function is zero.
        **box: the two ends of each axis. Where the shape reaches past them, the box cuts it off.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        /,
        *,
        name: str | None = None,
        **box: tuple[float, float],
    ) -> None:
        if not callable(function) or len(box) not in _NODES or TIME in box:
            raise ProblemError(
                f"An Implicit needs a function and two or three axes in space, {_USAGE}."
            )
        bounds = {axis: interval(axis, ends) for axis, ends in box.items()}
        with error_context("The function of an Implicit"):
            solid = _Sublevel(function, bounds, checked_name(name))
        whole = Intersection(solid, Block(bounds)) if solid.is_cut else solid
        super().__init__(tuple(bounds), whole, {})


class _Sublevel(Primitive):
    """Where a function is negative, within and just around a box, which may cut it."""

    kind = "implicit"

    def __init__(self, function: Callable[..., Any], bounds: Bounds, name: str | None) -> None:
        self.name, self._bounds, (low, high) = name, bounds, np.array([*bounds.values()]).T
        corners = np.stack([low - _BEYOND * (high - low), high + _BEYOND * (high - low)])
        around = Box(**extent_of(bounds, corners))
        asked = inspect.signature(function).parameters.values()
        needed = {normalised(each.name) for each in asked if each.default is each.empty}
        if not needed or needed - {*map(normalised, bounds)}:
            raise ProblemError(
                f"it must ask for some of {', '.join(bounds)}, and for nothing else."
            )
        expression = Expression(function, Vocabulary(around, ["_"]))
        self._level = LevelFunction(StatedSwitch(expression, around))
        nodes = _grid(low, high)
        points = torch.from_numpy(nodes.reshape(-1, len(low)))
        expression.at(points[:2].clone().requires_grad_())  # NumPy would hide its slopes
        values = expression.at(points).numpy()
        values = values.reshape(nodes.shape[:-1])
        if not (values < 0).any():
            raise ProblemError("it is nowhere negative in its box. Check its sign and the box.")
        is_inside = values < -_ROUNDING * np.nanmedian(abs(values))
        self.is_cut = any(is_inside.take([0, -1], axis).any() for axis in range(len(low)))
        self.hull = around.bounds if self.is_cut else bounds

    def overlap(self, points: Columns, reach: HalfWidths | None = None) -> Overlap:
        table = np.stack([points[axis] for axis in self.hull], axis=1)
        in_box = Block(self._level.switches.domain.bounds).overlap(points, reach)
        if reach is None:
            is_inside = self._level.at(table) <= 0
            return np.minimum(in_box, overlap_of(is_inside, is_inside))
        shares = (
            np.stack(np.broadcast_arrays(*(reach[a] for a in self.hull)), -1) / self._level.widths
        )
        values, slopes = self._level.slopes(table)
        change = np.where(
            shares.max(-1) > _NEAR, np.inf, np.nan_to_num(abs(slopes) * shares).sum(1)
        )
        return np.minimum(
            in_box, overlap_of((values <= change) | np.isinf(change), values < -change)
        )

    def traced_overlap(self, points: TensorColumns, reach: Mapping[str, float]) -> Tensor:
        table = torch.stack([points[axis] for axis in self.hull], dim=1)
        values, change = self._level(table), table.new_zeros(())
        for step in table.new_tensor([reach[axis] for axis in self.hull]).diag() if reach else ():
            change = change + (self._level(table + step) - values).abs().nan_to_num()
        in_box = Block(self._level.switches.domain.bounds).traced_overlap(points, reach)
        return in_box.minimum(traced_overlap_of(values <= change, values <= -change))

    def normals(self, points: Columns, reach: HalfWidths) -> list[Columns]:
        slopes = self._level.slopes(np.stack([points[axis] for axis in self.hull], axis=1))[1]
        is_near = self.overlap(points, reach) == 0
        return [as_columns(self.hull, unit(slopes / self._level.widths) * is_near[:, None])]

    @cached_property
    def interior(self) -> Sequence[Tile]:
        return [Tile(filling(self.hull).charts, cuts=(Cut(self, 1, 0, {}),))]

    @cached_property
    def walls(self) -> Sequence[Tile]:
        axes = list(self.hull)
        if len(axes) > 2:
            sheet = _Sheet(axes, self._level)
            return [Tile((sheet,), self)] if sheet.dimension else []
        levels = rough_levels(self._level.switches, 1)
        walls = []
        for each in (s for _, curves in levels for c in curves for s in follow(self._level, c)):
            if isinstance(each, Flat):
                along = Interval(
                    axes[1 - each.axis], each.low[1 - each.axis], each.high[1 - each.axis]
                )
                walls.append(
                    Tile((Level(axes[each.axis], each.position, each.direction), along), self)
                )
            else:
                walls.append(Tile((Curve(axes, each.vertices, each.parameters, each.place),), self))
        return walls

    def __repr__(self) -> str:
        return self._call("…", *(f"{axis}={ends}" for axis, ends in self._bounds.items()))


class _Sheet(Chart):
    """A surface in space, as the places where the lines of a grid cross it.

    Each stands for the piece around it, onto which Newton's method moves a point.
    """

    def __init__(self, axes: Sequence[str], level: LevelFunction) -> None:
        nodes, self._level = _grid(*level.box), level
        values = level.at(nodes.reshape(-1, len(axes))).reshape(nodes.shape[:-1])
        self._steps, places, along = level.widths / (len(nodes) - 1), [], []
        for axis, step in enumerate(np.diag(self._steps)):
            below, above = np.delete(values, -1, axis), np.delete(values, 0, axis)
            crosses = ((below < 0) != (above < 0)) & np.isfinite(below - above)
            shares = below[crosses] / (below - above)[crosses]
            places.append(np.delete(nodes, -1, axis)[crosses] + shares[:, None] * step)
            along += [axis] * len(shares)
        points, slopes, settled = level.project(np.concatenate(places))
        self._points, self._along = points[settled], np.array(along, dtype=int)[settled]
        self._normals = unit(slopes[settled] / level.widths)
        self.dimension, self.knots = len(axes) * bool(settled.any()), None
        if self.dimension:
            facing = abs(self._normals[np.arange(len(self._along)), self._along])
            areas = facing * self._steps.prod() / self._steps[self._along]
            self._shares, self.log_measure = cumulative(areas), math.log(areas.sum())
            ends = self._points.min(axis=0) - self._steps, self._points.max(axis=0) + self._steps
            self.extent = extent_of(axes, np.stack(ends))

    def __call__(self, cube: Array) -> tuple[Columns, Columns]:
        piece, share = locate(self._shares, cube[:, 0])
        offsets = (np.c_[share, cube[:, 1:]] - 0.5) * self._steps
        points, slopes, settled = self._level.project(self._points[piece] + offsets)
        points = np.where(settled[:, None], points, self._points[piece])
        normals = np.where(
            settled[:, None], unit(slopes / self._level.widths), self._normals[piece]
        )
        return as_columns(self.extent, points), as_columns(self.extent, normals)


def _grid(low: Array, high: Array) -> Array:
    lines = np.linspace(low, high, _NODES[len(low)], axis=1)
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1)
