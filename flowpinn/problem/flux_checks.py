"""The check that the chain rule sees all that a flux does.

A jump has no slope, so one that is not on an interface would drop out of the law in silence. So
would a coefficient that autograd cannot follow.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from flowpinn.errors import FunctionError, ProblemError
from flowpinn.problem.balance import Balance, balances_in
from flowpinn.problem.context import Context
from flowpinn.problem.crossings import LEAST_JUMP
from flowpinn.problem.expression import Expression, error_context
from flowpinn.problem.formulas import total_derivative
from flowpinn.problem.interfaces import InterfaceConstraint
from flowpinn.problem.symbols import Coordinate, Derivative, State
from flowpinn.problem.trial import trial_state

_INTERVALS, _LINES = 1024, 8
_DECADES = 9  # on each side of 1, and with either sign, over which a field is tried
# Halvings that take an interval to a thousand times rounding or more.
_OF_COORDINATE, _OF_FIELD = 20, 40
# Over four more, a jump keeps its size, while even a fourth root loses half of it.
_CLOSER, _ALIKE = 4, 1.4
_STEP, _WRONG_SLOPE = 1e-6, 0.1  # in half widths; and the share by which a slope may then be off


@torch.no_grad()
def check_fluxes(context: Context, interfaces: Sequence[InterfaceConstraint]) -> None:
    for balance in balances_in(context.equations):
        trial = trial_state(balance, len(context.vocabulary.fields), _LINES)
        trial = trial.rows(torch.arange(_INTERVALS) % trial.stack.shape[1])
        for axis, flux in balance.fluxes.items():
            for name, symbol in flux.symbols.items():
                # A function may refuse made-up fields, or points just outside the domain.
                with error_context(f"Condition {balance.name!r}"), suppress(FunctionError):
                    if isinstance(symbol, Derivative):
                        _check_field(flux, name, trial)
                    elif symbol == Coordinate(axis):
                        _check_slope(balance, axis, name, trial)
                        _check_coordinate(balance, axis, name, trial, interfaces)


def _check_field(flux: Expression, name: str, trial: State) -> None:
    sizes = torch.logspace(-_DECADES, _DECADES, _INTERVALS // 2, dtype=torch.float64)
    ends = torch.cat([-sizes.flip(0), sizes.new_zeros(1), sizes]).unfold(0, 2, 1).T
    _, found = _jumps(_varying(flux, name, trial), ends, _OF_FIELD, _size(flux, trial))
    for place in found[0, :1].tolist():
        raise ProblemError(
            f"a flux or the density jumps at {name}={round(place, _DECADES) + 0:.6g}, where no "
            "derivative would show it. Spread that step over a narrow range, with torch.tanh."
        )


def _check_slope(balance: Balance, axis: int, name: str, trial: State) -> None:
    flux, step = balance.fluxes[axis], _STEP * balance.domain.half_widths[axis]
    function, middles = _varying(flux, name, trial), trial.sample.points[:, axis]
    rises = function(middles + step) - function(middles - step)
    derivative = total_derivative(flux, axis)
    still = dict.fromkeys(derivative.symbols.keys() - flux.symbols.keys(), 0)
    slopes = _table(derivative.through(lambda plain, given: plain(**{**given, **still})), trial)
    is_seen = rises.abs() > _STEP * LEAST_JUMP * _size(flux, trial)
    is_wrong = is_seen & ((2 * step * slopes - rises).abs() > _WRONG_SLOPE * rises.abs())
    if (2 * is_wrong.sum(dim=0) > is_seen.sum(dim=0).clamp(min=2 * _INTERVALS // _LINES)).any():
        raise ProblemError(
            f"a flux or the density changes with {name}, but autograd cannot see how. Write it in "
            f"torch operations, without detach or NumPy on {name}."
        )


def _check_coordinate(
    balance: Balance, axis: int, name: str, trial: State, interfaces: Sequence[InterfaceConstraint]
) -> None:
    domain, flux = balance.domain, balance.fluxes[axis]
    nodes = torch.linspace(*domain.inner_ends(axis), _INTERVALS // _LINES + 1, dtype=torch.float64)
    ends = nodes.unfold(0, 2, 1).T.repeat_interleave(_LINES, dim=1)
    sides = trial.sample.points.repeat(2, 1, 1)
    sides[..., axis] = ends
    is_inside = domain.contains(sides[0]) & domain.contains(sides[1])
    function, size = _varying(flux, name, trial.rows(is_inside)), _size(flux, trial)
    rows, found = _jumps(function, ends[:, is_inside], _OF_COORDINATE, size)
    sides = sides[:, is_inside][:, rows]
    sides[..., axis] = found
    for interface in interfaces if len(rows) else ():
        sides = sides[:, interface.level.at(sides[0]) * interface.level.at(sides[1]) > 0]
    for point in sides[0][domain.contains(sides[0])][:1]:
        raise ProblemError(
            f"a flux or the density jumps at {domain.describe(point)}, on a surface that cannot "
            "be traced. Write the jump with torch.where on the coordinates, and not in NumPy."
        )


def _jumps(
    function: Callable[[Tensor], Tensor], ends: Tensor, halvings: int, size: Tensor
) -> tuple[Tensor, Tensor]:
    """Which of the intervals `(2, N)` hold a jump of some column, and tight ends around each."""
    values, rises = torch.stack([*map(function, ends)]), []
    for count in (halvings, _CLOSER):
        for _ in range(count):
            between = function(middles := ends.mean(dim=0))
            shares = ((values - between).abs() / (values.abs().sum(dim=0) + size)).nan_to_num(0)
            is_kept = torch.arange(2)[:, None] == shares.amax(dim=2).argmax(dim=0)
            ends, values = ends.where(is_kept, middles), values.where(is_kept[..., None], between)
        rises.append(values.diff(dim=0)[0].abs())
    far, close = rises
    is_large = close > LEAST_JUMP * values.abs().amax(dim=0).maximum(size)
    (rows,) = torch.where((is_large & (close < _ALIKE * far) & (far < _ALIKE * close)).any(dim=1))
    return rows, ends[:, rows]


def _varying(flux: Expression, name: str, state: State) -> Callable[[Tensor], Tensor]:
    """The flux's columns as a function of one of its arguments."""
    return lambda values: _table(
        flux.through(lambda plain, given: plain(**{**given, name: values.clone()})), state
    )


def _table(function: Expression, state: State) -> Tensor:
    return torch.stack([*function.columns(state).values()], dim=1)


def _size(flux: Expression, trial: State) -> Tensor:
    return _table(flux, trial).nan_to_num(0, 0, 0).abs().amax(dim=0)
