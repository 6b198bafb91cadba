"""What is known of a field beside its name."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Self

from flowpinn.errors import ProblemError
from flowpinn.problem.expression import Value


@dataclass(frozen=True)
class Field:
    """What is known of a field beside its name: `fields={"c": fp.Field(positive=True)}`.

    Args:
        positive: whether it is never negative. Unless a condition gives it a zero or it has a point
            source, a model holds its logarithm, so that small values are as accurate as large ones.
        guess: a number or a function of the coordinates to start from. Of several solutions, a
            solve then finds the one nearby.
        axes: the axes on which alone it depends. By default it depends on all.
        inside: the name of the part of a shape in which alone it exists, or a list of them.
        bounds: the least and the greatest value that `Minimize` may give a control. Either may be
            None.
    """

    _: KW_ONLY
    positive: bool = False
    guess: Value | None = None
    axes: str | Sequence[str] | None = None
    inside: str | Sequence[str] | None = None
    bounds: tuple[float | None, float | None] = (None, None)

    def __post_init__(self) -> None:
        ends = tuple(self.bounds) if isinstance(self.bounds, tuple | list) else ()
        given = [end for end in ends if end is not None]
        are_numbers = all(isinstance(end, Real) and not math.isnan(end) for end in given)
        if len(ends) != 2 or not are_numbers or (len(given) == 2 and not given[0] < given[1]):
            raise ProblemError(
                f"bounds must be two rising numbers, as in bounds=(0, 1), not {self.bounds!r}."
            )
        object.__setattr__(self, "bounds", ends)
        if not isinstance(self.positive, bool):
            raise ProblemError(f"positive must be True or False, not {self.positive!r}.")
        if self.axes is not None and not (isinstance(self.axes, Sequence) and len(self.axes)):
            raise ProblemError(
                f"axes must name one or more, as in axes=['t'], not {self.axes!r}. "
                "A number that is the same everywhere is an fp.Unknown."
            )


class Fields(tuple[str, ...]):
    """The names of a problem's fields, which keep their `options` when a problem is copied."""

    options: Mapping[str, Field]
    logarithmic: Sequence[str] | None = None
    """Those whose logarithm a model holds, where a larger problem has settled that."""

    def settled(self, logarithmic: Iterable[str]) -> Self:
        fields = copy.copy(self)
        fields.logarithmic = sorted(logarithmic)
        return fields

    @classmethod
    def of(cls, stated: object) -> Self:
        if isinstance(stated, cls):
            return stated
        stated = [stated] if isinstance(stated, str) else stated
        if not isinstance(stated, Sequence | Mapping) or not stated:
            raise ProblemError(f"Expected a list of fields such as ['u'], not {stated!r}.")
        fields = cls(stated)
        fields.options = dict(stated) if isinstance(stated, Mapping) else {}
        for name, options in fields.options.items():
            if not isinstance(options, Field):
                raise ProblemError(
                    f"Expected fields such as {{{name!r}: fp.Field(positive=True)}}, but {name!r} "
                    f"has {options!r}."
                )
        return fields
