"""The exponentials e^{λx} along one axis that solve the equations, linearised about constants."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from flowpinn.problem.constraints import Constraint, equation_order
from flowpinn.problem.symbols import State


def exponents(flat: Mapping[Constraint, State], axis: int) -> Tensor:
    """Each complex λ, with coefficients at their means. A lone zero if there are none to trust."""
    # A first guess may be wrong by any factor, and then so is every rate that it implies.
    equations = {c: state for c, state in flat.items() if c.is_equation and not c.has_unknowns}
    state = next(iter(flat.values()))
    axes, fields = state.sample.points.shape[1], state.stack.shape[2]
    orders = [equation_order(equations, field, axis) for field in range(fields)]
    none = torch.zeros(1, dtype=torch.complex128)
    if not any(orders) or (axes > 1 and fields > 1):  # one axis says little about such a system
        return none
    rows = [
        partials.mean(dim=1)[
            [sum(index) == index[axis] for index in equation.derivative_set.indices]
        ]
        for equation, state in equations.items()
        for _, partials in equation.linearise(state).values()
    ]
    slopes = torch.stack([functional.pad(r, (0, 0, 0, max(orders) + 1 - len(r))) for r in rows])
    return _roots(slopes, orders) if slopes.isfinite().all() else none


def _roots(slopes: Tensor, orders: list[int]) -> Tensor:
    """The exponents of Σ_kf slopes[:, k, f] ∂ᵏu_f = 0."""
    # The state holds each field's derivatives below its order; the equations give the next one.
    lower = [(k, field) for field, order in enumerate(orders) for k in range(order)]
    leading = torch.stack([slopes[:, order, field] for field, order in enumerate(orders)], dim=1)
    others = torch.stack([slopes[:, k, field] for k, field in lower], dim=1)
    units = leading.abs().amax(dim=1, keepdim=True)
    units = units.where(units > 0, 1)  # so that the pseudo-inverse drops no equation for its units
    highest = -(leading / units).pinverse() @ (others / units)
    shifts = torch.eye(len(lower), dtype=torch.float64).roll(1, dims=1)
    companion = [
        highest[f] if k + 1 == orders[f] else shifts[at] for at, (k, f) in enumerate(lower)
    ]
    return torch.linalg.eigvals(torch.stack(companion))
