"""Conservation laws that can form shocks, and the viscous problems whose limit they are.

Of all the weak solutions, that limit is the one that obeys the entropy condition.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet, unit_index
from flowpinn.geometry import BOUNDARY, TIME, Sample, Sampler, Stream, random_stream
from flowpinn.problem.balance import Balance, balances_in, summed
from flowpinn.problem.conditions import Conservation, Neumann
from flowpinn.problem.constraints import Constraint, equations_in
from flowpinn.problem.context import Context
from flowpinn.problem.expression import Expression, components
from flowpinn.problem.formulas import total_derivative
from flowpinn.problem.problem import Problem
from flowpinn.problem.symbols import State
from flowpinn.problem.trial import trial_state
from flowpinn.problem.windows import obstacle_to_marching

_POINTS = 16
_SLOW = 1e-2  # of the width: a wave that gets less far in the whole span is taken to stand


def inviscid_laws(problem: Problem) -> list[Balance]:
    """The laws in which nothing smooths a front, if a march could add a viscosity to them.

    It cannot where an interface is stated, since what that matches would lack the viscous flux.
    """
    is_divided = problem.partition or any(each.is_stated for each in problem.interfaces)
    if obstacle_to_marching(problem) or is_divided:
        return []
    laws, time = balances_in(problem.constraints), problem.axes.index(TIME)
    relations = [each for each in equations_in(problem.constraints) if not each.orders]
    # Any other field in a flux, such as q = -k u_x, may stand for a derivative.
    states = _fields(law.fluxes[time] for law in laws if time in law.fluxes)
    states |= {symbol.field for relation in relations for symbol in relation.symbols}
    return [
        law
        for law in laws
        if time in law.fluxes and _is_hyperbolic(law) and _fields(law.fluxes.values()) <= states
    ]


def shock_advice(problem: Problem, on_patches: bool) -> str:
    """What to try, if a shock could be why a problem is not solved."""
    if on_patches and inviscid_laws(problem):
        return ""
    suspects = filter(_is_hyperbolic, equations_in(problem.constraints))
    match next((each for each in suspects if _steepens(each, len(problem.fields))), None):
        case None:
            return ""
        case Balance():
            return "if a shock forms, add a small viscosity to the flux"
    return "if a shock forms, its speed depends on what is conserved: state fp.Conservation"


def bare_inflow(problem: Problem, state_at: Callable[[Sample, DerivativeSet], State]) -> str | None:
    """A wall through which more waves enter than it has conditions, if there is one.

    The slope that `with_viscosity` gives it would then choose one of many solutions.
    """
    domain, fields, time = problem.domain, len(problem.fields), problem.axes.index(TIME)
    slowest = _SLOW * domain.half_widths[1 - time] / domain.half_widths[time]
    for wall in domain.boundaries[BOUNDARY]:
        there = [each for each in problem.constraints if wall in each.region]
        given = sum(len(each.residuals(trial_state(each, fields, _POINTS))) for each in there)
        sample = domain.sample((wall,), _POINTS, Sampler(random_stream(Stream.PROBE)))
        outwards = _speeds(problem, sample, state_at) * sample.normals[:, 1 - time, None]
        if ((outwards < -slowest).sum(dim=1) > given).any():
            return wall
    return None


def _speeds(
    problem: Problem, sample: Sample, state_at: Callable[[Sample, DerivativeSet], State]
) -> Tensor:
    """Those of the characteristics, `(N, fields)`: the eigenvalues of A⁻¹B in A u_t + B u_x."""
    time, rows = problem.axes.index(TIME), list[Tensor]()
    for equation in equations_in(problem.constraints):
        # An algebraic relation holds for the rates too.
        indices = [unit_index(2, time, bool(equation.orders)), unit_index(2, 1 - time)]
        streams = DerivativeSet(2, [*indices, *equation.derivative_set.indices])
        terms = equation.linearise(state_at(sample, streams)).values()
        rows += [partials[[streams.stream[index] for index in indices]] for _, partials in terms]
    inertia, transport = torch.stack(rows, dim=2).cpu().nan_to_num(0, 0, 0)
    return torch.linalg.eigvals(torch.linalg.pinv(inertia) @ transport).real


def with_viscosity(problem: Problem, viscosity: float) -> Problem:
    """Each inviscid flux less `viscosity` times the slope of its density.

    Where a wall says nothing of a field, its slope there is zero, so nothing more passes through.
    """
    laws, conditions = inviscid_laws(problem), dict(problem.conditions)
    conditions |= {law.name: _Viscous(law, viscosity) for law in laws}
    time = problem.axes.index(TIME)
    diffusing = _fields(law.fluxes[time] for law in laws)
    for wall in problem.domain.boundaries[BOUNDARY]:
        held = {s.field for c in problem.constraints if wall in c.region for s in c.symbols}
        if free := [problem.fields[field] for field in sorted(diffusing - held)]:
            conditions[f"open at {wall}"] = Neumann(wall, **dict.fromkeys(free, 0))
    return replace(problem, conditions=conditions)


@dataclass
class _Viscous(Conservation):
    law: Balance
    viscosity: float

    def bind(self, name: str, context: Context) -> Balance:
        fluxes, time = dict(self.law.fluxes), context.domain.axes.index(TIME)
        for axis in fluxes.keys() - {time}:
            fluxes[axis] = self._less(fluxes[axis], total_derivative(fluxes[time], axis))
        return Balance(name, context.domain, fluxes, self.law.source)

    def _less(self, flux: Expression, slope: Expression) -> Expression:
        def viscous(**arguments: Tensor) -> dict[str, Any]:
            terms = ((-self.viscosity, slope), (1, flux))
            return summed((factor, components(term.on(arguments))) for factor, term in terms)

        return Expression.of_symbols(flux.symbols | slope.symbols, viscous)


def _fields(functions: Iterable[Expression]) -> set[int]:
    return {symbol.field for function in functions for symbol in function.field_symbols}


def _is_hyperbolic(equation: Constraint) -> bool:
    """Whether it is of first order, both in time and in space."""
    axes = {equation.domain.axes[axis] for _, axis in equation.orders}
    return equation.derivative_set.order == 1 and TIME in axes and len(axes) > 1


def _steepens(equation: Constraint, fields: int) -> bool:
    """Whether the coefficients of its derivatives depend on the fields."""
    state = trial_state(equation, fields, _POINTS)
    first, second = (
        torch.stack([partials[1:] for _, partials in equation.linearise(each).values()])
        for each in (state, replace(state, stack=state.stack.flip(1)))
    )
    return not torch.allclose(first, second, atol=0)
