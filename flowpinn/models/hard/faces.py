"""The data on a box's faces that a model can be made to match, and whether they agree."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, count, product
from typing import TypeAlias

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet, nested_derivatives, unit_index
from flowpinn.derivatives.flaws import find_flaw
from flowpinn.errors import ProblemError
from flowpinn.geometry import END, START, TIME, Domain, Region, Stream, face_names, with_coordinate
from flowpinn.problem import Expression, Problem
from flowpinn.problem.constraints import equation_order
from flowpinn.problem.given import given_values

Function: TypeAlias = Callable[[Tensor], Tensor]
"""From points `(N, axes)` to values `(N,)`."""

_LINES = 4
_LINE_NODES = 1024
_SHADOW_POINTS = 4096

MISMATCH = 1e-5
"""Data that differ by more than this, relative to the field's size, are in conflict."""


@dataclass(frozen=True)
class FaceValue:
    """One value on a flat face that a model can be made to match.

    Where coordinate `axis` is `position`, the field's `order`-th time derivative is `value`.
    """

    condition: str
    axis: int
    position: float
    order: int
    value: Expression

    def __call__(self, points: Tensor) -> Tensor:
        """The value at the points' projections onto the face."""
        return self.value.at(with_coordinate(points, self.axis, self.position))


@dataclass(frozen=True)
class FieldFaces:
    """All the values that are built in for one field.

    `start` has the initial value, velocity and so on; `walls` has Dirichlet values by axis.
    """

    start: list[FaceValue]
    walls: dict[int, list[FaceValue]]


def derivative_at(function: Function, axis: int, order: int, points: Tensor) -> Tensor:
    """∂^order along an axis, `(N,)`."""
    derivative_set = DerivativeSet(points.shape[1], [unit_index(points.shape[1], axis, order)])
    return nested_derivatives(lambda x: function(x)[:, None], points, derivative_set)[
        -1, :, 0
    ].detach()


def roughness(
    problem: Problem, field: int, function: Function, probe: Tensor, closed: bool = False
) -> str | None:
    """Say where a function lacks a derivative that the equations take; None if it has them all.

    The boundary counts only if `closed`.
    """
    for axis, name in enumerate(problem.axes):
        ends = problem.domain.bounds[name] if closed else problem.domain.inner_ends(axis)
        orders = range(1, equation_order(problem.constraints, field, axis) + 1)
        for order, through in product(orders, probe[:_LINES]):
            index = unit_index(len(problem.axes), axis, order)
            for stretch in _stretches(problem.domain, through, axis, ends):
                if found := find_flaw(lambda x: function(x)[:, None], index, through, stretch):
                    return (
                        f"near {problem.domain.describe(found[1])} it has a jump, a corner, or a "
                        f"part that autograd cannot differentiate by {name}"
                    )
    return None


def _stretches(
    domain: Domain, through: Tensor, axis: int, ends: tuple[float, float]
) -> Iterator[tuple[float, float]]:
    """The parts of a line that are in the domain. In a hole, data may be singular."""
    line = through.repeat(_LINE_NODES, 1)
    line[:, axis] = torch.linspace(*ends, _LINE_NODES, dtype=torch.float64)
    inside = torch.nn.functional.pad(domain.contains(line), (1, 1))
    for first, after in inside.diff().nonzero().reshape(-1, 2):
        if after - first > 1:
            yield line[first, axis].item(), line[after - 1, axis].item()


def _flat_faces(domain: Domain, region: Region) -> Iterator[tuple[str, int, float]]:
    """The name, axis and position of each face of the bounding box that can be built in.

    The region must hold all of it. And ψ reads the data where a point projects onto the face, so
    that must be in the domain for every point.
    """
    points = domain.fixed_points(_SHADOW_POINTS, Stream.PROBE)
    for axis, (name, ends) in enumerate(domain.bounds.items()):
        for face, position in zip(face_names(name), ends, strict=True):
            pieces = set(domain.boundaries.get(face, ()))
            held = pieces and pieces <= set(region)
            if held and domain.contains(with_coordinate(points, axis, position)).all():
                yield face, axis, position


def field_faces(
    problem: Problem, field: int, initial: bool, dirichlet: bool, probe: Tensor, size: float
) -> FieldFaces:
    """Collect one field's data. Raises `ProblemError` if two of them conflict at `probe` points."""
    found = []
    for given in given_values(problem.constraints):
        if given.field != field or not given.exact:
            continue
        for piece, axis, position in _flat_faces(problem.domain, given.constraint.region):
            order = sum(given.index)
            at_start = initial and piece == START and order == given.index[axis]
            on_wall = dirichlet and piece not in (START, END) and not order
            if at_start or on_wall:
                face = FaceValue(given.constraint.name, axis, position, order, given.value)
                if where := roughness(
                    problem, field, face, with_coordinate(probe, axis, position), closed=True
                ):
                    warnings.warn(
                        f"Condition {face.condition!r} is left to the loss on {piece!r}: {where}, "
                        "and ψ would carry that into the interior, where no point would see it.",
                        stacklevel=2,
                    )
                else:
                    found.append(face)
    # A velocity can be built in only on top of a value.
    orders = {face.order for face in found if problem.axes[face.axis] == TIME}
    gap = next(order for order in count() if order not in orders)
    found = [face for face in found if problem.axes[face.axis] != TIME or face.order < gap]
    for first, second in combinations(found, 2):
        _require_agreement(problem, field, first, second, probe, size)
    faces = FieldFaces([], {})
    for face in sorted({(f.axis, f.position, f.order): f for f in found}.values(), key=_order):
        on_start = problem.axes[face.axis] == TIME
        (faces.start if on_start else faces.walls.setdefault(face.axis, [])).append(face)
    return faces


def _order(face: FaceValue) -> tuple[int, float]:
    return face.order, face.position


def _require_agreement(
    problem: Problem, field: int, first: FaceValue, second: FaceValue, probe: Tensor, size: float
) -> None:
    if first.axis == second.axis and _order(first) != _order(second):
        return
    high, low = sorted((first, second), key=_order, reverse=True)
    edge = with_coordinate(with_coordinate(probe, high.axis, high.position), low.axis, low.position)
    ours, theirs = high(edge), derivative_at(low, high.axis, high.order - low.order, edge)
    gaps = (ours - theirs).abs().nan_to_num(torch.inf) * problem.domain.half_widths[
        high.axis
    ] ** high.order
    if gaps.max() > MISMATCH * size:
        worst = gaps.argmax()
        name = problem.fields[field] + ("_" + TIME * high.order if high.order else "")
        raise ProblemError(
            f"Conditions {high.condition!r} and {low.condition!r} cannot both be exact: at "
            f"{problem.domain.describe(edge[worst])} they give {name} = {ours[worst]:.6g} and "
            f"{theirs[worst]:.6g}, a mismatch of {(ours - theirs)[worst].abs():.3g}. Make them "
            "agree, or leave one kind to the loss with initial=False or dirichlet=False."
        )
