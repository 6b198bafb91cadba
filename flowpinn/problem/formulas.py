"""Derived quantities as expressions, with their derivatives by the chain rule."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from flowpinn.derivatives.derivative_set import step_down
from flowpinn.errors import ProblemError
from flowpinn.problem.expression import Expression, components, error_context
from flowpinn.problem.symbols import Coordinate, Derivative, Derived, Normal, Remote, has_normals


class Formulas:
    """Makes the expression of each derived name when it is first asked for, so in any order."""

    def __init__(self, definitions: Mapping[str, Callable[[], Expression]]) -> None:
        self._definitions, self._made = definitions, dict[Derived, Expression]()
        self._begun: list[str] = []

    def __call__(self, symbol: Derived) -> Expression:
        if symbol not in self._made:
            self._made[symbol] = self._make(symbol)
        return self._made[symbol]

    def _make(self, symbol: Derived) -> Expression:
        name, (index, *others) = symbol.name, symbol.indices
        if others or symbol.is_normal:
            parts = [self(Derived(name, (each,))) for each in symbol.indices]
            if symbol.is_normal:
                axes = (each.index(1) for each in symbol.indices)
                normals = (Expression.of_symbol(f"n{axis}′", Normal(axis)) for axis in axes)
                pairs = zip(normals, parts, strict=True)
                parts = [Expression.combined(torch.mul, *pair) for pair in pairs]
            return Expression.combined(lambda *values: sum(values), *parts)
        if not any(index):
            return self._defined(name)
        lower, axis = step_down(index)
        if has_normals((base := self(Derived(name, (lower,)))).symbols.values()):
            raise ProblemError(f"{name!r} has a normal in it, and so no derivative.")
        return scalar_derivative(base, axis)

    def _defined(self, name: str) -> Expression:
        if name in self._begun:
            circle = " → ".join([*self._begun[self._begun.index(name) :], name])
            raise ProblemError(f"it is defined by itself: {circle}. Make one of them a field.")
        self._begun.append(name)
        try:
            with error_context(f"The quantity {name!r}"):
                return self._definitions[name]()
        finally:
            self._begun.pop()


def scalar_derivative(expression: Expression, axis: int) -> Expression:
    """The `total_derivative` of an expression with one value at each point, as another such."""
    slope = total_derivative(expression, axis)
    return Expression.of_symbols(slope.symbols, lambda **arguments: _only(slope.on(arguments)))


def _only(parts: Mapping[str, Any]) -> Any:
    if parts.keys() != {""}:
        raise ProblemError("a derived quantity must return one value per point")
    return parts[""]


def total_derivative(expression: Expression, axis: int) -> Expression:
    """d f / d x = ∂f/∂x + Σ ∂f/∂s · s_x, over the fields and derivatives s that f reads."""
    slopes: dict[str, str | None] = {}
    symbols = dict(expression.symbols)
    for name, symbol in expression.symbols.items():
        if isinstance(symbol, Derivative):
            slope = f"{name}′{axis}"  # no parameter can have this name
            while slope in expression.symbols:
                slope += f"″{axis}"
            slopes[name], symbols[slope] = slope, symbol.along(axis)
        elif symbol == Coordinate(axis):
            slopes[name] = None
        elif isinstance(symbol, Remote) and axis in symbol.axes:
            raise ProblemError(
                f"{symbol.name!r} cannot be differentiated. Put the derivative inside it, or make "
                "it a field of its own."
            )

    def derivative(**arguments: Tensor) -> dict[str, Any]:
        is_tracked = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.enable_grad():
            own = {name: arguments[name].clone() for name in expression.symbols}
            inputs = [own[name].requires_grad_() for name in slopes]
            # Copies again, since a function may change its arguments in place.
            parts = components(expression.on(own | {name: own[name].clone() for name in slopes}))
            partials = {label: _partials(part, inputs, is_tracked) for label, part in parts.items()}
        factors = [1 if slope is None else arguments[slope] for slope in slopes.values()]
        return {
            label: sum(
                p * factor for p, factor in zip(each, factors, strict=False) if p is not None
            )
            for label, each in partials.items()
        }

    return Expression.of_symbols(symbols, derivative)


def _partials(part: Any, inputs: Sequence[Tensor], is_tracked: bool) -> Sequence[Tensor | None]:
    if not isinstance(part, Tensor | int | float):
        raise TypeError(f"expected a number or a tensor, but it returned {type(part).__name__}")
    if isinstance(part, Tensor) and part.ndim and inputs and part.shape != inputs[0].shape:
        raise TypeError(f"expected one value per point, but it returned shape {tuple(part.shape)}")
    if not (inputs and isinstance(part, Tensor) and part.requires_grad):
        return ()
    return torch.autograd.grad(
        part.sum(), inputs, retain_graph=True, create_graph=is_tracked, allow_unused=True
    )
