"""A user's number or function, bound to the names that it asks for."""

import copy
import inspect
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from flowpinn.derivatives import MultiIndex
from flowpinn.errors import FunctionError, ProblemError
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.portable import Portable
from flowpinn.problem.symbols import (
    Coefficient,
    Coordinate,
    Derived,
    FieldSymbol,
    Remote,
    State,
    Symbol,
    everywhere,
)
from flowpinn.transfer import OnOneDevice, to_device

Value: TypeAlias = float | Tensor | Callable[..., Any]

_RAISED = "the function raised "
_TORCH_ADVICE = (
    "\nIts arguments are tensors of shape (N,): write torch.sin for np.sin or math.sin, and "
    "torch.where for `if`."
)


@contextmanager
def error_context(subject: str) -> Iterator[None]:
    """Start the message of any `ProblemError` with what it concerns."""
    try:
        yield
    except ProblemError as error:
        raise type(error)(f"{subject}: {error}") from error.__cause__


@contextmanager
def as_raised() -> Iterator[None]:
    """Let the exception of a user's function out as it was raised, with a note of where.

    Once a problem has passed its checks, such an exception is no mistake in its statement.
    """
    try:
        yield
    except FunctionError as error:
        original = error.__cause__
        assert original is not None
        original.add_note(str(error).partition(_RAISED)[0] + "its function raised this.")
        raise original from original.__cause__


class _Scalar(Tensor):
    """An unknown. `math.sqrt(k)` would accept it as a float, and hide its slope from training.

    torch would also round it to float32 beside `torch.where(x < 0, 1.0, 2.0)`, as it is a scalar.
    """

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        singles = [type(arg) is Tensor and arg.dtype == torch.float32 for arg in args]
        if any(singles) and any(type(arg) is cls and arg.dtype == torch.float64 for arg in args):
            args = [
                arg.double() if single else arg for arg, single in zip(args, singles, strict=True)
            ]
        return super().__torch_function__(function, types, tuple(args), kwargs)

    def __float__(self) -> float:
        raise TypeError("an unknown must stay a tensor: write torch.sqrt(k), not math.sqrt(k)")


class Expression(Portable):
    """A number, or a function whose parameter names say which quantities it needs.

    The formula of each derived quantity that it asks for is taken into it, so that its `symbols`
    are only what a state holds. `aliases` give some names another meaning.
    """

    def __init__(
        self, value: Value, vocabulary: Vocabulary, aliases: Mapping[str, Symbol] | None = None
    ) -> None:
        self._value, self._holds_tensors, aliases = value, False, aliases or {}
        self.symbols: dict[str, Symbol] = {}
        formulas = dict[str, Expression]()
        for name in _parameter_names(value, vocabulary, aliases) if callable(value) else ():
            if name in aliases:  # under a key of its own, since a formula may ask for that name too
                formulas[name] = Expression.of_symbol(f"{name}°", aliases[name])
            elif isinstance(symbol := vocabulary.symbol(name), Derived):
                formulas[name] = vocabulary.formula(symbol)
            else:
                self.symbols[name] = symbol
        if formulas and callable(value):
            self._value = partial(_composed, value, [*self.symbols], formulas)
            self.symbols |= {
                key: s for each in formulas.values() for key, s in each.symbols.items()
            }

    @staticmethod
    def of(quantity: str | Value, vocabulary: Vocabulary) -> "Expression":
        """That of a name in quotes, or of a number or a function."""
        if isinstance(quantity, str):
            vocabulary.symbol(quantity)
            quantity = by_names([quantity], lambda value: value)
        return Expression(quantity, vocabulary)

    @staticmethod
    def of_symbol(key: str, symbol: Symbol) -> "Expression":
        return Expression.of_symbols({key: symbol}, lambda **arguments: arguments[key])

    @staticmethod
    def combined(function: Callable[..., Any], *parts: "Expression") -> "Expression":
        """A function of the values of other expressions, in order."""
        symbols = {key: symbol for part in parts for key, symbol in part.symbols.items()}
        return Expression.of_symbols(
            symbols, lambda **arguments: function(*(part.value_on(arguments) for part in parts))
        )

    @staticmethod
    def of_name(name: str, vocabulary: Vocabulary, less: float = 0.0) -> "Expression":
        """The quantity of that name, less a constant."""
        return Expression(by_names([name], lambda value: value - less), vocabulary)

    @staticmethod
    def of_symbols(symbols: Mapping[str, Symbol], function: Callable[..., Any]) -> "Expression":
        """A function that takes these quantities by keyword, whether or not they have names."""
        made = object.__new__(Expression)
        made._value, made._holds_tensors, made.symbols = function, False, dict(symbols)
        return made

    @staticmethod
    def of_derivatives(
        field: int, indices: Iterable[MultiIndex], vocabulary: Vocabulary
    ) -> dict[str, "Expression"]:
        """These derivatives of a field, by name."""
        names = (vocabulary.spell(field, index) for index in indices)
        return {name: Expression.of_name(name, vocabulary) for name in names}

    @property
    def field_symbols(self) -> list[FieldSymbol]:
        """Those that it reads, at its own point or at others."""
        return [s for s in everywhere(self.symbols.values()) if isinstance(s, FieldSymbol)]

    @property
    def remotes(self) -> list[Remote]:
        return [symbol for symbol in self.symbols.values() if isinstance(symbol, Remote)]

    @property
    def is_fixed(self) -> bool:
        """Whether it depends on the coordinates alone, so that training cannot change it."""
        return all(isinstance(symbol, Coordinate) for symbol in self.symbols.values())

    def through(
        self, caller: Callable[[Callable[..., Any], Mapping[str, Tensor]], Any]
    ) -> "Expression":
        """The same, but with its function and its arguments handed to `caller` to be called."""
        function, other = self._value, copy.copy(self)
        if callable(function):
            other._value = lambda **arguments: caller(function, arguments)
        return other

    def on(self, arguments: Mapping[str, Tensor]) -> Any:
        """Its value within another expression, among whose arguments are its own."""
        if not callable(self._value):
            return self._value
        return self._value(**{name: arguments[name] for name in self.symbols})

    def value_on(self, arguments: Mapping[str, Tensor]) -> Tensor:
        """The same as one tensor, from copies of the arguments, which it cannot then spoil."""
        value = self.on({key: arguments[key].clone() for key in self.symbols})
        if isinstance(value, Mapping | tuple | list) or value is None:
            raise ProblemError("a derived quantity must return one value per point")
        like = next(iter(arguments.values()), torch.empty(0, dtype=torch.float64))
        return value.to(like.dtype) if isinstance(value, Tensor) else to_device(value, like)

    def __call__(self, state: State) -> Any:
        """Whatever the function returns, unchecked."""
        if not callable(self._value):
            return self._value
        try:
            return self._call(self._value, state)
        except ImportError:  # no fault of the function
            raise
        except Exception as error:
            # These are what NumPy, math and `if` raise for a tensor.
            advice = _TORCH_ADVICE * isinstance(error, TypeError | ValueError | RuntimeError)
            advice *= not isinstance(error, ProblemError)
            # To follow torch's own advice would hide the dependence from the solver.
            cause = str(error).removesuffix(" Use tensor.detach().numpy() instead.")
            raise FunctionError(f"{_RAISED}{type(error).__name__}: {cause}{advice}") from error

    def _call(self, function: Callable[..., Any], state: State) -> Any:
        """The checks call on the CPU and training on the model's device, and a function may hold
        tensors on either. Watching its operations is slow, so only such a function pays for it."""
        if not self._holds_tensors:
            try:
                return function(**self._arguments(state))
            except RuntimeError as error:
                if "device" not in str(error):
                    raise
            self._holds_tensors = True
        arguments = self._arguments(state)
        with OnOneDevice(state.sample.points.device):
            return function(**arguments)

    def _arguments(self, state: State) -> dict[str, Tensor]:
        # Copies, so that `x -= 1` in a user's function cannot move the points.
        arguments = {name: symbol.read(state).clone() for name, symbol in self.symbols.items()}
        for name, symbol in self.symbols.items():
            if isinstance(symbol, Coefficient):
                arguments[name] = arguments[name].as_subclass(_Scalar)
        return arguments

    def at(self, points: Tensor) -> Tensor:
        """The `(N,)` value of an expression of the coordinates alone."""
        return self.column(State.of_points(points))

    def column(self, state: State) -> Tensor:
        """The one `(N,)` value of the expression."""
        return as_column(self(state), state)

    def columns(self, state: State) -> dict[str, Tensor]:
        """Its `(N,)` values by label, as `components` gives them."""
        return {label: as_column(part, state) for label, part in components(self(state)).items()}


