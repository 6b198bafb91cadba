"""The integral of any function of a solution."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from flowpinn.arguments import as_listed
from flowpinn.errors import ProblemError
from flowpinn.geometry import MARGIN, Sample
from flowpinn.geometry.boxes import Boxes
from flowpinn.geometry.cubature import Cubature, Reach
from flowpinn.geometry.parts import REST, Partition, listed_names
from flowpinn.geometry.solids.charts import Array
from flowpinn.problem import Expression
from flowpinn.problem.context import Context, Names
from flowpinn.problem.expression import Value, error_context
from flowpinn.problem.integrals import reach_of
from flowpinn.solution.evaluation import Evaluator, shaped_like
from flowpinn.transfer import to_device

# By the number of axes, two rules whose difference is the error of the first.
_RULES = {0: (1, 1), 1: (16, 24), 2: (12, 16), 3: (7, 10)}
_SCATTERED = 45  # which asks for some 130,000 Sobol points
_SETTLED = 1e-12  # of the integral of the size of a function, that a box may be off by
_PANELS, _MOST_NODES = 4, 2**21


def integrate(
    evaluator: Evaluator,
    function: str | Value,
    on: Names | None,
    inside: Names | None,
    fixed: Mapping[str, Any],
) -> Any:
    """Over all axes but the `fixed` ones. Boxes are halved until two rules agree in them."""
    problem = evaluator.problem
    with error_context("The function to integrate"):
        place, axes = _place(problem.context, fixed)
        integrand = Expression.of(function, problem.vocabulary)
        context = _knowing(problem.context, inside)
        reach = reach_of(context, integrand, axes, on, inside)
        if set(reach.axes) != axes:
            raise ProblemError("an integral on a boundary runs all along it. Fix only other axes.")
        cubature = evaluator.cubature
        if cubature is None or context.partition is not problem.partition:
            joints = context.partition.surfaces if context.partition else []
            boxes = _PANELS if cubature is None else cubature.boxes
            cubature = Cubature.around(problem.domain, [*problem.surfaces, *joints], boxes)
        return _Refinement(evaluator, integrand, cubature, reach).total(place)


class _Refinement:
    def __init__(
        self, evaluator: Evaluator, integrand: Expression, cubature: Cubature, reach: Reach
    ) -> None:
        self._evaluator, self._integrand = evaluator, integrand
        self._cubature, self._reach, self._spent = cubature, reach, 0

    def total(self, place: Array) -> Any:
        axes, domain = self._reach.axes, self._cubature.domain
        boxes = self._cubature.sections(place[None], axes)[1]
        if not domain.has_walls:
            total = self._sums(boxes, _SCATTERED)[0].sum(axis=1)
            return shaped_like(self._result, total.tolist())
        total, limits = 0.0, None
        while len(boxes):
            (rough, _), (sums, sizes) = (self._sums(boxes, count) for count in _RULES[len(axes)])
            limits = _SETTLED * sizes if limits is None else limits
            is_rough = np.asarray((abs(sums - rough) > limits[:, None]).any(axis=0))
            is_open = is_rough & (self._spent < _MOST_NODES)
            total = total + sums[:, ~is_open].sum(axis=1)
            marks = np.tile(np.isin(range(len(place)), axes), (is_open.sum(), 1))
            boxes = boxes[is_open].halved(marks)
        return shaped_like(self._result, np.asarray(total).tolist())

    def _sums(self, boxes: Boxes, count: int) -> tuple[Array, Array]:
        """For each part of the integrand, its integral in each box, and that of its size in all."""
        cubature, like = self._cubature, self._evaluator.network.like
        nodes = cubature.placed(cubature.nodes(boxes, self._reach, count), self._reach)
        if not (self._spent or len(nodes.weights)):
            raise ProblemError("no point of the domain lies there.")
        self._spent += len(nodes.weights) + 1
        sample = Sample(to_device(nodes.points, like), to_device(nodes.normals, like))
        self._result, parts = self._evaluator.values(self._integrand, sample)
        terms = torch.stack([*parts.values()]).detach().cpu().numpy() * nodes.weights
        sums = [np.bincount(nodes.owners, each, len(boxes)) for each in terms]
        return np.array(sums), abs(terms).sum(axis=1)


def _place(context: Context, fixed: Mapping[str, Any]) -> tuple[Array, set[int]]:
    """A point with the fixed coordinates, and the other axes."""
    domain = context.domain
    fixed = {as_listed(axis, domain.axes): value for axis, value in fixed.items()}
    domain.check_axes(fixed)
    place = domain.centre.numpy()
    for axis, value in fixed.items():
        low, high = domain.bounds[axis]
        number = np.asarray(value)
        is_number = not number.ndim and number.dtype.kind in "iuf"
        if not (is_number and abs(number - (low + high) / 2) <= (1 + MARGIN) * (high - low) / 2):
            raise ProblemError(
                f"{axis} must be one number from {low:g} to {high:g}, not {value!r}."
            )
        place[domain.axes.index(axis)] = number
    return place, {at for at, axis in enumerate(domain.axes) if axis not in fixed}


def _knowing(context: Context, inside: Names | None) -> Context:
    """The context, with a partition that has these parts too."""
    known = [] if context.partition is None else context.partition.names
    if inside is None or set(names := listed_names(inside)) <= set(known):
        return context
    partition = Partition(context.domain, sorted({*known, *names} - {REST}))
    homes = {field: partition.parts(home.names) for field, home in context.homes.items()}
    return replace(context, partition=partition, homes=homes)
