"""Checks of users' arguments, with messages that name the argument and the fix."""

import difflib
import math
import unicodedata
from collections.abc import Collection
from numbers import Integral, Real
from typing import TypeVar

_Name = TypeVar("_Name")


def normalised(name: str) -> str:
    """As Python reads an identifier, in which the micro sign µ becomes the letter μ."""
    return unicodedata.normalize("NFKC", name)


def as_listed(name: _Name, valid: Collection[str]) -> _Name | str:
    """The valid name that Python would not tell from this one, or else this one as it is."""
    if not isinstance(name, str) or name in valid:
        return name
    return next((each for each in valid if normalised(each) == normalised(name)), name)


def suggestion(given: object, valid: Collection[str]) -> str:
    """Return " Did you mean 'x'?" for the valid name nearest to `given`, or "" if none is near."""
    by_lower_case = {name.lower(): name for name in valid}
    nearest = difflib.get_close_matches(str(given).lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def one_of(name: str, value: str, valid: Collection[str]) -> str:
    value = as_listed(value, valid)
    if not isinstance(value, str) or value not in valid:
        options = ", ".join(map(repr, valid))
        raise ValueError(
            f"{name} must be one of {options}, not {value!r}.{suggestion(value, valid)}"
        )
    return value


def whole_number(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {limits}, not {value!r}.")
    return int(value)


def positive_number(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive, finite number, not {value!r}.")
    return float(value)
