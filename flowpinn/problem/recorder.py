"""Watching a user's function, to record the quantities on whose signs it switches."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from flowpinn.problem.operations import EFFECTS, Effect, Switching, canonical, switchings
from flowpinn.problem.symbols import Coordinate, Symbol
from flowpinn.problem.zeros import Thresholds

# What a tensor was computed from is a set of bits: these two, one for each axis, and then one for
# each switch. A comparison's result does not vary, as it changes only at a switch already recorded.
_TRAINED, _VARIES, _FIRST_AXIS = 1, 2, 2

# These read only the shape or the type of a tensor, or of any tensor but the first.
_BLANK = {f"{fill}_like" for fill in ("zeros", "ones", "full", "empty")}
_BLANK |= {f"new_{fill}" for fill in ("zeros", "ones", "full", "empty", "tensor")}
_LIKE_OTHER = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
_LEAVING = {"numpy", "array", "tolist"}
_UNWRAPPED = {"abs", "absolute", "square", "pow", "remainder", "mod"}


class RecordedSwitch(NamedTuple):
    """One switch: it lies where a column of `values` `(N, K)` passes one of the `thresholds`.

    `axes` are the coordinates that the values were computed from, and `dimension` is the one along
    which the points lay in the user's own tensor.
    """

    values: Tensor
    thresholds: Thresholds
    axes: tuple[int, ...]
    dimension: int


class Enough(BaseException):
    """Ends a function once the wanted switches are recorded. No `except Exception` stops it."""


class _Making(NamedTuple):
    """The operation that gave a tensor: a function of `argument`, and perhaps of a number."""

    name: str
    argument: Tensor
    version: int
    number: float | None


class _Origin(NamedTuple):
    """A tensor's bits, the mask of `rows` if it covers only some points, and how it was made."""

    bits: int = 0
    rows: Tensor | None = None
    making: _Making | None = None


_CONSTANT = _Origin()


