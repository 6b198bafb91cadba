"""Conservation laws that can form shocks, and the viscous problems whose limit they are.

Of all the weak solutions, that limit is the one that obeys the entropy condition.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from flowpinn.geometry import BOUNDARY, TIME
from flowpinn.problem.balance import Balance, balances_in, summed, total_derivative
from flowpinn.problem.conditions import Conservation, Context, Neumann
from flowpinn.problem.constraints import Constraint, equations_in
from flowpinn.problem.expression import Expression, components
from flowpinn.problem.problem import Problem
from flowpinn.problem.trial import trial_state
from flowpinn.problem.windows import obstacle_to_marching

_POINTS = 16


def inviscid_laws(problem: Problem) -> list[Balance]:
    """The laws in time whose fluxes read no derivative, so that nothing smooths a front."""
    laws = balances_in(problem.constraints)
    time = problem.axes.index(TIME) if TIME in problem.axes else None
    densities = [flux for law in laws for axis, flux in law.fluxes.items() if axis == time]
    relations = [each for each in equations_in(problem.constraints) if not each.orders]
    # Any other field in a flux, such as q = -k u_x, may stand for a derivative.
    states = {symbol.field for density in densities for symbol in density.field_symbols}
    states |= {symbol.field for relation in relations for symbol in relation.symbols}
    return [
        law
        for law in laws
        if time in law.fluxes and _is_hyperbolic(law) and {s.field for s in law.symbols} <= states
    ]


def shock_advice(problem: Problem, on_patches: bool) -> str:
    """What to try, if a shock could be why a problem is not solved."""
    if inviscid_laws(problem):
        is_captured = on_patches and not obstacle_to_marching(problem)
        return "" if is_captured else "if a shock forms, add a small viscosity to the flux"
    suspects = filter(_is_hyperbolic, equations_in(problem.constraints))
    if any(_steepens(equation, len(problem.fields)) for equation in suspects):
        return "if a shock forms, its speed depends on what is conserved: state fp.Conservation"
    return ""


def with_viscosity(problem: Problem, viscosity: float) -> Problem:
    """Each inviscid flux less `viscosity` times the slope of its density.

    Where a wall says nothing of a field, its slope there is zero, so nothing more passes through.
    """
    laws, conditions = inviscid_laws(problem), dict(problem.conditions)
    conditions |= {law.name: _Viscous(law, viscosity) for law in laws}
    time = problem.axes.index(TIME)
    diffusing = {symbol.field for law in laws for symbol in law.fluxes[time].field_symbols}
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
