"""What a condition is bound against: the names, the domain, and where each field exists."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_, or_
from typing import TypeAlias, TypeVar

import torch

from flowpinn.arguments import as_listed, suggestion
from flowpinn.errors import ProblemError
from flowpinn.geometry import Domain, Region
from flowpinn.geometry.parts import Joint, Partition, Parts, listed_names
from flowpinn.problem.constraints import JOINT, Constraint, Prescribed
from flowpinn.problem.expression import Expression, Value
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.symbols import Coefficient, Derived, FieldSymbol, Symbol

Names: TypeAlias = str | Sequence[str]
_C = TypeVar("_C", bound=Constraint)


@dataclass(frozen=True)
class Context:
    """Equations are bound first, so that the other conditions can see them.

    Attributes:
        partition: the parts of the domain that the problem names, if it names any.
        homes: for each field that exists only in some of them, those parts.
    """

    domain: Domain
    vocabulary: Vocabulary
    equations: Sequence[Constraint] = ()
    partition: Partition | None = None
    homes: Mapping[int, Parts] = field(default_factory=dict)

    def field(self, name: str) -> int:
        fields = self.vocabulary.fields
        name = as_listed(name, fields)
        if name not in fields:
            raise ProblemError(
                f"{name!r} is not a field; the fields are {', '.join(fields)}."
                + suggestion(name, fields)
            )
        return fields.index(name)

    def prescribe(self, name: str, on: Names | None, values: Mapping[str, Value]) -> Prescribed:
        self.require_values(values)
        vocabulary, targets, gaps = self.vocabulary, {}, {}
        for key, given in values.items():
            symbol, value = vocabulary.symbol(key), Expression(given, vocabulary)
            if isinstance(symbol, FieldSymbol):
                targets[key] = symbol, value
            elif not isinstance(symbol, Derived):
                kind = "an unknown" if isinstance(symbol, Coefficient) else "a coordinate"
                raise ProblemError(
                    f"{key!r} is {kind}, but only a field ({', '.join(vocabulary.fields)}), "
                    "a derivative or a derived quantity can be given a value."
                )
            elif symbol.name in vocabulary.logarithmic and not any(symbol.indices[0]):
                stored = vocabulary.stored.symbol(key)
                assert isinstance(stored, FieldSymbol)
                targets[key] = stored, Expression.combined(torch.log, value)
            else:
                gaps[key] = Expression.combined(torch.sub, vocabulary.formula(symbol), value)
        constraint = Prescribed(name, self.domain, (), targets, gaps)
        homes = {label: self.home_of(symbols) for label, symbols in constraint.reads.items()}
        confined = {label: home for label, home in homes.items() if home is not None}
        whole = reduce(or_, confined.values()) if len(confined) == len(homes) else None
        constraint.masks = {label: home for label, home in confined.items() if home != whole}
        return self.placed(constraint, on, whole)

    def require_values(self, values: Mapping[str, object]) -> None:
        if not values:
            example = self.vocabulary.fields[0]
            raise ProblemError(f"it gives no values. Pass them by field, as in {example}=….")

    def home_of(self, symbols: Iterable[Symbol]) -> Parts | None:
        """The parts in which all these exist, or None if they exist everywhere."""
        fields = {s.field for s in symbols if isinstance(s, FieldSymbol)} & self.homes.keys()
        if not fields:
            return None
        if not (home := reduce(and_, (self.homes[at] for at in fields))):
            names = " and ".join(self.vocabulary.fields[at] for at in sorted(fields))
            raise ProblemError(
                f"{names} exist in different parts. Join them where those meet by fp.Interface."
            )
        return home

    def home(self, symbols: Iterable[Symbol], inside: Names | None, on: object) -> Parts | None:
        """Where a condition holds that reads these symbols, and may say so with `inside`."""
        symbols = list(symbols)
        home, fields = self.home_of(symbols), self.vocabulary.fields
        read = {symbol.field for symbol in symbols if isinstance(symbol, FieldSymbol)}
        if inside is None:
            wider = [at for at in read if at not in self.vocabulary.field_axes]
            wider = [at for at in wider if self.homes.get(at) != home]
            if wider and on is None:
                raise ProblemError(
                    f"it reads {fields[min(wider)]}, and also fields that exist only in {home}. "
                    "Say where it holds with inside=, and give the other parts their own equation."
                )
            return home
        assert self.partition is not None
        stated = self.partition.parts(inside)
        for at in sorted(read & self.homes.keys()):
            if beyond := stated & ~self.homes[at]:
                raise ProblemError(f"it holds in {beyond}, where {fields[at]} does not exist.")
        return stated

    def boundary(self, on: Names, parts: Parts | None) -> tuple[Region, Joint | None]:
        """The pieces of the domain's boundary with these names, and the parts' own inner walls."""
        if parts is None or not on:
            return self.domain.region(on), None
        names = listed_names(on)
        outer = [
            n for n in names if n in self.domain.boundaries or not parts.inner_walls([n]).covers
        ]
        joint = parts.inner_walls(names)
        return self.domain.region(outer) if outer else (), joint if joint.covers else None

    def placed(self, constraint: _C, on: Names | None, parts: Parts | None) -> _C:
        """The constraint, on those boundaries if there are any, and within those parts."""
        constraint.parts = parts
        if on is not None:
            region, constraint.joint = self.boundary(on, parts)
            constraint.region = region + (JOINT,) * (constraint.joint is not None)
        return constraint
