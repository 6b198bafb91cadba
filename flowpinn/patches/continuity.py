"""The conditions that join cells, which the order of a problem's equations implies."""

from collections.abc import Container, Iterable

from flowpinn.derivatives import MultiIndex
from flowpinn.geometry import TIME
from flowpinn.problem import Expression, Problem
from flowpinn.problem.constraints import Continuity, after_start, equations_in, lower_derivatives

BETWEEN_CELLS = "between cells"
"""The name under which all of them are reported."""


class Continuities:
    """Each is None if nothing is continuous there, as along a parameter.

    Attributes:
        faces: for each axis, every derivative along it that is below the equations' order.
        curves: those of all axes, for a curve on which only the equations' coefficients change.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, equations = problem, equations_in(problem.constraints)
        equations += problem.costs  # a slope that has a cost could otherwise hide in a jump
        lasting = after_start(c for c in problem.constraints if c not in problem.observed)
        by_axis = [
            [
                (field, index)
                for field in range(len(problem.fields))
                for index in lower_derivatives(lasting if name == TIME else equations, field, axis)
            ]
            for axis, name in enumerate(problem.axes)
        ]
        every = [derivative for derivatives in by_axis for derivative in derivatives]
        self.faces = [self._matching(derivatives) for derivatives in by_axis]
        self.curves = self._matching(every)
        self._values = [(field, index) for field, index in every if not any(index)]

    def values(self, jumping: Container[int]) -> Continuity | None:
        """The fields themselves, but for some, on an interface that states the rest."""
        return self._matching(value for value in self._values if value[0] not in jumping)

    def _matching(self, derivatives: Iterable[tuple[int, MultiIndex]]) -> Continuity | None:
        problem, matched = self._problem, dict[str, Expression]()
        for field, index in derivatives:
            matched |= Expression.of_derivatives(field, [index], problem.vocabulary.stored)
        return Continuity(BETWEEN_CELLS, problem.domain, ("faces",), matched) if matched else None
