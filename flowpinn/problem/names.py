"""From names such as `x`, `u_xx` and `lap_u` to the quantities that they mean."""

import keyword
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations_with_replacement

from flowpinn.arguments import normalised, suggestion
from flowpinn.derivatives import MultiIndex, unit_index
from flowpinn.errors import ProblemError
from flowpinn.geometry import Domain
from flowpinn.problem.symbols import Coefficient, Coordinate, Derivative, NormalDerivative, Symbol

MAX_ORDER = 8


class Vocabulary:
    """The names that functions of one problem may use."""

    def __init__(
        self, domain: Domain, fields: Sequence[str], guesses: Mapping[str, float] | None = None
    ) -> None:
        self.axes, self.fields, self.guesses = domain.axes, tuple(fields), dict(guesses or {})
        self._space = [self.axes.index(axis) for axis in domain.space_axes]
        names = [*self.axes, *fields, *self.guesses]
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
                raise ProblemError(f"{name!r} names two axes, fields or unknowns. Rename one.")
            self.symbol(name)

    def __contains__(self, name: str) -> bool:
        return any(self._readings(name))

    def find(self, name: str) -> Symbol | None:
        return self.symbol(name) if name in self else None

    def symbol(self, name: str) -> Symbol:
        readings = dict(self._readings(name))
        if not readings:
            raise ProblemError(self._unknown(name))
        if len(readings) > 1:
            meanings = " or ".join(readings.values())
            raise ProblemError(f"{name!r} is ambiguous: {meanings}. Rename a field or an axis.")
        (symbol,) = readings
        if isinstance(symbol, Derivative) and sum(symbol.indices[0]) > MAX_ORDER:
            raise ProblemError(
                f"{name!r} is past the highest order, {MAX_ORDER}. "
                "Make a lower derivative a field of its own."
            )
        return symbol

    def spell(self, field: int, index: MultiIndex) -> str:
        """The name of a derivative, such as "u_txx"."""
        suffix = "".join(axis * order for axis, order in zip(self.axes, index, strict=True))
        return f"{self.fields[field]}_{suffix}" if suffix else self.fields[field]

    def _readings(self, name: str) -> Iterator[tuple[Symbol, str]]:
        dimension, name = len(self.axes), normalised(name)
        for at, axis in enumerate(self.axes):
            if name == self._spellings[axis]:
                yield Coordinate(at), f"the coordinate {name}"
        for at, (unknown, guess) in enumerate(self.guesses.items()):
            if name == self._spellings[unknown]:
                yield Coefficient(at, guess), f"the unknown {name}"
        for at, field in enumerate(map(self._spellings.__getitem__, self.fields)):
            if name == field:
                yield Derivative(at, ((0,) * dimension,)), f"the field {field}"
            if name == f"lap_{field}" and self._space:
                seconds = tuple(unit_index(dimension, axis, 2) for axis in self._space)
                yield Derivative(at, seconds), f"the Laplacian of {field}"
            if name == f"{field}_n" and self._space:
                firsts = tuple(unit_index(dimension, axis) for axis in self._space)
                yield NormalDerivative(at, firsts), f"the normal derivative of {field}"
            if name.startswith(f"{field}_"):
                for axes in self._split(name.removeprefix(f"{field}_")):
                    index = tuple(axes.count(axis) for axis in self.axes)
                    yield Derivative(at, (index,)), f"{field} differentiated by {', '.join(axes)}"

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
            examples += [f"{field}_n", f"lap_{field}"]
        unknowns = f"the unknowns ({', '.join(self.guesses)}), " if self.guesses else ""
        valid = [*self.axes, *self.fields, *self.guesses, *derived]
        return (
            f"unknown name {name!r}.{suggestion(name, valid)} "
            f"Valid names are the coordinates ({', '.join(self.axes)}), {unknowns}the fields "
            f"({', '.join(self.fields)}) and their derivatives (such as {', '.join(examples)})."
        )