def _composed(
    function: Callable[..., Any],
    names: Sequence[str],
    formulas: Mapping[str, Expression],
    /,
    **arguments: Tensor,
) -> Any:
    values = {name: formula.value_on(arguments) for name, formula in formulas.items()}
    return function(**values, **{name: arguments[name] for name in names})


def by_names(names: Sequence[str], function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A function that asks for these names, and hands them to `function` in that order."""

    def named(**values: Tensor) -> Tensor:
        return function(*(values[name] for name in names))

    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    named.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return named


def components(result: Any) -> dict[str, Any]:
    """Label the parts of a result: by key, by position, or "" for a single one."""
    if isinstance(result, Mapping):
        return {str(key): part for key, part in result.items()}
    if isinstance(result, tuple | list):
        return {str(at): part for at, part in enumerate(result)}
    return {"": result}


def titled(title: str, result: Any) -> dict[str, Any]:
    """The parts of a result as a figure or a file names them: "title", or "title_label"."""
    return {f"{title}_{key}" if key else title: part for key, part in components(result).items()}


def as_column(result: Any, state: State) -> Tensor:
    """Convert one value per point, or a scalar, to `(N,)` in the precision of the points."""
    points = state.sample.points
    if not isinstance(result, Tensor):
        if not isinstance(result, int | float | complex | np.number | np.ndarray):
            raise ProblemError(
                f"expected a number or a tensor of shape (N,), but got {type(result).__name__}."
                + (" Is a `return` missing?" if result is None else "")
            )
        result = torch.from_numpy(np.array(result))
    if result.is_complex():
        raise ProblemError(
            "expected real values, but got complex ones. "
            "Use one field for the real part and one for the imaginary part."
        )
    if result.shape not in ((), (1,), (len(points),)):
        raise ProblemError(
            f"expected one value per point, shape ({len(points)},), but got shape "
            f"{tuple(result.shape)}. Arguments have shape (N,): do not reshape them to (N, 1), "
            "and return a system as a tuple or a dict."
        )
    return to_device(result.as_subclass(Tensor), points).expand(len(points))


def _parameter_names(
    function: Callable[..., Any], vocabulary: Vocabulary, aliases: Container[str]
) -> list[str]:
    advice = "Name each argument, as in `lambda x: torch.sin(x)`."
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise ProblemError(f"{function!r} has no parameter names to read. {advice}") from None
    names = []
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ProblemError(f"the parameter `{parameter}` cannot be passed by name. {advice}")
        # A default under a name of the user's own, as in `lambda u_x, c=c`, is left alone.
        name = parameter.name
        if parameter.default is parameter.empty or name in vocabulary or name in aliases:
            names.append(name)
    return names
