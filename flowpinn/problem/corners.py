"""Corners at which the given values of two faces disagree."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.derivatives import unit_index
from flowpinn.geometry import TIME, Stream, face_names
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.given import Given, given_values
from flowpinn.problem.problem import Problem
from flowpinn.problem.scales import flat_states
from flowpinn.problem.symbols import State

MAX_CORNERS = 8
_POINTS = 16
_TINY = 1e-36  # against 0 / 0 on the corner itself
_MISMATCH = 1e-2  # of the field's size


class Corner(NamedTuple):
    """A corner at which the given values of two faces disagree.

    A field jumps where the plane `axis` = `position` meets `other` = `other_position`.

    Near it, the field depends on the distances d and e from those planes only through
    d² / (`ratio` · eᵖ), with p = 1 if the other axis is time and p = 2 if not.
    """

    axis: str
    position: float
    other: str
    other_position: float
    ratio: float

    def feature(self, at: Mapping[str, Tensor], centre: Mapping[str, float]) -> Tensor:
        """A smooth function of that quotient: 0 on the first plane, and ±1 on the second."""
        inward = math.copysign(1, centre[self.other] - self.other_position)
        d, e = at[self.axis] - self.position, inward * (at[self.other] - self.other_position)
        if self.other == TIME:
            return d / (d**2 + 4 * self.ratio * e.clamp(min=0)).clamp(min=_TINY).sqrt()
        e = math.sqrt(self.ratio) * e
        return d / ((d**2 + e**2).clamp(min=_TINY).sqrt() + e).clamp(min=_TINY)


def find_corners(problem: Problem) -> list[Corner]:
    """Those where diffusion, or an elliptic equation, smooths the jump at once."""
    faces = list(_faces(problem))
    pairs = [
        sorted(pair, key=lambda face: face[1] == TIME)
        for pair in combinations(faces, 2)
        if pair[0][0].field == pair[1][0].field and pair[0][1] != pair[1][1]
        if pair[0][0].value is not pair[1][0].value  # one function agrees with itself
    ]
    if not pairs:
        return []
    found, sizes, flat = {}, problem.scales.sizes, flat_states(problem)
    points = problem.domain.fixed_points(_POINTS, Stream.PROBE)
    for (first, axis, position), (second, other, other_position) in pairs:
        edge, axes = points.clone(), [problem.axes.index(name) for name in (axis, other)]
        edge[:, axes] = edge.new_tensor([position, other_position])
        edge = edge[problem.domain.contains(edge)]
        gaps = first.value.at(edge) - second.value.at(edge)
        if (gaps.abs() > _MISMATCH * sizes[first.field]).any() and (
            ratio := _ratio(flat, first.field, *axes)
        ):
            place = (axis, position, other, other_position)
            found[frozenset([place[:2], place[2:]])] = Corner(*place, ratio)
            if len(found) > MAX_CORNERS:
                return []
    return list(found.values())


def _faces(problem: Problem) -> Iterator[tuple[Given, str, float]]:
    """Each value of a field on a face of the bounding box, with that face's axis and position."""
    for given in given_values(problem.constraints):
        for axis, ends in problem.domain.bounds.items():
            for face, position in zip(face_names(axis), ends, strict=True):
                pieces = set(problem.domain.boundaries.get(face, ()))
                if pieces & set(given.constraint.region) and given.exact and not any(given.index):
                    yield given, axis, position


def _ratio(flat: dict[Constraint, State], field: int, axis: int, other: int) -> float | None:
    """a / b in a·u_xx + b·u_yy, or in a·u_xx - b·u_t, if an equation has that form."""
    for equation in (c for c in flat if c.is_equation and c.derivative_set.order == 2):
        dimension, in_time = len(equation.domain.axes), equation.domain.axes[other] == TIME
        indices = [unit_index(dimension, axis, 2), unit_index(dimension, other, 2 - in_time)]
        waves = in_time and unit_index(dimension, other, 2) in equation.derivative_set.stream
        if all(index in equation.derivative_set.stream for index in indices) and not waves:
            for _, partials in equation.linearise(flat[equation]).values():
                a, b = (
                    partials[equation.derivative_set.stream[i], :, field].mean() for i in indices
                )
                if 0 < (ratio := (-a / b if in_time else a / b).item()) < torch.inf:
                    return ratio
    return None
