"""Which derivatives a stack holds, and the combinatorics of the chain rule on them."""

import math
import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple, TypeAlias

from torch import Tensor

from flowpinn.transfer import to_device

MultiIndex: TypeAlias = tuple[int, ...]
"""The order of a derivative along each axis: over (t, x), u_txx is (1, 2)."""


def unit_index(dimension: int, axis: int, order: int = 1) -> MultiIndex:
    return tuple(order if other == axis else 0 for other in range(dimension))


def step_down(index: MultiIndex) -> tuple[MultiIndex, int]:
    """Return (β, axis) such that ∂^index = ∂_axis ∂^β."""
    axis = next(axis for axis, order in enumerate(index) if order)
    return _moved(index, axis, -1), axis


class Monomial(NamedTuple):
    """A term of a differentiation rule: `multiplicity` times the product of some streams."""

    multiplicity: float
    streams: tuple[int, ...]


class DerivativeSet:
    """The wanted derivatives and all lower ones that they depend on, each given a stream.

    Streams are sorted by order, so stream 0 is the value.
    """

    def __init__(self, dimension: int, wanted: Iterable[MultiIndex] = ()) -> None:
        closed = {(0,) * dimension}
        for index in wanted:
            closed.update(_below(index))
        self._number(closed)

    def _number(self, indices: set[MultiIndex]) -> None:
        self.indices = tuple(sorted(indices, key=lambda index: (sum(index), index[::-1])))
        self.stream = {index: stream for stream, index in enumerate(self.indices)}
        self.order = sum(self.indices[-1])

    @staticmethod
    def exactly(dimension: int, wanted: Iterable[MultiIndex]) -> "DerivativeSet":
        """Only these, for a model that finds each derivative without the lower ones."""
        found = DerivativeSet(dimension)
        found._number(set(wanted))
        return found

    def __len__(self) -> int:
        return len(self.indices)

    def streams_of(self, indices: Sequence[MultiIndex]) -> list[int]:
        """The streams whose sum is that of these derivatives."""
        return [self.stream[index] for index in indices]

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for two sets whose stacks are."""
        return (self.indices,)

    @property
    def scaled(self) -> "DerivativeSet":
        """The same with the rules that derivatives by x / units obey. `plain` is the way back."""
        return self

    @property
    def plain(self) -> "DerivativeSet":
        return self

    def units_for(self, units: Tensor) -> Tensor:
        """The units of the axes: these, unless its rules depend on others."""
        return units

    def slopes(self) -> list[list[float]]:
        """Each stream of each coordinate, `(streams, axes)`, with 0 for its value."""
        return [[order * (sum(index) == 1) for order in index] for index in self.indices]

    def powers(self, factors: Tensor) -> Tensor:
        """Π_i factors_i^α_i for each stream α: `(axes,)` to `(streams,)`."""
        return (self.units_for(factors) ** to_device(self.indices, factors)).prod(dim=1)

    @cached_property
    def product_rule(self) -> tuple[tuple[Monomial, ...], ...]:
        """For each stream α, the terms C(α, β) ∂^β a ∂^(α-β) b of ∂^α (a b)."""
        return tuple(self._shared_out(index, index) for index in self.indices)

    @cached_property
    def slope_rule(self) -> tuple[tuple[Monomial, ...], ...]:
        """For each stream α after the value, the terms ∂^β p ∂^(α-β) z of ∂^α y, if y' = p z'."""
        return tuple(self._shared_out(step_down(index)[0], index) for index in self.indices[1:])

    def _shared_out(self, free: MultiIndex, index: MultiIndex) -> tuple[Monomial, ...]:
        """Each way for the first of two factors to take some `free` derivatives of `index`."""
        return tuple(
            Monomial(
                math.prod(map(math.comb, free, part)),
                (self.stream[part], self.stream[tuple(map(operator.sub, index, part))]),
            )
            for part in _below(free)
        )

    @cached_property
    def chain_rule(self) -> tuple[tuple[Monomial, ...], ...]:
        """For each stream α, the terms of ∂^α f(z). One of k streams is a multiple of f⁽ᵏ⁾."""
        expansions: dict[MultiIndex, Counter[tuple[MultiIndex, ...]]] = {
            self.indices[0]: Counter({(): 1})
        }
        for index in self.indices[1:]:
            lower, axis = step_down(index)
            terms = expansions[index] = Counter()
            for factors, multiplicity in expansions[lower].items():
                terms[tuple(sorted([*factors, unit_index(len(index), axis)]))] += multiplicity
                for at, factor in enumerate(factors):
                    raised = [*factors[:at], _moved(factor, axis, 1), *factors[at + 1 :]]
                    terms[tuple(sorted(raised))] += multiplicity
        return tuple(
            tuple(
                Monomial(multiplicity, tuple(self.stream[factor] for factor in factors))
                for factors, multiplicity in terms.items()
            )
            for terms in expansions.values()
        )


def _below(index: MultiIndex) -> Iterable[MultiIndex]:
    return product(*(range(order + 1) for order in index))


def _moved(index: MultiIndex, axis: int, by: int) -> MultiIndex:
    return (*index[:axis], index[axis] + by, *index[axis + 1 :])
