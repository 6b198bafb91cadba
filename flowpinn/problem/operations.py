"""The operations of torch that are not smooth, and where each of them switches."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch import Tensor

_MOST_RIVALS = 8  # a maximum over more entries has too many pairs to follow


class Effect(Enum):
    """What an operation makes of a smooth argument."""

    STEPS = auto()  # constant between its switches, as a comparison is
    BREAKS = auto()  # it jumps, as a remainder does, or lies level on one side, as a clamp does
    FOLDS = auto()  # it only changes its slope, as an absolute value does


class Switching(NamedTuple):
    """An operation switches where `left` passes `right`, or with None any whole number.

    If `right` is a `table`, each of its entries applies to each entry of `left`.
    """

    left: Any
    right: Any
    table: bool = False


def switchings(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Switching]:
    """Those of a call to the operation of that name, which must be one of `EFFECTS`."""
    return _RULES[name](*args, **kwargs)


# The parameters of these rules have torch's names, since a caller may pass any by keyword.


def _at_zero(input: Tensor, *_: Any, **__: Any) -> list[Switching]:
    return [Switching(input, 0)]


def _at_other(input: Any, other: Any, **_: Any) -> list[Switching]:
    return [Switching(input, other)]


def _copysign(input: Tensor, other: Any, **_: Any) -> list[Switching]:
    return [Switching(input, 0), Switching(other, 0)]


def _clamp(input: Tensor, min: Any = None, max: Any = None, **_: Any) -> list[Switching]:
    return [Switching(input, end) for end in (min, max) if end is not None]


def _hardtanh(
    input: Tensor, min_val: float = -1, max_val: float = 1, *_: Any, **__: Any
) -> list[Switching]:
    return _clamp(input, min_val, max_val)


def _extreme(
    input: Tensor, dim: Any = None, *_: Any, other: Any = None, **kwargs: Any
) -> list[Switching]:
    """`max` and its like take either a second tensor or a dimension of the first."""
    other = kwargs.get("axis", dim) if other is None else other
    if isinstance(other, Tensor):
        return [Switching(input, other)]
    if not isinstance(other, int) or not input.ndim or input.shape[other] > _MOST_RIVALS:
        return []
    return [Switching(*pair) for pair in combinations(input.unbind(other), 2)]


def _at_integers(input: Tensor, **_: Any) -> list[Switching]:
    return [Switching(input, None)]


def _round(input: Tensor, decimals: int = 0, **_: Any) -> list[Switching]:
    return [Switching(input * 10.0**decimals + 0.5, None)]


def _quotient(input: Any, other: Any, **_: Any) -> list[Switching]:
    return [Switching(input / other, None)]


def _bucketize(input: Any, boundaries: Tensor, **_: Any) -> list[Switching]:
    return [Switching(input, boundaries, table=True)]


def _searchsorted(sorted_sequence: Tensor, input: Any, **_: Any) -> list[Switching]:
    return _bucketize(input, sorted_sequence)


_KINDS: list[tuple[str, Effect, Callable[..., list[Switching]]]] = [
    ("lt le gt ge less less_equal greater greater_equal", Effect.STEPS, _at_other),
    ("sign sgn signbit heaviside", Effect.STEPS, _at_zero),
    ("floor ceil trunc fix", Effect.STEPS, _at_integers),
    ("round", Effect.STEPS, _round),
    ("floor_divide floordiv ifloordiv", Effect.STEPS, _quotient),
    ("rfloordiv", Effect.STEPS, lambda input, other: _quotient(other, input)),
    ("bucketize", Effect.STEPS, _bucketize),
    ("searchsorted", Effect.STEPS, _searchsorted),
    ("argmax argmin", Effect.STEPS, _extreme),
    ("remainder fmod mod imod", Effect.BREAKS, _quotient),
    ("rmod", Effect.BREAKS, lambda input, other: _quotient(other, input)),
    ("frac", Effect.BREAKS, _at_integers),
    ("relu atan2 arctan2", Effect.BREAKS, _at_zero),
    ("copysign", Effect.BREAKS, _copysign),
    ("clamp clip clamp_min clamp_max", Effect.BREAKS, _clamp),
    ("hardtanh", Effect.BREAKS, _hardtanh),
    ("relu6", Effect.BREAKS, lambda input, *_, **__: _clamp(input, 0, 6)),
    ("abs absolute leaky_relu elu", Effect.FOLDS, _at_zero),
    ("maximum minimum fmax fmin max min amax amin", Effect.FOLDS, _extreme),
]
_RULES = {name: rule for names, _, rule in _KINDS for name in names.split()}

EFFECTS = {name: effect for names, effect, _ in _KINDS for name in names.split()}
"""By the name of each operation that is not smooth, without its outer underscores."""

_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def canonical(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[str, Sequence[Any], Mapping[str, Any]]:
    """A cast to integers as `trunc`, a rounded division as `floor_divide`, and others unchanged."""
    if name in ("div", "divide") and kwargs.get("rounding_mode"):
        return "floor_divide", args, kwargs
    if name in ("to", "type", "type_as", "as_tensor"):
        targets = (getattr(each, "dtype", each) for each in (*args[1:], *kwargs.values()))
        name = "long" if any(target is int or target in _INTEGERS for target in targets) else name
    if name in ("long", "int", "short"):
        return "trunc", args[:1], {}
    return name, args, kwargs
