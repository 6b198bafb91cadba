"""Derived quantities that read the fields at other points: integrals, and values elsewhere."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NoReturn

import torch

from flowpinn.arguments import normalised
from flowpinn.errors import ProblemError
from flowpinn.geometry import END, START, TIME
from flowpinn.geometry.cubature import Reach
from flowpinn.geometry.parts import listed_names
from flowpinn.problem.context import Context, Names
from flowpinn.problem.expression import Expression, Value, by_names
from flowpinn.problem.remote import Displaced, Integrated, Surfaces
from flowpinn.problem.symbols import Coordinate, Outer, Symbol, has_normals

IMPULSE = "δ°"
"""The key that marks, among an expression's symbols, that it has a delta in it."""


class Quantity(ABC):
    """A derived quantity that is not a plain function of the names."""

    inside: Names | None = None

    @abstractmethod
    def define(self, name: str, context: Context, surfaces: Surfaces) -> Expression:
        """Resolve every name, or raise `ProblemError`."""

    def __call__(self) -> NoReturn:
        raise ProblemError(
            f"fp.{type(self).__name__} needs a name, as in fp.Problem(…, derived={{'q': "
            f"fp.{type(self).__name__}(…)}}). A function then asks for q."
        )

    def _in_arithmetic(self, _: object) -> NoReturn:
        self()

    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = _in_arithmetic
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _in_arithmetic


class Integral(Quantity):
    """A derived quantity that is an integral: `derived={"mass": Integral("c")}`.

    It is a function of the coordinates that it does not run along.

    Args:
        function: what is integrated: a name in quotes, a number or a function of the names.
        over: the axes that it runs along. By default they are those of space, or time if there is
            no space. For a kernel, a dict gives each a second name: with `over={"x": "s"}`, the
            function may ask for both x and s, and reads the fields at s.
        on: a boundary or a list of them, over which it runs in place of the interior.
        inside: the name of the part of a shape to which it keeps, or a list of them.
        limits: along a single axis, its two ends. Each is a number or a function of the
            coordinates, as in `limits=(0, lambda t: t)`.
    """

    def __init__(
        self,
        function: str | Value,
        over: Names | Mapping[str, str] | None = None,
        on: Names | None = None,
        *,
        inside: Names | None = None,
        limits: tuple[Value, Value] | None = None,
    ) -> None:
        self.function, self.over, self.on = function, over, on
        self.inside, self.limits = inside, limits

    def define(self, name: str, context: Context, surfaces: Surfaces) -> Expression:
        domain, vocabulary = context.domain, context.vocabulary
        named = self.over if isinstance(self.over, Mapping) else {}
        over = (
            domain.space_axes or [TIME]
            if self.over is None
            else listed_names([*named] or self.over)
        )
        axes = {domain.axis_index(each) for each in over}
        aliases = dict[str, Symbol]()
        for axis, second in named.items():
            if not (isinstance(second, str) and second.isidentifier()) or second in vocabulary:
                raise ProblemError(
                    f"the second name of {axis} must be a new one, as in over={{{axis!r}: 's'}}, "
                    f"not {second!r}."
                )
            at = domain.axis_index(axis)
            aliases |= {normalised(axis): Outer(at), normalised(second): Coordinate(at)}
        function = self.function
        function = by_names([function], torch.clone) if isinstance(function, str) else function
        integrand = Expression(function, vocabulary, aliases)
        reach = reach_of(context, integrand, axes, self.on, self.inside)
        return Expression.of_symbol(
            name, Integrated(name, domain, integrand, reach, self._ends(context, reach), surfaces)
        )

    def _ends(self, context: Context, reach: Reach) -> list[Expression]:
        if self.limits is None:
            return []
        is_pair = isinstance(self.limits, tuple | list) and len(self.limits) == 2
        ends = [Expression.of(end, context.vocabulary) for end in self.limits] if is_pair else []
        is_plain = len(reach.axes) == 1 and not reach.is_on_walls
        if not (ends and is_plain and all(end.is_fixed for end in ends)):
            raise ProblemError(
                "limits are two numbers or functions of the coordinates, for an integral over one "
                "axis, as in over='t', limits=(0, lambda t: t)."
            )
        return ends


def reach_of(
    context: Context, integrand: Expression, axes: set[int], on: Names | None, inside: Names | None
) -> Reach:
    """Where an integral runs. On a boundary, that is all along the boundary."""
    domain, symbols = context.domain, integrand.symbols.values()
    if IMPULSE in integrand.symbols:
        raise ProblemError("a delta cannot be integrated here. Read its factor there with fp.At.")
    parts = context.home(symbols, inside, on="")
    region, joint = ((), None) if on is None else context.boundary(on, parts)
    if ends := {START, END}.intersection(region):
        if len(region) > len(ends) or joint:
            raise ProblemError("an end of time and a wall have no common measure. Take each alone.")
        axes = axes | {domain.axes.index(TIME)}
    if on is not None:
        axes = axes | {*map(domain.axes.index, domain.space_axes)}
    if has_normals(symbols) and (on is None or ends):
        raise ProblemError("a normal exists only on a boundary in space. Name one with on=.")
    return Reach(tuple(sorted(axes)), region, joint, parts)


class At(Quantity):
    """A derived quantity that is a value at another place: `derived={"inlet": At("c", x=0)}`.

    It is a function of the coordinates that are not replaced, and of those that the place reads.

    Args:
        function: what is read there: a name in quotes, or a function of the names.
        **place: for some axes, a number or a function of the coordinates, as in
            `At("u", x=lambda x: 1 - x)`. The place must lie in the domain.
    """

    def __init__(self, function: str | Value, /, **place: Value) -> None:
        self.function, self.place = function, place

    def define(self, name: str, context: Context, surfaces: Surfaces) -> Expression:
        domain, vocabulary = context.domain, context.vocabulary
        function = Expression.of(self.function, vocabulary)
        place = {
            domain.axis_index(a): Expression.of(at, vocabulary) for a, at in self.place.items()
        }
        if not place or not all(position.is_fixed for position in place.values()):
            raise ProblemError(
                "fp.At needs a number or a function of the coordinates for some axes, as in "
                f"fp.At(…, {domain.axes[-1]}=0)."
            )
        if has_normals(function.symbols.values()):
            raise ProblemError("fp.At has no normal. Name the derivative by its axis.")
        return Expression.of_symbol(name, Displaced(name, context, function, place))
