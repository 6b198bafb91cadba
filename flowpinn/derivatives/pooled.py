"""One stream for a whole linear operator, as Li et al. have for a Laplacian (arXiv:2307.08214)."""

import copy
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

from flowpinn.derivatives.derivative_set import DerivativeSet, Monomial, MultiIndex
from flowpinn.transfer import to_device


class PooledDerivativeSet(DerivativeSet):
    """The streams of `full`, but with one for a weighted sum L = Σ c_α ∂^α of some of the highest.

    Each rule is linear in those, so L obeys the sum of their rules. For L = ∂_t - γ ∂_xx, that is
    L f(z) = f'(z) Lz - γ f''(z) z_x².

    The stream comes last, under the index of the term that is largest in the axes' `units`, whose
    weight is made 1. The other terms read as zero. A function that has them only within L cannot
    tell.
    """

    def __init__(
        self, full: DerivativeSet, weights: Mapping[MultiIndex, float], units: Sequence[float]
    ) -> None:
        self.full, self._units, self._plain = full, tuple(units), self
        lead = max(weights, key=lambda index: abs(weights[index]) / self._unit_of(index))
        self.weights = {lead: 1.0} | {index: c / weights[lead] for index, c in weights.items()}
        self.indices = (*(index for index in full.indices if index not in weights), lead)
        self.stream = {index: stream for stream, index in enumerate(self.indices)}
        self.order = full.order

    @property
    def key(self) -> tuple[object, ...]:
        return self.indices, *self._plain.weights.items()

    @property
    def plain(self) -> DerivativeSet:
        return self._plain

    @cached_property
    def scaled(self) -> DerivativeSet:
        unit, other = self._unit_of(self.indices[-1]), copy.copy(self)
        for rule in ("product_rule", "slope_rule", "chain_rule"):
            vars(other).pop(rule, None)
        other.weights = {i: c * unit / self._unit_of(i) for i, c in self._plain.weights.items()}
        return other

    def units_for(self, units: Tensor) -> Tensor:
        return to_device(self._units, units)

    def slopes(self) -> list[list[float]]:
        axes, firsts = range(len(self._units)), [i for i in self.weights if sum(i) == 1]
        own = [sum(self.weights[index] * index[axis] for index in firsts) for axis in axes]
        return [*super().slopes()[:-1], own]

    def streams_of(self, indices: Sequence[MultiIndex]) -> list[int]:
        return [self.stream[index] for index in indices if index in self.stream]

    def pool(self, stack: Tensor) -> Tensor:
        """From a stack of `full` to one of this set, both in the user's units."""
        streams = dict(zip(self.full.indices, stack.unbind(), strict=True))
        total = sum(c * streams[index] for index, c in self._plain.weights.items())
        assert isinstance(total, Tensor)
        return torch.stack([*(streams[index] for index in self.indices[:-1]), total])

    @cached_property
    def product_rule(self) -> tuple[tuple[Monomial, ...], ...]:
        return self._summed(self.full.product_rule)

    @cached_property
    def slope_rule(self) -> tuple[tuple[Monomial, ...], ...]:
        return self._summed([(), *self.full.slope_rule])[1:]

    @cached_property
    def chain_rule(self) -> tuple[tuple[Monomial, ...], ...]:
        return self._summed(self.full.chain_rule)

    def _summed(self, rule: Sequence[Sequence[Monomial]]) -> tuple[tuple[Monomial, ...], ...]:
        """The terms that have a pooled derivative add up to the lead's, with L in its place."""

        def monomials(weights: Mapping[MultiIndex, float]) -> tuple[Monomial, ...]:
            totals = defaultdict[tuple[int, ...], float](float)
            for index, weight in weights.items():
                for multiplicity, streams in rule[self.full.stream[index]]:
                    factors = self.streams_of([self.full.indices[stream] for stream in streams])
                    if len(factors) == len(streams):
                        totals[tuple(factors)] += weight * multiplicity
            return tuple(Monomial(total, factors) for factors, total in totals.items())

        return (*(monomials({index: 1}) for index in self.indices[:-1]), monomials(self.weights))

    def _unit_of(self, index: MultiIndex) -> float:
        return math.prod(map(pow, self._units, index))
