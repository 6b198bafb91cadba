"""Values at a point, such as the one that fixes the level of a pressure."""

import math
from collections.abc import Mapping

from flowpinn.arguments import as_listed
from flowpinn.errors import ProblemError
from flowpinn.geometry import TIME, Sample, Sampler, Stream, with_coordinate
from flowpinn.geometry.domain import FACE_TOLERANCE, face_names
from flowpinn.problem.conditions import Condition
from flowpinn.problem.constraints import Prescribed
from flowpinn.problem.context import Context
from flowpinn.problem.expression import Value

_SEARCH_POINTS = 4096


class Pin(Condition):
    """Values where some coordinates are fixed, as for the level of a pressure.

    For example, `Pin({"x": 0, "y": 0}, p=0)`. It holds at all times, and for all values of the
    other coordinates.

    Args:
        at: a number for each coordinate that is fixed, of which time cannot be one.
        **values: by the name of a field, a derivative or a derived quantity, a number or a function
            of the names.
    """

    def __init__(self, at: Mapping[str, float], /, **values: Value) -> None:
        self.at, self.values = at, values

    def bind(self, name: str, context: Context) -> "Pinned":
        axes = context.domain.axes
        try:
            place = {as_listed(axis, axes): float(position) for axis, position in self.at.items()}
        except (AttributeError, TypeError, ValueError):
            place = {}
        if not place or not all(map(math.isfinite, place.values())):
            raise ProblemError(
                f"a Pin needs a number for some coordinates, as in {{{axes[-1]!r}: 0}}, "
                f"not {self.at!r}."
            )
        context.domain.check_axes(place)
        if TIME in place:
            raise ProblemError("a Pin holds at all times. For one time, use fp.Initial or fp.Data.")
        if len(place) == 1:
            ((axis, position),) = place.items()
            for face, end in zip(face_names(axis), context.domain.bounds[axis], strict=True):
                if position == end and face in context.domain.boundaries:
                    raise ProblemError(f"that is a whole face. Write fp.Dirichlet({face!r}, …).")
        values = context.prescribe(name, None, self.values)
        if values.has_normals:
            raise ProblemError("a Pin has no normal. Name the derivative by its axis.")
        return Pinned(values, place)


class Pinned(Prescribed):
    """The constraint of a `Pin`, whose points have some coordinates fixed."""

    def __init__(self, values: Prescribed, place: Mapping[str, float]) -> None:
        region = (f"pinned at {sorted(place.items())}",)  # by which a saved file knows the place
        super().__init__(values.name, values.domain, region, values.targets, values.gaps)
        self.parts, self.masks = values.parts, values.masks
        self.place, self._is_point = place, len(place) == len(self.domain.axes)

    def draw_size(self, count: int) -> int:
        return 1 if self._is_point else count

    def sample(self, count: int, sampler: Sampler) -> Sample:
        centre = Sample.inside(self.domain.centre[None])
        found = self._moved(centre if self._is_point else self.domain.sample((), count, sampler))
        if not len(found.points):  # a thin part of the shape, which few points may all miss
            found = self._moved(
                Sample.inside(self.domain.fixed_points(_SEARCH_POINTS, Stream.PROBE))
            )
        if not len(found.points):
            where = ", ".join(f"{axis}={position:g}" for axis, position in self.place.items())
            place = self.parts or self.domain
            raise ProblemError(f"{where} is not in {place}. Pin a place inside or on it.")
        return found

    def _moved(self, sample: Sample) -> Sample:
        points = sample.points
        for axis, position in self.place.items():
            points = with_coordinate(points, self.domain.axes.index(axis), position)
        points = points[self.domain.contains(points, FACE_TOLERANCE)]
        return Sample.inside(points if self.parts is None else points[self.parts.holds(points)])
