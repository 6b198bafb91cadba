"""The linear operators through which alone a condition reads its highest derivatives.

`u_t + 50 * u_x` is one derivative along a direction, so a flow need not carry two.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from flowpinn.derivatives import DerivativeSet, MultiIndex, PooledDerivativeSet
from flowpinn.errors import FunctionError
from flowpinn.problem.constraints import Constraint, Residual
from flowpinn.problem.recorder import tensors_in
from flowpinn.problem.symbols import Derivative, FieldSymbol, State
from flowpinn.problem.trial import trial_state

Form: TypeAlias = Mapping[tuple[int, MultiIndex], float]
"""A sum of derivatives, as the weight of each (field, index)."""

_POINTS = 8
_ROUNDING = 1e-14  # by which two weights may differ and be the same
_TELLING = {"__bool__", "__int__", "__float__", "__index__", "__array__", "__contains__", "item"}
_TELLING |= {"tolist", "numpy"}
_TELLING |= {"equal", "allclose", "is_nonzero", "nonzero", "argwhere", "masked_select", "unique"}


@torch.no_grad()
def lean_derivative_set(constraint: Constraint) -> DerivativeSet:
    """The fewest streams that give its residuals, as its functions are now."""
    full = constraint.derivative_set
    highest = [i for i in full.indices if not any(_is_under(i, other) for other in full.indices)]
    if len(highest) < 2 or constraint.remotes:
        return full
    trial = trial_state(constraint, 1 + max(symbol.field for symbol in constraint.symbols), _POINTS)
    rows = defaultdict[tuple[int, int], np.ndarray](lambda: np.zeros(len(highest)))
    for number, form in enumerate(_forms(constraint, trial)):
        for (field, index), weight in form.items():
            if index in highest:
                rows[number, field][highest.index(index)] = weight
    columns = dict(zip(highest, np.reshape([*rows.values()], (-1, len(highest))).T, strict=True))
    weights = max((_multiples(column, columns) for column in columns.values()), key=len)
    units = constraint.domain.half_widths.tolist()
    if len(weights) < 2:
        return full
    pooled = PooledDerivativeSet(full, weights, units)
    return pooled if _agrees(constraint, trial, pooled) else full


def _agrees(constraint: Constraint, trial: State, pooled: PooledDerivativeSet) -> bool:
    """A check on the tracer, which cannot see into TorchScript or `torch.func`."""
    lean = replace(trial, derivative_set=pooled, stack=pooled.pool(trial.stack))
    try:
        apart, together = (torch.cat([*constraint.residuals(s).values()]) for s in (trial, lean))
    except FunctionError:  # training will meet it again, and say where
        return False
    return torch.allclose(apart, together, rtol=1e-9, atol=0)


def _is_under(index: MultiIndex, other: MultiIndex) -> bool:
    return index != other and all(a <= b for a, b in zip(index, other, strict=True))


def _multiples(
    column: np.ndarray, columns: Mapping[MultiIndex, np.ndarray]
) -> dict[MultiIndex, float]:
    """The derivatives whose weights are one multiple of these in every form, with that multiple."""
    if not (column.any() and np.isfinite(column).all()):
        return {}
    at = abs(column).argmax()
    ratios = {index: float(other[at] / column[at]) for index, other in columns.items()}
    return {
        index: ratio
        for index, ratio in ratios.items()
        if 0 < abs(ratio) < np.inf and np.allclose(columns[index], ratio * column, _ROUNDING, 0)
    }


def _forms(constraint: Constraint, trial: State) -> list[Form]:
    """Some that its residuals are functions of. Failing better, they are the names that it asks."""
    named = [form for symbol in constraint.symbols for form in _of_symbol(symbol)]
    if not isinstance(constraint, Residual):
        return named
    function, tracer = constraint.function, _Tracer()

    def traced(plain: Callable[..., Any], arguments: Mapping[str, Tensor]) -> Any:
        for name, symbol in function.symbols.items():
            if isinstance(symbol, Derivative):
                tracer.follow(arguments[name], *_of_symbol(symbol))
            elif isinstance(symbol, FieldSymbol):
                tracer.used += _of_symbol(symbol)
        with tracer:
            result = plain(**arguments)
        tracer.use([*result.values()] if isinstance(result, Mapping) else [result])
        return result

    try:
        function.through(traced)(trial)
    except FunctionError:
        return named
    return named if tracer.may_branch else tracer.used


def _of_symbol(symbol: FieldSymbol) -> list[Form]:
    parts = [(symbol.field, index) for index in symbol.indices]
    is_sum = isinstance(symbol, Derivative)
    return [dict.fromkeys(parts, 1.0)] if is_sum else [{part: 1.0} for part in parts]


class _Tracer(TorchFunctionMode):
    """Follows derivatives through sums, and through products with plain numbers.

    A form is `used` when any other operation reads it. So what is found holds for all values,
    unless Python has seen some, and `may_branch` on them.
    """

    def __init__(self) -> None:
        super().__init__()
        self.used: list[Form] = []
        self.may_branch = False
        self._forms: dict[int, tuple[Tensor, Form]] = {}  # held, so that no id is used again

    def follow(self, tensor: Tensor, form: Form) -> None:
        self._forms[id(tensor)] = tensor, form

    def use(self, values: Iterable[Any]) -> None:
        self.used += [form for each in tensors_in([*values]) if (form := self._form(each))]

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        self.may_branch |= _tells_values(name, args)
        factors = None if kwargs else _factors(name, args)
        if factors is None or not isinstance(result, Tensor):
            self.use([*args, *(kwargs or {}).values()])
            return result
        total = defaultdict[tuple[int, MultiIndex], float](float)
        for factor, argument in zip(factors, args, strict=True):
            for part, weight in self._form(argument).items():
                total[part] += factor * weight
        self.follow(result, total)
        return result

    def _form(self, value: Any) -> Form:
        return self._forms[id(value)][1] if id(value) in self._forms else {}


def _tells_values(name: str, args: tuple[Any, ...]) -> bool:
    """Whether Python could learn of a tensor's values from this operation's result or its shape."""
    if name == "__getitem__":
        return any(index.dtype == torch.bool for index in tensors_in(args[1:]))
    return name in _TELLING or (name == "where" and len(args) == 1)


def _factors(name: str, args: tuple[Any, ...]) -> tuple[float, ...] | None:
    """The factor of each argument, if the operation of that name is linear with constant ones."""
    match name, args:
        case "add" | "__add__" | "__radd__", (_, _):
            return 1, 1
        case "sub" | "__sub__", (_, _):
            return 1, -1
        case "rsub" | "__rsub__", (_, _):
            return -1, 1
        case "neg" | "__neg__", (_,):
            return (-1,)
        case "mul" | "__mul__" | "__rmul__", (_, int() | float() as number):
            return number, 0
        case "div" | "__truediv__", (_, int() | float() as number) if number:
            return 1 / number, 0
    return None
