"""The equations that follow from what a field is: on fewer axes, or in a part of the domain."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import torch

from flowpinn.derivatives import unit_index
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.problem.constraints import Constraint, Residual
from flowpinn.problem.context import Context
from flowpinn.problem.expression import Expression
from flowpinn.problem.given import given_values

_POINTS = 64


def implied_equations(context: Context, stated: Sequence[Constraint]) -> Iterator[Constraint]:
    """A model has every field on every axis and in every part, and these determine the surplus."""
    domain, vocabulary = context.domain, context.vocabulary.stored
    for field, axes in context.vocabulary.field_axes.items():
        for axis in sorted(set(range(len(domain.axes))) - axes):
            name = f"{vocabulary.fields[field]} along {domain.axes[axis]}"
            slope = vocabulary.spell(field, unit_index(len(domain.axes), axis))
            equation = Residual(name, domain, (), Expression.of(slope, vocabulary))
            equation.is_implied, equation.parts = True, context.homes.get(field)
            yield equation
    for field, home in context.homes.items():
        name = vocabulary.fields[field]
        level = Expression.of_name(name, vocabulary, less=_level(field, stated))
        equation = Residual(f"{name} elsewhere", domain, (), level)
        equation.is_implied, equation.parts = True, ~home
        yield equation


@torch.no_grad()
def _level(field: int, stated: Sequence[Constraint]) -> float:
    """The mean of its given values, so that its spread over the whole domain stays its own."""
    sampler = Sampler(random_stream(Stream.PROBE))
    means = [
        given.value.at(given.constraint.sample(_POINTS, sampler).points).mean().item()
        for given in given_values(stated)
        if given.field == field and not any(given.index) and given.value.is_fixed
    ]
    return fmean(means) if means else 0.0