class Recorder(TorchFunctionMode):
    """Within it, each switch that depends on the coordinates alone is added to `readings`.

    They are numbered in the order in which the function meets them, and one that has no value at
    each of the `count` points is None. Given the `dimensions` of some by number, it reads only
    those, and raises `Enough` after the last.
    """

    def __init__(self, count: int, axes: int, dimensions: Mapping[int, int] | None = None) -> None:
        super().__init__()
        self.readings: list[RecordedSwitch | None] = []
        self._count, self._axes, self._dimensions = count, axes, dimensions
        self._origins: dict[int, tuple[weakref.ref[Tensor], _Origin]] = {}
        self._escaped = self._folds = self._absorbed = 0

    def follow(self, tensor: Tensor, symbol: Symbol) -> None:
        """Say which quantity an argument of the function is."""
        if isinstance(symbol, Coordinate):
            self._note(tensor, _Origin(_VARIES | 1 << _FIRST_AXIS + symbol.axis))
        else:
            self._note(tensor, _Origin(_TRAINED))

    def hidden(self, results: Sequence[Any]) -> set[int]:
        """The numbers of the folds that reach these results only through a later step.

        The result of `abs(t - 3) < 1` is as smooth at t = 3 as anywhere.
        """
        bits = self._absorbed & ~self._merged(results).bits & ~self._escaped
        return {at for at in range(len(self.readings)) if bits & self._bit(at)}

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "").strip("_")
        operands = args[:1] if name in _LIKE_OTHER else (*args, *kwargs.values())
        bits, rows, _ = self._merged(operands)
        if not bits or name in _BLANK:
            return function(*args, **kwargs)
        making = None
        if bits & _VARIES and not bits & _TRAINED:
            bits, making = self._watch(bits, rows, *canonical(name, args, kwargs))
        if name in _LEAVING:
            self._escaped |= bits
        elif name == "getitem" and self._is_mask(args[1]):
            rows = args[1]
        result = function(*args, **kwargs)
        if name == "setitem":
            self._note(args[0], _Origin(bits, self._origin(args[0]).rows))
        for tensor in tensors_in([result]):
            self._note(tensor, _Origin(bits, rows, making))
        return result

    def _watch(
        self,
        bits: int,
        rows: Tensor | None,
        name: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> tuple[int, _Making | None]:
        """Record an operation's switches. Returns the bits of its result, and how that is made."""
        making = None
        if name in _UNWRAPPED and args and isinstance(args[0], Tensor):
            number = args[1] if args[1:] and isinstance(args[1], int | float) else None
            making = _Making(name, args[0], args[0]._version, number)
        if (effect := EFFECTS.get(name)) is None:
            return bits, making
        axes = tuple(axis for axis in range(self._axes) if bits >> _FIRST_AXIS + axis & 1)
        for switching in switchings(name, args, kwargs):
            # Against a constant, a maximum lies level, and a later comparison may tie with that.
            if effect is Effect.FOLDS and (
                not isinstance(switching.right, Tensor) or self._origin(switching.right).bits
            ):
                self._folds |= self._bit(len(self.readings))
            bits |= self._bit(len(self.readings))
            self.readings.append(self._reading(switching, axes, rows))
            if self._dimensions and len(self.readings) > max(self._dimensions):
                raise Enough
        if effect is Effect.STEPS:
            self._absorbed |= bits & self._folds
            bits &= ~(_VARIES | self._folds)
        return bits, making

    def _reading(
        self, switching: Switching, axes: tuple[int, ...], rows: Tensor | None
    ) -> RecordedSwitch | None:
        if self._dimensions is not None and len(self.readings) not in self._dimensions:
            return None
        values, thresholds = self._against_thresholds(switching)
        if rows is not None and values.shape[:1] == (int(rows.sum()),):
            blank = values.new_full((self._count, *values.shape[1:]), torch.nan)
            values = blank.index_put((rows,), values)
        found = [at for at, size in enumerate(values.shape) if size == self._count]
        if self._dimensions is not None:
            found = [at for at in found if at == self._dimensions[len(self.readings)]]
        if not found or not values.is_floating_point() or not values.numel():
            return None
        table = values.as_subclass(Tensor).movedim(found[0], 0).reshape(self._count, -1)
        return RecordedSwitch(table.cpu().to(torch.float64, copy=True), thresholds, axes, found[0])

    def _against_thresholds(self, switching: Switching) -> tuple[Tensor, Thresholds]:
        """A constant side is kept apart, since subtracting it could round the other away."""
        left, right, table = switching
        if right is None:
            return left, Thresholds(None)
        if not table and not self._origin(left).bits and self._origin(right).bits:
            left, right = right, left
        if not self._origin(right).bits:
            levels = torch.as_tensor(right, dtype=torch.float64, device="cpu").detach().numpy()
            if levels.size == 1:
                return self._unwrapped(left, levels.item())
            if table or (left.numel() == self._count and left.shape != levels.shape):
                return left, Thresholds(np.unique(levels))
        return left.new_empty(0) if table else left - right, Thresholds(np.zeros(1))

    def _unwrapped(self, values: Tensor, level: float) -> tuple[Tensor, Thresholds]:
        """Write |a| = c as a = ±c, and likewise a² and a % m, which no grid is too coarse for."""
        making = self._origin(values).making
        if making and level > 0 and making.argument._version == making.version:
            name, argument, _, number = making
            if name in ("abs", "absolute"):
                return argument, Thresholds(np.array([-level, level]))
            if name == "square" or (name == "pow" and number == 2):
                return argument, Thresholds(np.sqrt(level) * np.array([-1, 1]))
            if name in ("remainder", "mod") and number and level < number:
                return (argument - level) / number, Thresholds(None)
        return values, Thresholds(np.array([level]))

    def _bit(self, number: int) -> int:
        return 1 << _FIRST_AXIS + self._axes + number

    def _is_mask(self, index: Any) -> bool:
        is_boolean = isinstance(index, Tensor) and index.dtype == torch.bool
        return is_boolean and index.shape == (self._count,)

    def _note(self, tensor: Tensor, origin: _Origin) -> None:
        self._origins[id(tensor)] = weakref.ref(tensor), origin

    def _origin(self, value: Any) -> _Origin:
        if (entry := self._origins.get(id(value))) and entry[0]() is value:
            return entry[1]
        # What comes back from NumPy with a value for each point depends on all that went there.
        if self._escaped and isinstance(value, Tensor) and value.shape[:1] == (self._count,):
            return _Origin(self._escaped)
        return _CONSTANT

    def _merged(self, operands: Sequence[Any]) -> _Origin:
        bits, rows = 0, None
        for origin in map(self._origin, tensors_in(operands)):
            bits |= origin.bits
            rows = origin.rows if rows is None else rows
        return _Origin(bits, rows)


def tensors_in(values: Sequence[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)
