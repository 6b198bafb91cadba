"""From a problem as it is stated to its vocabulary and its constraints."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import torch

from flowpinn.errors import ProblemError
from flowpinn.geometry import Domain, Sampler, Stream, random_stream
from flowpinn.geometry.parts import Partition, listed_names
from flowpinn.problem.conditions import Condition, Conservation, Dirichlet, Equation, Initial
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.context import Context
from flowpinn.problem.expression import Expression, Value, error_context
from flowpinn.problem.fields import Fields
from flowpinn.problem.formulas import Formulas
from flowpinn.problem.given import given_values
from flowpinn.problem.impulses import Delta, Source, find_sources
from flowpinn.problem.integrals import Quantity
from flowpinn.problem.law import Law
from flowpinn.problem.law_formulas import formula, slopes_of
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.pins import Pin
from flowpinn.problem.remote import Surfaces
from flowpinn.problem.symbols import Derivative

Definition: TypeAlias = Value | Quantity

_POINTS = 256


@dataclass(frozen=True)
class Binding:
    """Resolves the names of one problem.

    What a model holds for a field depends on its conditions, so those with positive fields or
    point sources are bound twice: first with every field as it is, and each delta as one more.
    """

    domain: Domain
    fields: Fields
    conditions: Mapping[str, Condition]
    guesses: Mapping[str, float]
    derived: Mapping[str, Definition]
    laws: Mapping[str, Law]
    surfaces: Surfaces

    @cached_property
    def context(self) -> Context:
        positive = [name for name, field in self.fields.options.items() if field.positive]
        singular = {source.field for source in self.sources}
        if (logarithmic := self.fields.logarithmic) is None:
            logarithmic = [f for f in positive if f not in singular and self._stays_above_zero(f)]
        return self._context(self.fields, self.derived, self.sources, logarithmic)

    def constraints(self) -> list[Constraint]:
        """One for each condition, in their order."""
        bound = _bound(self.conditions, self.context)
        return [bound[name] for name in self.conditions]

    @property
    def without_sources(self) -> Context | None:
        """Its equations with no singular part in any field, if there are such parts."""
        return self._plain if self.sources else None

    @cached_property
    def sources(self) -> list[Source]:
        found = list[Source]()
        for column, (name, delta) in enumerate(self._deltas.items(), start=len(self.fields)):
            context = self._plain
            with error_context(f"The quantity {name!r}"):
                if not (own := find_sources(delta, column, context)):
                    raise ProblemError("no equation uses it there. Multiply it by a strength.")
                found += own
        return found

    @cached_property
    def _deltas(self) -> dict[str, Delta]:
        return {name: each for name, each in self.derived.items() if isinstance(each, Delta)}

    @cached_property
    def _plain(self) -> Context:
        """The first binding, whose `equations` also have the conditions that give values."""
        derived = {name: each for name, each in self.derived.items() if name not in self._deltas}
        context = self._context([*self.fields, *self._deltas], derived, (), ())
        kinds = Equation | Conservation | Initial | Dirichlet | Pin
        stated = {name: each for name, each in self.conditions.items() if isinstance(each, kinds)}
        return replace(context, equations=[*_bound(stated, context).values()])

    @torch.no_grad()
    def _stays_above_zero(self, field: str) -> bool:
        least, sampler = torch.inf, Sampler(random_stream(Stream.PROBE))
        for given in given_values(self._plain.equations):
            if given.field == self.fields.index(field) and not any(given.index):
                points = given.constraint.sample(_POINTS, sampler).points
                least = min(least, (values := given.value.at(points)).min().item())
                if least < -1e-12 * values.abs().max():
                    raise ProblemError(
                        f"{field} is positive, but {given.constraint.name!r} gives it the value "
                        f"{least:.3g}. Change that value, or leave out positive=True."
                    )
        return least > 0

    @cached_property
    def _partition(self) -> Partition | None:
        stated = [
            *(field.inside for field in self.fields.options.values()),
            *(condition.named_parts for condition in self.conditions.values()),
            *(each.inside for each in self.derived.values() if isinstance(each, Quantity)),
        ]
        with error_context("A part that the problem names"):
            names = [name for each in stated if each is not None for name in listed_names(each)]
            return Partition(self.domain, sorted(set(names))) if names else None

    def _context(
        self,
        fields: Sequence[str],
        derived: Mapping[str, Definition],
        sources: Sequence[Source],
        logarithmic: Sequence[str],
    ) -> Context:
        domain, partition, homes = self.domain, self._partition, {}
        substituted = {*logarithmic, *(source.field for source in sources)}
        slopes = [
            (key, partial(formula, name, law, by))
            for name, law in self.laws.items()
            for key, by in slopes_of(name, law, domain.axes)
        ]
        named = [*derived, *(key for key, _ in slopes)]
        vocabulary = Vocabulary(domain, fields, self.guesses, named, substituted, logarithmic)
        for name, field in self.fields.options.items():
            with error_context(f"The field {name!r}"):
                if field.axes is not None:
                    axes = frozenset(map(domain.axis_index, listed_names(field.axes)))
                    if len(axes) < len(domain.axes):
                        vocabulary.field_axes[fields.index(name)] = axes
                if partition and field.inside is not None and ~partition.parts(field.inside):
                    homes[fields.index(name)] = partition.parts(field.inside)
        context = Context(domain, vocabulary, (), partition, homes)
        definitions: dict[str, Callable[[], Expression]] = {
            name: partial(_defined, name, each, context, self.surfaces)
            for name, each in derived.items()
        }
        definitions |= {name: partial(_restored, name, vocabulary, sources) for name in substituted}
        definitions |= {key: partial(define, vocabulary) for key, define in slopes}
        vocabulary.formula = Formulas(definitions)
        for name in named:
            Expression.of(name, vocabulary)
        return context


def _bound(conditions: Mapping[str, Condition], context: Context) -> dict[str, Constraint]:
    bound: dict[str, Constraint] = {}
    by_kind = sorted(
        conditions, key=lambda n: not isinstance(conditions[n], Equation | Conservation)
    )
    for name in by_kind:
        with error_context(f"Condition {name!r}"):
            bound[name] = conditions[name].bind(
                name, replace(context, equations=(*bound.values(),))
            )
    return bound


def _defined(name: str, stated: Definition, context: Context, surfaces: Surfaces) -> Expression:
    if isinstance(stated, Quantity):
        return stated.define(name, context, surfaces)
    if not (callable(stated) or isinstance(stated, int | float)):
        raise ProblemError(
            f"expected a function of the names, fp.Integral, fp.At or fp.Delta, not {stated!r}."
        )
    return Expression(stated, context.vocabulary)


def _restored(name: str, vocabulary: Vocabulary, sources: Sequence[Source]) -> Expression:
    """A field from what a model holds for it."""
    value = Derivative(vocabulary.fields.index(name), ((0,) * len(vocabulary.axes),))
    held = Expression.of_symbol(f"{name}°held", value)
    if name in vocabulary.logarithmic:
        return Expression.combined(torch.exp, held)
    parts = (source.part for source in sources if source.field == name)
    return Expression.combined(lambda *values: sum(values), held, *parts)
