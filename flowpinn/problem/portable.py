"""Pickling of objects that hold a user's functions, most of which are lambdas and closures."""

import io
import pickle
from typing import Any, Self

import cloudpickle


class Portable:
    """An immutable object that goes through cloudpickle, whichever pickler meets it."""

    def __reduce__(self) -> tuple[Any, ...]:
        buffer = io.BytesIO()
        _Pickler(buffer).dump(self)
        return pickle.loads, (buffer.getvalue(),)

    def __copy__(self) -> Self:
        """Without this, `copy.copy` would pickle the user's functions and all that they hold."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Takes portable objects apart in one stream, so a function may refer back to its problem."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Portable):
            return object.__new__, (type(value),), vars(value)
        return super().reducer_override(value)
