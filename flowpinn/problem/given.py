"""The values that a problem's conditions give outright, as functions of the coordinates."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet, MultiIndex, nested_derivatives
from flowpinn.geometry import START, TIME, Sample
from flowpinn.problem.constraints import Constraint, Prescribed
from flowpinn.problem.expression import Expression
from flowpinn.problem.symbols import Derivative, State

if TYPE_CHECKING:
    from flowpinn.problem.problem import Problem


@dataclass(frozen=True)
class Given:
    """A value that a condition states outright, which scales and hard constraints can use.

    On the region of `constraint`, derivative `index` of `field` equals `value`.
    """

    constraint: Prescribed
    field: int
    index: MultiIndex
    value: Expression

    @property
    def exact(self) -> bool:
        """Whether a model may build it in."""
        is_whole = self.constraint.parts is None and not self.constraint.masks
        return self.constraint.exact and is_whole and self.value.is_fixed


def given_values(constraints: Iterable[Constraint]) -> list[Given]:
    return [
        Given(constraint, symbol.field, symbol.indices[0], value)
        for constraint in constraints
        if isinstance(constraint, Prescribed)
        for symbol, value in constraint.targets.values()
        if isinstance(symbol, Derivative) and len(symbol.indices) == 1 and not value.field_symbols
    ]


def least_sizes(problem: "Problem") -> Tensor:
    """For each field, the size below which values that were handed over have no detail."""
    handed = (c.least_sizes for c in problem.constraints if isinstance(c, Prescribed))
    none = torch.zeros(len(problem.fields), dtype=torch.float64)
    return next((sizes for sizes in handed if sizes is not None), none)


def flat_state(sample: Sample, derivative_set: DerivativeSet, levels: Tensor) -> State:
    """The state of fields that are constant at `levels`."""
    stack = levels.new_zeros(len(derivative_set), len(sample.points), len(levels))
    stack[0] = levels
    return State(sample, derivative_set, stack)


def initial_state(
    problem: "Problem", sample: Sample, derivative_set: DerivativeSet, levels: Tensor
) -> State:
    """The initial values with their derivatives in space; what is not given is left flat."""
    state = flat_state(sample, derivative_set, levels)
    time = problem.axes.index(TIME)
    for given in given_values(problem.constraints):
        if START in given.constraint.region and sum(given.index) == given.index[time]:
            stack = _with_derivatives(given.value, sample.points, derivative_set)
            for stream, index in enumerate(derivative_set.indices):
                if index[time] == given.index[time]:
                    in_space = (*index[:time], 0, *index[time + 1 :])
                    state.stack[stream, :, given.field] = stack[derivative_set.stream[in_space]]
    return state


def _with_derivatives(value: Expression, points: Tensor, derivative_set: DerivativeSet) -> Tensor:
    with torch.no_grad():
        return nested_derivatives(lambda x: value.at(x)[:, None], points, derivative_set).detach()[
            ..., 0
        ]
