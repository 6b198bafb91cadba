"""From names such as `x`, `u_xx` and `lap_u` to the quantities that they mean."""

import keyword
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

from flowpinn.arguments import normalised, suggestion
from flowpinn.derivatives import MultiIndex, unit_index
from flowpinn.errors import ProblemError
from flowpinn.geometry import Domain
from flowpinn.problem.symbols import (
    Coefficient,
    Coordinate,
    Derivative,
    Derived,
    FieldSymbol,
    Normal,
    NormalDerivative,
    Remote,
    Symbol,
)

if TYPE_CHECKING:
    from flowpinn.problem.expression import Expression

MAX_ORDER = 8


class Vocabulary:
    """The names that functions of one problem may use.

    Attributes:
        guesses: the first guess of each unknown number. Those of an unknown function are among
            them, though only its formula can ask for them.
        derived: the names of quantities that have a formula.
        substituted: the fields that a model does not hold as they are, and which so have a formula
            too. It holds the logarithm of those that are `logarithmic`.
        field_axes: for each field that lacks some axes, those that it has.
        formula: gives the expression of a `Derived`.
    """

    formula: Callable[[Derived], "Expression"]

    def __init__(
        self,
        domain: Domain,
        fields: Sequence[str],
        guesses: Mapping[str, float] | None = None,
        derived: Iterable[str] = (),
        substituted: Collection[str] = (),
        logarithmic: Collection[str] = (),
    ) -> None:
        self.axes, self.fields, self.guesses = domain.axes, tuple(fields), dict(guesses or {})
        self.derived, self.field_axes = tuple(derived), dict[int, frozenset[int]]()
        self.substituted, self.logarithmic = frozenset(substituted), frozenset(logarithmic)
        self._domain, self._space = domain, [self.axes.index(axis) for axis in domain.space_axes]
        laws = {name for name in self.derived if f"{name}[1]" in self.guesses}
        self.numbers = [name for name in self.guesses if str(name).partition("[")[0] not in laws]
        names = [*self.axes, *fields, *self.numbers, *self.derived]
        for name in names:
            if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
                raise ProblemError(
                    f"{name!r} cannot name an axis, a field or an unknown, since functions ask for "
                    "those by parameter name. Use a Python identifier, such as 'u' or 'vel_x'."
                )
        # Python normalises the parameters by which functions ask, so these must be too.
        self._spellings = {name: normalised(name) for name in names}
        counts = Counter(map(normalised, names))
        for name in names:
            if counts[normalised(name)] > 1:
                raise ProblemError(
                    f"{name!r} names two axes, fields or unknowns, or a derived quantity too. "
                    "Rename one."
                )
            self.symbol(name)

    @cached_property
    def stored(self) -> "Vocabulary":
        """The one in which each field's name means what a model holds for it."""
        return Vocabulary(self._domain, self.fields) if self.substituted else self

    def __contains__(self, name: str) -> bool:
        return any(self._readings(name))

    def find(self, name: str) -> Symbol | Derived | None:
        return self.symbol(name) if name in self else None

    def symbol(self, name: str) -> Symbol | Derived:
        readings = dict(self._readings(name))
        if not readings:
            raise ProblemError(self._unknown(name))
        if len(readings) > 1:
            meanings = " or ".join(readings.values())
            raise ProblemError(f"{name!r} is ambiguous: {meanings}. Rename a field or an axis.")
        (symbol,) = readings
        if isinstance(symbol, Derivative | Derived) and sum(symbol.indices[0]) > MAX_ORDER:
            raise ProblemError(
                f"{name!r} is past the highest order, {MAX_ORDER}. "
                "Make a lower derivative a field of its own."
            )
        return symbol

    def axes_of(self, symbols: Iterable[Symbol]) -> set[int]:
        """Those along which a function of these symbols may change."""
        axes = set[int]()
        for symbol in symbols:
            if isinstance(symbol, Coordinate):
                axes.add(symbol.axis)
            elif isinstance(symbol, Remote):
                axes |= symbol.axes
            elif isinstance(symbol, FieldSymbol):
                axes.update(self.field_axes.get(symbol.field, range(len(self.axes))))
            if isinstance(symbol, Normal | NormalDerivative):
                axes.update(self._space)
        return axes

    def spell(self, field: int, index: MultiIndex) -> str:
        """The name of a derivative, such as "u_txx"."""
        suffix = "".join(axis * order for axis, order in zip(self.axes, index, strict=True))
        return f"{self.fields[field]}_{suffix}" if suffix else self.fields[field]

    def _readings(self, name: str) -> Iterator[tuple[Symbol | Derived, str]]:
        name = normalised(name)
        found = list(self._of_stated_names(name))
        # What the user has named comes before the derivative of a formula, and before a normal.
        if not found:
            found = [each for base in self.derived for each in self._of_quantity(name, base)]
        for axis in () if found else self._space:
            if name == f"normal_{self._spellings[self.axes[axis]]}":
                found.append((Normal(axis), "a component of the normal"))
        yield from found

    def _of_stated_names(self, name: str) -> Iterator[tuple[Symbol | Derived, str]]:
        for at, axis in enumerate(self.axes):
            if name == self._spellings[axis]:
                yield Coordinate(at), f"the coordinate {name}"
        for unknown in self.numbers:
            if name == self._spellings[unknown]:
                at = [*self.guesses].index(unknown)
                yield Coefficient(at, self.guesses[unknown]), f"the unknown {name}"
        for base in self.derived:
            if name == self._spellings[base]:
                yield Derived(base, ((0,) * len(self.axes),)), f"the quantity {name}"
        for at, field in enumerate(self.fields):
            for symbol, meaning in self._of_quantity(name, field):
                kind = NormalDerivative if symbol.is_normal else Derivative
                yield symbol if field in self.substituted else kind(at, symbol.indices), meaning

    def _of_quantity(self, name: str, base: str) -> Iterator[tuple[Derived, str]]:
        """Each way to read a name as a field or a formula, or as one of its derivatives."""
        dimension, spelt = len(self.axes), self._spellings[base]
        if name == spelt:
            yield Derived(base, ((0,) * dimension,)), f"the field {spelt}"
        if name == f"lap_{spelt}" and self._space:
            seconds = tuple(unit_index(dimension, axis, 2) for axis in self._space)
            yield Derived(base, seconds), f"the Laplacian of {spelt}"
        if name == f"{spelt}_n" and self._space:
            firsts = tuple(unit_index(dimension, axis) for axis in self._space)
            yield Derived(base, firsts, is_normal=True), f"the normal derivative of {spelt}"
        if name.startswith(f"{spelt}_"):
            for axes in self._split(name.removeprefix(f"{spelt}_")):
                index = tuple(axes.count(axis) for axis in self.axes)
                yield Derived(base, (index,)), f"{spelt} differentiated by {', '.join(axes)}"

    def _split(self, suffix: str) -> Iterator[tuple[str, ...]]:
        """Every way to read `suffix` as axes in a row, with or without "_" between them."""
        for axis in self.axes:
            if suffix == (spelling := self._spellings[axis]):
                yield (axis,)
            elif suffix.startswith(spelling):
                rest = suffix.removeprefix(spelling).removeprefix("_")
                yield from ((axis, *others) for others in self._split(rest))

    def _unknown(self, name: str) -> str:
        suffixes = [
            "".join(axes)
            for order in (1, 2, 3, 4)
            for axes in combinations_with_replacement(self.axes[:4], order)
        ]
        derived = [f"{field}_{suffix}" for field in self.fields for suffix in suffixes]
        field, last = self.fields[0], self.axes[-1]
        examples = [f"{field}_{self.axes[0]}", f"{field}_{last}{last}"]
        if self._space:
            derived += [form.format(f) for f in self.fields for form in ("lap_{}", "{}_n")]
            derived += [f"normal_{self.axes[axis]}" for axis in self._space]
            examples += [f"{field}_n", f"lap_{field}"]
        unknowns = f"the unknowns ({', '.join(self.numbers)}), " if self.numbers else ""
        unknowns += f"the derived quantities ({', '.join(self.derived)}), " * bool(self.derived)
        valid = [*self.axes, *self.fields, *self.numbers, *self.derived, *derived]
        return (
            f"unknown name {name!r}.{suggestion(name, valid)} "
            f"Valid names are the coordinates ({', '.join(self.axes)}), {unknowns}the fields "
            f"({', '.join(self.fields)}) and their derivatives (such as {', '.join(examples)})."
        )
