"""A set in space that stays the same over spans of time and of parameters, and its algebra."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType

import numpy as np
import torch
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.geometry.domain import (
    END,
    FACE_TOLERANCE,
    START,
    TIME,
    Domain,
    Region,
    Sample,
    face_names,
    interval,
    with_coordinate,
)
from flowpinn.geometry.naming import check_free
from flowpinn.geometry.sampling import Sampler, Stream, random_stream
from flowpinn.geometry.solids.charts import Bounds, Columns, Level
from flowpinn.geometry.solids.compound import (
    Compound,
    Difference,
    Intersection,
    Product,
    Union,
    bracketed,
)
from flowpinn.geometry.solids.cover import Cover
from flowpinn.geometry.solids.drawing import FEWEST, draw
from flowpinn.geometry.solids.probing import outward_normals, touches
from flowpinn.geometry.solids.simple import Block, Round, filling
from flowpinn.geometry.solids.solid import Solid, Tile, resolution
from flowpinn.geometry.solids.traceable import is_traced
from flowpinn.geometry.surfaces import Flat, Surface
from flowpinn.geometry.survey import Survey
from flowpinn.geometry.walls import extruded, trace_walls

_MOST_LATTICE_NODES = 2**20
_SEAM_PROBES = 4096
_NEGLIGIBLE = (
    1e-6  # of the largest wall: points on a smaller one, such as a slit's tip, would mislead
)


class Shape(Domain):
    """A domain that can be combined with others.

    What `a - b`, `a | b`, `a & b` and `a * b` take and give.

    It is a solid in space, times `spans` for its other axes: time and the parameters. The solid is
    measured when first needed, so the steps of a long expression cost nothing.
    """

    def __init__(self, axes: Sequence[str], solid: Solid | None, spans: Bounds) -> None:
        self._axes, self._solid, self._spans = tuple(axes), solid, dict(spans)
        if solid:
            check_free(solid.primitives, axes)

    def __sub__(self, other: "Shape") -> "Shape":
        """This shape less another, which extends along any axes that it lacks."""
        return self._combine(Difference, other)

    def __or__(self, other: "Shape") -> "Shape":
        return self._combine(Union, other)

    def __and__(self, other: "Shape") -> "Shape":
        return self._combine(Intersection, other)

    def __mul__(self, other: "Shape") -> "Shape":
        """The product with a shape on other axes, such as a span of time."""
        if not isinstance(other, Shape):
            return NotImplemented
        if shared := [axis for axis in self._axes if axis in other._axes]:
            raise ProblemError(
                f"a * b needs shapes on different axes, but both have {', '.join(shared)}. "
                "For what two shapes have in common, write a & b."
            )
        left, right = self._solid, other._solid
        solid = Product(left, right) if left and right else left or right
        return Shape(self._axes + other._axes, solid, self._spans | other._spans)

    def _combine(self, operation: type[Compound], other: "Shape") -> "Shape":
        if not isinstance(other, Shape):
            return NotImplemented
        ours, theirs = set(self.space_axes), set(other.space_axes)
        fits = {Difference: ours >= theirs, Intersection: ours >= theirs or ours <= theirs}
        if not (self._solid and other._solid and fits.get(operation, ours == theirs)):
            raise ProblemError(
                f"a {operation.symbol} b needs shapes on the same axes in space, but got "
                f"({', '.join(self.space_axes)}) and ({', '.join(other.space_axes)}). "
                "Rename an axis, or add one with *, as in shape * fp.Box(z=(0, 1))."
            )
        for axis, ends in self._spans.items():
            if other._spans.get(axis, ends) != ends:
                raise ProblemError(
                    f"A shape cannot change with {axis}, but its parts span {ends} and "
                    f"{other._spans[axis]}. Combine them in space, and then add {axis} with *."
                )
        spans = self._spans | other._spans
        if mixed := (ours | theirs) & set(spans):
            raise ProblemError(
                f"{min(mixed)} is a parameter of one shape and an axis in space of the other. "
                "Rename one of them."
            )
        axes = tuple(dict.fromkeys(self._axes + other._axes))
        return Shape(axes, operation(self._solid, other._solid), spans)

    @property
    def _space(self) -> Solid:
        assert self._solid is not None, "only a Box can lack space, and it needs no solid"
        return self._solid

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self._space)

    @property
    def axes(self) -> tuple[str, ...]:
        return self._axes

    @property
    def parameter_axes(self) -> tuple[str, ...]:
        return tuple(axis for axis in self._axes if axis in self._spans and axis != TIME)

    @property
    def bounds(self) -> Bounds:
        bounds = self._survey.bounds | self._spans
        return MappingProxyType({axis: bounds[axis] for axis in self._axes})

    @property
    def boundaries(self) -> Mapping[str, Region]:
        ends = {end: (end,) for end in (START, END) if TIME in self._spans}
        return ends | self._survey.names

    def _trace_walls(self) -> Mapping[str, Sequence[Surface]]:
        ends = self._sections(TIME) if TIME in self._spans else {}
        return ends | self.traced(self._survey.pieces)

    def traced(self, pieces: Mapping[str, Sequence[Cover]]) -> dict[str, list[Surface]]:
        """The flats and arcs of some walls in its space."""
        if len(self._axes) <= 2:
            return trace_walls(pieces, self.bounds)
        third, span = next(iter(self._spans.items()))
        plane = {axis: each for axis, each in self.bounds.items() if axis != third}
        return {
            piece: [extruded(wall, self._axes.index(third), span) for wall in walls]
            for piece, walls in trace_walls(pieces, plane).items()
        }

    @property
    def solid(self) -> Solid | None:
        """Its set in space. Only a box of time and parameters has none."""
        return self._solid

    def over(self, solid: Solid) -> "Shape":
        """Another solid on the same axes, with the same spans."""
        return Shape(self._axes, solid, self._spans)

    def sample_walls(self, walls: Sequence[Cover], count: int, sampler: Sampler) -> Sample:
        """About `count` points on some walls in its space."""
        least = max(wall.log_measure for wall in walls) + math.log(_NEGLIGIBLE)
        walls = [wall for wall in walls if wall.log_measure > least]
        count = max(count, FEWEST * len(walls))
        return draw(walls, count, sampler, filling(self._spans), self._axes)

    def weighted(self, region: Region, count: int) -> tuple[Sample, Tensor]:
        survey, samples, weights = self._survey, [], []
        pieces = (p for n in region for p in ((n,) if n in survey.pieces else survey.names[n]))
        covers = [wall for piece in pieces for wall in survey.pieces[piece]] or survey.interior
        middles = {axis: (low + high) / 2 for axis, (low, high) in self._spans.items()}
        for cover in covers:
            points, normals, own = cover.weighted(max(count // len(covers), FEWEST))
            points |= {axis: np.full(len(own), middle) for axis, middle in middles.items()}
            samples.append(Sample(self._table(points), self._table(points, normals)))
            weights.append(torch.from_numpy(own))
        return Sample.join(samples), torch.cat(weights)

    @property
    def has_walls(self) -> bool:
        return len(self._axes) <= 2 or (len(self._axes) == 3 and bool(self._spans))

    def _sections(self, axis: str) -> dict[str, list[Surface]]:
        """The two faces of the bounding box across an axis, by name."""
        at, (low, high) = self._axes.index(axis), self.bounding_box
        return {
            face: [Flat.across(at, end, low, high, direction)]
            for face, end, direction in zip(
                face_names(axis), self.bounds[axis], (-1, 1), strict=True
            )
        }

    def _absence(self, name: str) -> str | None:
        if name in self._survey.removed:
            return "combining the shapes left nothing of it on the boundary"
        for axis in self.space_axes:
            for face, end in zip(face_names(axis), self.bounds[axis], strict=True):
                if name == face:
                    return (
                        f"no flat side lies at {axis} = {end:g}, as that name or a period in "
                        f"{axis} would need"
                    )
        return None

    def sample(self, region: Region, count: int, sampler: Sampler) -> Sample:
        if not region:
            return self._fill(count, sampler, filling(self._spans))
        # A time face and a wall have measures in different units, so these get equal shares.
        ends = [piece for piece in region if piece in (START, END)]
        walls = [wall for p in region if p not in ends for wall in self._survey.pieces[p]]
        share = math.ceil(count / (len(ends) + bool(walls)))
        samples = [self._fill(share, sampler, self._moment(end)) for end in ends]
        if walls:
            samples.append(self.sample_walls(walls, share, sampler))
        return Sample.join(samples)

    def _moment(self, end: str) -> Tile:
        level = Level(TIME, self._spans[TIME][end == END], 1 if end == END else -1)
        return Tile((level,)) * filling({a: self._spans[a] for a in self.parameter_axes})

    def _fill(self, count: int, sampler: Sampler, across: Tile) -> Sample:
        covers = self._survey.interior
        if sampler.kind == "grid" and (lattice := self._lattice(count, sampler, across)):
            return lattice
        sample = draw(covers, count, sampler, across, self._axes)
        if len(covers) == 1:
            return sample
        # Shuffled, so that the first few points stand for the whole.
        return sample[torch.from_numpy(sampler.rng.permutation(len(sample.points)))]

    def _lattice(self, count: int, sampler: Sampler, across: Tile) -> Sample | None:
        """The nodes in the shape of a grid on its bounds, unless it is too thin for one."""
        box = filling(self._survey.bounds)
        share = sum(math.exp(c.log_measure - box.log_measure) for c in self._survey.interior)
        if count > share * max(_MOST_LATTICE_NODES, 16 * count):
            return None
        box *= across
        points, normals = box.place(sampler(round(count / share), box.dimension).numpy())
        nodes = Sample(self._table(points), self._table(points, normals))
        inside = nodes[self.contains(nodes.points)]
        return inside if count / 2 <= len(inside.points) <= 2 * count else None

    def sample_pairs(self, axis: str, count: int, sampler: Sampler) -> Sample:
        if axis in self._mismatched_axes:
            low, high = self.bounds[axis]
            raise ProblemError(
                f"a period in {axis} pairs the sides at {axis} = {low:g} and {axis} = {high:g}, "
                "but they differ in size or position. Make them match, or give each a condition "
                "of its own."
            )
        start = self.sample(self.region(face_names(axis)[0]), count, sampler)
        return Sample.join([start, Sample(self._moved(start, axis, 1), -start.normals)])

    @cached_property
    def _mismatched_axes(self) -> set[str]:
        sampler, mismatched = Sampler(random_stream(Stream.PROBE)), set()
        for axis in self.space_axes:
            for side, face in enumerate(face_names(axis)):
                if region := self.boundaries.get(face):
                    images = self._moved(self.sample(region, _SEAM_PROBES, sampler), axis, 1 - side)
                    if not self.contains(images).all():
                        mismatched.add(axis)
        return mismatched

    def _moved(self, sample: Sample, axis: str, side: int) -> Tensor:
        return with_coordinate(sample.points, self._axes.index(axis), self.bounds[axis][side])

    def contains(self, points: Tensor, tolerance: float = 0.0) -> Tensor:
        if is_traced():
            at = dict(zip(self._axes, points.double().T, strict=True))
            whole = Block(self._spans) if self._spans else None
            solids, margins = filter(None, [whole, self._solid]), self._reach(points, tolerance)
            return torch.stack([each.traced_overlap(at, margins) >= 0 for each in solids]).all(0)
        columns, reach = self._columns(points), self._reach(points, tolerance)
        inside = np.ones(len(points), dtype=bool)
        for axis, (low, high) in self._spans.items():
            inside &= (low - reach[axis] <= columns[axis]) & (columns[axis] <= high + reach[axis])
        if self._solid:
            inside &= touches(self._solid, columns, reach)
        return torch.from_numpy(inside).to(points.device)

    def normals(self, points: Tensor) -> Tensor:
        """Where walls meet, the normal is that of one of them."""
        columns = self._columns(points)
        # An exact point comes first, since the far side of a thin part may be within the tolerance.
        exact, rounded = (
            outward_normals(self._space, columns, self._reach(points, tolerance))
            for tolerance in (0.0, FACE_TOLERANCE)
        )
        normals = np.where(exact.any(axis=1, keepdims=True), exact, rounded)
        return self._table(columns, dict(zip(self._space.hull, normals.T, strict=True))).to(points)

    def round_holes(self, region: Region) -> list[Round]:
        """The balls whose walls make up a region, as far as the shape lies outside them."""
        pieces = (self._survey.pieces[piece] for piece in region if piece not in (START, END))
        owners = (wall.tile.owner for piece in pieces for wall in piece if wall.tile.turned)
        return [owner for owner in dict.fromkeys(owners) if isinstance(owner, Round)]

    def during(self, start: float, end: float) -> "Shape":
        spans = self._spans | {TIME: interval(TIME, (start, end))}
        shape = Shape(tuple(dict.fromkeys([*self._axes, TIME])), self._solid, spans)
        shape._survey = self._survey
        return shape

    def _reach(self, points: Tensor, tolerance: float) -> dict[str, float]:
        """By axis, the tolerance as a length, with room for the rounding of these points."""
        if not 0 <= tolerance < math.inf:
            raise ProblemError(f"tolerance must be finite and at least 0, not {tolerance!r}.")
        rounding = torch.finfo(points.dtype).eps if points.is_floating_point() else 0.0
        least = resolution(bounds := self.bounds)
        return {
            axis: least[axis] + tolerance * (high - low) / 2 + rounding * max(abs(low), abs(high))
            for axis, (low, high) in bounds.items()
        }

    def _columns(self, points: Tensor) -> Columns:
        if not isinstance(points, Tensor) or points.shape[1:] != (len(self._axes),):
            given = tuple(points.shape) if isinstance(points, Tensor) else type(points).__name__
            raise ProblemError(
                f"Expected a tensor of points with a column for each of {', '.join(self._axes)}, "
                f"but got {given}."
            )
        # NaN is outside every solid, and unlike infinity it passes through arithmetic quietly.
        table = points.detach().cpu().double().nan_to_num(math.nan, math.nan, math.nan)
        return dict(zip(self._axes, table.T.contiguous().numpy(), strict=True))

    def _table(self, points: Columns, vectors: Columns | None = None) -> Tensor:
        """`(N, axes)`: the points, or vectors at them that are zero along any missing axis."""
        chosen = points if vectors is None else vectors
        columns = [chosen.get(axis, np.zeros_like(points[axis])) for axis in self._axes]
        return torch.from_numpy(np.stack(columns, axis=1))

    def __repr__(self) -> str:
        if not self._spans:
            return repr(self._solid)
        factors = (
            f"{'Box' if axis == TIME else 'Parameters'}({axis}={self._spans[axis]})"
            if axis in self._spans
            else bracketed(self._space)
            for axis in self._axes
        )
        return " * ".join(dict.fromkeys(factors))
