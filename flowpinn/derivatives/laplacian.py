"""One stream for a whole Laplacian (Li et al., arXiv:2307.08214)."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from flowpinn.derivatives.derivative_set import DerivativeSet, Monomial, MultiIndex
from flowpinn.transfer import to_device


class PooledDerivativeSet(DerivativeSet):
    """A derivative set that carries a Laplacian as one stream, which saves work.

    The streams of `full`, but with one for the sum of the `pooled` second derivatives.

    That stream stands under the first of them. Each rule is linear in the highest derivatives,
    so the sum obeys the sum of their rules: Δf(z) = f''(z) |∇z|² + f'(z) Δz.
    """

    def __init__(self, full: DerivativeSet, pooled: Sequence[MultiIndex]) -> None:
        super().__init__(len(pooled[0]), (i for i in full.indices if i not in pooled[1:]))
        self.full, self._pooled = full, tuple(pooled)
        self._members = [
            [full.stream[each] for each in (pooled if index == pooled[0] else [index])]
            for index in self.indices
        ]

    def streams_of(self, indices: Sequence[MultiIndex]) -> list[int]:
        return super().streams_of(indices[:1] if tuple(indices) == self._pooled else indices)

    def evened(self, units: Tensor) -> Tensor:
        """The parts of a sum need one unit: the geometric mean of theirs."""
        units = units.expand(len(self._pooled[0]))
        is_pooled = to_device([any(orders) for orders in zip(*self._pooled, strict=True)], units)
        shared = (is_pooled @ units.log() / len(self._pooled)).exp()
        return torch.where(is_pooled > 0, shared, units)

    def pool(self, stack: Tensor) -> Tensor:
        """From a stack of `full` to one of this set."""
        return torch.stack(
            [sum((stack[s] for s in rest), stack[first]) for first, *rest in self._members]
        )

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
        """Terms that differ only in which second derivative they have become one."""
        ours = {old: new for new, members in enumerate(self._members) for old in members}
        return tuple(
            tuple(
                dict.fromkeys(
                    Monomial(multiplicity, tuple(ours[stream] for stream in streams))
                    for member in members
                    for multiplicity, streams in rule[member]
                )
            )
            for members in self._members
        )
