"""What passes across an interface: as it is stated, and as the equations of two parts imply."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet
from flowpinn.errors import ProblemError
from flowpinn.geometry import Sample, Sampler, Stream, random_stream
from flowpinn.geometry.parts import listed_names
from flowpinn.problem.balance import Balance, balances_in
from flowpinn.problem.conditions import Condition
from flowpinn.problem.constraints import Constraint, Continuity, equations_in, lower_derivatives
from flowpinn.problem.context import Context, Names
from flowpinn.problem.crossings import LEAST_JUMP
from flowpinn.problem.expression import Expression, Value
from flowpinn.problem.interfaces import (
    InterfaceConstraint,
    JointConstraint,
    Sided,
    by_fluxes,
    smoothness,
)
from flowpinn.problem.symbols import Derived, FieldSymbol, State

_POINTS = 16


@dataclass(frozen=True)
class Jump:
    """By how much a quantity rises across an interface: `Interface(…, T=Jump(lambda q: R * q))`.

    Args:
        amount: the value on the side that the normal enters, less that on the side that it leaves.
            It is a number or a function of the names, which is read on the side that the normal
            leaves.
    """

    amount: Value


Crossing: TypeAlias = Value | tuple[Value, Value] | Jump


class Interface(Condition):
    """A surface inside the domain, such as the joint of two materials, and what holds across it.

    For example, `Interface(lambda x: x - 0.5, flux=lambda x, u_n: k(x) * u_n)`. Fields are
    continuous unless they are given a `Jump`. Those that no quantity mentions also stay smooth, or
    keep the flux of their `Conservation`.

    Args:
        level: a function of the coordinates that is zero on the surface, or the names of two parts
            of a shape that meet there. The normal points to positive levels, or from the first part
            into the second.
        **quantities: under a name of your choice, a function of the names that is the same on both
            sides, or a pair with a function for each side. A `Jump` goes by the name of the field
            or the derivative that jumps.
    """

    def __init__(self, level: Value | Sequence[str], /, **quantities: Crossing) -> None:
        self.level, self.quantities = level, quantities

    @property
    def named_parts(self) -> Names | None:
        return self.level if isinstance(self.level, str | tuple | list) else None

    def bind(self, name: str, context: Context) -> InterfaceConstraint:
        if not self.quantities:
            raise _nothing_stated()
        stated = _Stated(self.quantities, context)
        if self.named_parts is not None:
            return _joint(name, context, _labels(self.named_parts, context), stated)
        assert not isinstance(self.level, Sequence)
        vocabulary, level = context.vocabulary, Expression(self.level, context.vocabulary)
        if not level.symbols or not level.is_fixed:
            raise ProblemError(
                "an Interface lies where a function of the coordinates is zero, with no field or "
                "unknown in it, as in fp.Interface(lambda x: x - 0.5, flux=…)."
            )
        others = [at for at in range(len(vocabulary.fields)) if at not in stated.mentioned]
        axes = [*map(context.domain.axes.index, level.symbols)]
        fluxes, equations = by_fluxes(context.equations, axes, stated.mentioned | stated.kinked)
        matched = stated.over(smoothness(vocabulary, equations, others, level.symbols) | fluxes)
        if stated.cut:
            matched = _values(context, equations_in(context.equations), axes) | matched
        constraint = InterfaceConstraint(name, context.domain, level, matched)
        constraint.is_stated, constraint.is_cut = bool(stated.mentioned), bool(stated.cut)
        constraint.jumping = frozenset(range(len(vocabulary.fields)) if stated.cut else ())
        return constraint


class _Stated:
    """The quantities of an `Interface`.

    Attributes:
        mentioned: the fields whose slopes are stated by a quantity that is the same on both sides.
        cut, kinked: those whose values jump by a stated amount, and those whose derivatives do.
    """

    def __init__(self, quantities: Mapping[str, Crossing], context: Context) -> None:
        vocabulary, self._vocabulary = context.vocabulary, context.vocabulary
        self.matched, self._jumps = dict[str, Expression](), list[FieldSymbol]()
        self.mentioned, self.cut, self.kinked = set[int](), set[int](), set[int]()
        for label, quantity in quantities.items():
            if isinstance(quantity, Jump):
                self._add_jump(label, Expression.of(quantity.amount, vocabulary))
                continue
            pair = quantity if isinstance(quantity, tuple | list) else [quantity]
            sides = [Expression.of(each, vocabulary) for each in pair]
            if len(sides) not in (1, 2) or not any(side.field_symbols for side in sides):
                raise _nothing_stated()
            self.matched[label] = Sided(*sides) if len(sides) == 2 else sides[0]
            self.mentioned |= {symbol.field for side in sides for symbol in side.field_symbols}

    def _add_jump(self, name: str, amount: Expression) -> None:
        own = Expression.of(name, self._vocabulary)
        self.matched[name] = Sided(Expression.combined(torch.add, own, amount), own)
        if isinstance(symbol := self._vocabulary.stored.symbol(name), Derived):
            self.mentioned |= {each.field for each in own.field_symbols}
        elif not isinstance(symbol, FieldSymbol):
            raise ProblemError(f"{name!r} cannot jump. Name a field, a derivative or a quantity.")
        else:
            (self.kinked if any(symbol.indices[0]) else self.cut).add(symbol.field)
            self._jumps.append(symbol)

    def over(self, usual: Mapping[str, Expression]) -> dict[str, Expression]:
        """Its own, and those of the usual ones that no jump of the same order contradicts."""
        orders = {(each.field, sum(each.indices[0])) for each in self._jumps}
        return {
            label: quantity
            for label, quantity in usual.items()
            if label not in self._vocabulary.stored
            or all((s.field, sum(s.indices[0])) not in orders for s in quantity.field_symbols)
        } | self.matched


def _nothing_stated() -> ProblemError:
    return ProblemError(
        "name what is the same on both sides, as a function of the fields or a pair of them: "
        "flux=lambda x, u_n: k(x) * u_n."
    )


def _values(
    context: Context, equations: Sequence[Constraint], axes: Sequence[int]
) -> dict[str, Expression]:
    """The fields that these equations differentiate along some of the axes, by name."""
    stored = context.vocabulary.stored
    return {
        name: Expression.of(name, stored)
        for field, name in enumerate(stored.fields)
        if any(lower_derivatives(equations, field, axis) for axis in axes)
    }


def _labels(names: Names, context: Context) -> tuple[int, int]:
    partition = context.partition
    assert partition is not None
    labels = [min(partition.parts(name).labels) for name in listed_names(names)]
    if len(labels) == 1:
        labels += [sum(pair) - labels[0] for pair in partition.pairs if labels[0] in pair]
    if len(labels) != 2 or (min(labels), max(labels)) not in partition.pairs:
        meeting = [[partition.names[label] for label in pair] for pair in partition.pairs]
        raise ProblemError(f"name two parts that meet, not {names!r}. Those are {meeting}.")
    return labels[0], labels[1]


def implied_joints(context: Context, constraints: Sequence[Constraint]) -> Iterator[Constraint]:
    """One for each two parts that meet with no `Interface`."""
    taken = {frozenset(c.labels) for c in constraints if isinstance(c, JointConstraint)}
    for pair in context.partition.pairs if context.partition else ():
        if frozenset(pair) not in taken:
            assert context.partition is not None
            name = " to ".join(context.partition.names[label] for label in pair)
            yield _joint(name, context, pair, _Stated({}, context))


def _joint(
    name: str, context: Context, labels: tuple[int, int], stated: _Stated
) -> JointConstraint:
    """Fields that exist on both sides are as smooth as the equations of both allow."""
    vocabulary, space = context.vocabulary, context.domain.space_axes
    axes, equations = [*map(vocabulary.axes.index, space)], equations_in(context.equations)
    sides = [[e for e in equations if e.parts is None or at in e.parts.labels] for at in labels]
    shared = {
        field
        for field in range(len(vocabulary.fields))
        if field not in context.homes or context.homes[field].labels >= {*labels}
    }
    free, usual = shared - stated.mentioned - stated.kinked, dict[str, Expression]()
    for laws in _paired_laws(sides):
        first, second = (law.flux_across(axes) for law in laws)
        if first and second:
            read = [{s.field for s in flux.field_symbols} & shared for flux in (first, second)]
            if read[0] and read[0] == read[1] <= free:
                usual[f"flux of {laws[0].name}"] = Sided(first, second)
                for law, side in zip(laws, sides, strict=True):
                    side[side.index(law)] = law.undifferentiated
    by_side = [
        _values(context, side, axes)
        | smoothness(vocabulary, side, shared - stated.mentioned, space)
        for side in sides
    ]
    smooth = {label: each for label, each in by_side[0].items() if label in by_side[1]}
    smooth = {
        label: each for label, each in smooth.items() if each.field_symbols[0].field in shared
    }
    for field in shared & vocabulary.field_axes.keys():  # which is the same all along some axes
        if not vocabulary.field_axes[field].issuperset(axes):
            smooth[vocabulary.fields[field]] = Expression.of(
                vocabulary.fields[field], vocabulary.stored
            )
    joint = JointConstraint(name, context, labels, stated.over(smooth | usual))
    joint.is_stated = bool(stated.mentioned)
    for field in sorted(free):
        _check_coefficients(joint, sides, field, context)
    return joint


def _paired_laws(sides: Sequence[Sequence[Constraint]]) -> Iterator[tuple[Balance, Balance]]:
    """Each law that holds on both sides, and each two that hold on one, while neither is taken."""
    for first, second in product(*map(balances_in, sides)):
        is_apart = first not in sides[1] and second not in sides[0]
        if first in sides[0] and second in sides[1] and (first is second or is_apart):
            yield first, second


def _check_coefficients(
    joint: JointConstraint, sides: Sequence[Sequence[Constraint]], field: int, context: Context
) -> None:
    """Refuse to keep a slope continuous where its flux would then jump."""
    own = [[e for e in ours if e not in theirs] for ours, theirs in (sides, sides[::-1])]
    sample = joint.between.sample(_POINTS, Sampler(random_stream(Stream.PROBE)))
    first, second = (_leading(equations, sample, field, context) for equations in own)
    if first.any() and second.any() and not torch.allclose(first, second, LEAST_JUMP, 0):
        name, parts = (
            context.vocabulary.fields[field],
            [joint.partition.names[at] for at in joint.labels],
        )
        raise ProblemError(
            f"The equations in {parts[0]!r} and {parts[1]!r} give the highest derivative of {name} "
            "different coefficients, so its slope and its flux cannot both be continuous. State "
            f"both laws by their fluxes, with fp.Conservation, or add fp.Interface({tuple(parts)}, "
            f"flux=(lambda {name}_n: …, lambda {name}_n: …))."
        )


def _leading(
    equations: Sequence[Constraint], sample: Sample, field: int, context: Context
) -> Tensor:
    """The size `(N,)` of the factor of a field's highest normal derivative, from the second."""
    total, fields = sample.points.new_zeros(len(sample.points)), len(context.vocabulary.fields)
    for equation in equations:
        streams: DerivativeSet = equation.derivative_set
        along = torch.stack([streams.powers(normal) for normal in sample.normals], dim=1)
        state = State(sample, streams, total.new_full((len(streams), len(total), fields), 0.5))
        orders = torch.tensor([sum(index) for index in streams.indices])
        if not isinstance(equation, Continuity):  # a law whose flux is matched
            for _, partials in equation.linearise(state).values():
                symbols = partials[..., field] * along
                if (order := (orders * symbols.any(dim=1)).max()) >= 2:
                    total = total + symbols[orders == order].sum(dim=0).abs()
    return total
