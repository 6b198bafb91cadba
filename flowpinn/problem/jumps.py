"""The check that a coefficient which jumps comes with a statement of what stays continuous."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from flowpinn.derivatives import MultiIndex
from flowpinn.errors import ProblemError
from flowpinn.geometry.solids.charts import Array
from flowpinn.problem.breaks import Break
from flowpinn.problem.constraints import Residual
from flowpinn.problem.crossings import LEAST_JUMP, Crossings
from flowpinn.problem.problem import Problem
from flowpinn.problem.symbols import State

_APART = 0.01  # unknowns are moved by up to this share, as two materials may have the same guess
_ACROSS = 1e-6  # a unit normal with a smaller component along an axis does not cross it


@torch.inference_mode(False)
def check_jumps(problem: Problem) -> None:
    """Refuse an equation in which a highest derivative has a coefficient that jumps.

    `k(x) * u_xx` keeps the slope continuous where k jumps, whereas (k u')' keeps the flux so, and
    the two have different solutions. An `Interface` there or `pointwise=True` says which is meant.
    """
    for equation in problem.constraints:
        if not isinstance(equation, Residual) or not equation.is_equation or equation.pointwise:
            continue
        if equation.derivative_set.order >= 2 and problem.switches(equation):
            _check_equation(problem, equation)


def _check_equation(problem: Problem, equation: Residual) -> None:
    leading = _leading_derivatives(problem, equation)
    if not leading:
        return
    streams = [equation.derivative_set.stream[index] for _, index in leading]
    fields, crossed = [field for field, _ in leading], np.array([*leading.values()])
    guesses = torch.tensor([*problem.vocabulary.guesses.values()], dtype=torch.float64)
    shares = _APART * torch.linspace(0.5, 1, len(guesses), dtype=torch.float64)
    unknowns = guesses + shares * guesses.where(guesses != 0, 1)

    def coefficients(state: State) -> Tensor:
        terms = equation.linearise(replace(state, unknowns=unknowns)).values()
        return torch.cat([partials[streams, :, fields].T for _, partials in terms], dim=1)

    stated = [interface for interface in problem.interfaces if interface.is_stated]
    crossings = Crossings(equation, problem.switches(equation), len(problem.fields), stated)
    for points, normals in _places(crossings):
        jumps, sizes = crossings.jumps(coefficients, points[:, None], normals[:, None])
        jumping = (jumps > LEAST_JUMP * sizes).reshape(len(points), -1, len(leading)).any(axis=1)
        across = abs(normals) > _ACROSS
        for row, column in np.argwhere(jumping & (across @ crossed.T))[:1]:
            name = problem.vocabulary.spell(*list(leading)[column])
            if across[row].sum() == 1:
                axis = across[row].argmax()
                place = f"at {Break(problem.axes[axis], points[row, axis])}"
            else:
                point = problem.domain.describe(torch.from_numpy(points[row]))
                place = f"across a surface through {point}"
            raise ProblemError(
                f"Condition {equation.name!r}: the coefficient of {name} jumps {place}. As it is "
                "written, the slope is continuous there and the flux is not. Say which is meant: "
                "state the law by its flux, with fp.Conservation; or add fp.Interface(level, "
                "flux=…) with a level that is zero there; or make the flux a field, as in "
                "(q - k * u_x, q_x); or, if the equation is meant as written, pass pointwise=True "
                "to fp.Equation."
            )


def _leading_derivatives(
    problem: Problem, equation: Residual
) -> dict[tuple[int, MultiIndex], list[bool]]:
    """By (field, index), the axes across which a derivative's coefficient must not jump.

    A jump in the density before u_tt, across x, changes no flux. One before u_xy does.
    """
    found, in_space = {}, [axis in problem.domain.space_axes for axis in problem.axes]
    for field, index in dict.fromkeys((s.field, i) for s in equation.symbols for i in s.indices):
        spatial = all(space or not order for space, order in zip(in_space, index, strict=True))
        crossed = [
            order > 0 and 2 <= equation.orders[field, axis] <= (sum(index) if spatial else order)
            for axis, order in enumerate(index)
        ]
        if any(crossed):
            found[field, index] = crossed
    return found


def _places(crossings: Crossings) -> Iterator[tuple[Array, Array]]:
    """Points `(N, axes)` on the switches with their unit normals, for planes and then curves."""
    for axis in crossings.axes:
        if len(positions := crossings.planes(axis)):
            points = np.concatenate(crossings.on_lines(axis, positions))
            yield points, np.eye(points.shape[1])[[axis] * len(points)]
    for _, points, normals in crossings.curves():
        yield points, normals
