"""Values stacked with their derivatives, and the operations of a network on the stack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from flowpinn.derivatives.derivative_set import DerivativeSet
from flowpinn.derivatives.fused import Biased, Sinusoid, Tanh
from flowpinn.derivatives.tape import Tape
from flowpinn.transfer import to_device

_LINEAR_SOFTPLUS = 40  # past this it is z, to rounding; torch's default of 20 leaves a step


@dataclass(frozen=True)
class Jet:
    """A layer's values with their derivatives by the inputs, as they travel through a network.

    `stack[s, n, w]` is derivative `derivative_set.indices[s]` of feature w at point n.

    With a `tape`, each use of a weight is recorded for the per-point Jacobian. A jet of values
    alone uses torch's own operations, so `torch.func` can transform any model's `forward`.
    """

    stack: Tensor
    derivative_set: DerivativeSet
    tape: Tape | None = None

    @staticmethod
    def of_values(values: Tensor) -> "Jet":
        """The jet that carries no derivatives."""
        return Jet(values[None], DerivativeSet(0))

    @staticmethod
    def of_points(
        points: Tensor, derivative_set: DerivativeSet, units: Tensor, tape: Tape | None = None
    ) -> "Jet":
        """The coordinates x, `(N, axes)`, with their derivatives by x / units."""
        scaled = derivative_set.scaled
        slopes = to_device(scaled.slopes(), points) * scaled.units_for(units)
        return Jet(slopes[:, None].expand(-1, *points.shape), scaled, tape).shift(points)

    @staticmethod
    def join(jets: Sequence["Jet"]) -> "Jet":
        """Concatenate features."""
        return jets[0].like(torch.cat([jet.stack for jet in jets], dim=-1))

    @property
    def value(self) -> Tensor:
        return self.stack[0]

    def like(self, stack: Tensor) -> "Jet":
        return Jet(stack, self.derivative_set, self.tape)

    def features(self, columns: Sequence[int]) -> "Jet":
        return self.like(self.stack.index_select(-1, to_device(columns, self.stack, torch.int64)))

    def scale(self, factor: Tensor | float) -> "Jet":
        """Multiply by a constant."""
        return self.like(self.stack * factor)

    def shift(self, offset: Tensor) -> "Jet":
        """Add a constant `(W,)` or `(N, W)`, which changes the value alone."""
        padding = (0, 0, 0, 0, 0, len(self.derivative_set) - 1)
        return self.like(self.stack + functional.pad(torch.atleast_2d(offset)[None], padding))

    def add(self, other: "Jet", factor: float = 1.0) -> "Jet":
        return self.like(torch.add(self.stack, other.stack, alpha=factor))

    def multiply(self, other: "Jet") -> "Jet":
        """The product entry by entry, by Leibniz's rule."""
        left, right = self.stack.unbind(), other.stack.unbind()
        results = []
        for (
            _,
            (a, b),
        ), *others in self.derivative_set.product_rule:  # the first monomial occurs once
            total = left[a] * right[b]
            for count, (a, b) in others:
                total = torch.addcmul(total, left[a], right[b], value=count)
            results.append(total)
        return self.like(torch.stack(results))

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> "Jet":
        """z Wᵀ + b: one matrix product for every stream."""
        if bias is not None and self.derivative_set.order:
            stack = Biased.apply(functional.linear(self.stack, weight), bias)
        else:
            stack = functional.linear(self.stack, weight, bias)
        if self.tape is not None:
            self.tape.record_linear(weight, bias, self.stack, stack)
        return self.like(stack)

    def per_point(self, weights: Tensor) -> Tensor:
        """Weights `(K,)` that are used entry by entry, as `(1, K)`; for a tape, as `(N, K)`."""
        if self.tape is None:
            return weights[None]
        copies = weights.expand(self.stack.shape[1], -1)
        self.tape.record_copies(weights, copies)
        return copies

    def compose(self, derivatives: Sequence[Tensor]) -> "Jet":
        """f(z) entry by entry, by Faà di Bruno's formula, given f⁽ᵏ⁾(value) for k = 0 … order."""
        streams = self.stack.unbind()
        results = [derivatives[0]]
        for monomials in self.derivative_set.chain_rule[1:]:
            total = None
            for multiplicity, (*others, last) in monomials:
                factor = derivatives[len(others) + 1]
                for stream in others:
                    factor = factor * streams[stream]
                if total is None:  # the first monomial is f⁽ᵏ⁾ Π z_axis, which occurs once
                    total = factor * streams[last]
                else:
                    total = torch.addcmul(total, factor, streams[last], value=multiplicity)
            assert total is not None
            results.append(total)
        return self.like(torch.stack(results))

    def sin(self) -> "Jet":
        if not self.derivative_set.order:
            return self.like(self.stack.sin())
        return self.like(Sinusoid.apply(self.stack, self.derivative_set, None, None)[0])

    def circle(self) -> "Jet":
        """The cosines of the features, then their sines."""
        if not self.derivative_set.order:
            return self.like(torch.cat([self.stack.cos(), self.stack.sin()], dim=-1))
        sines, cosines = Sinusoid.apply(self.stack, self.derivative_set, None, None)
        return self.like(torch.cat([cosines, sines], dim=-1))

    def wave(self, a: Tensor, b: Tensor) -> "Jet":
        """a sin z + b cos z, for a and b from `per_point` that are not both zero."""
        if not self.derivative_set.order:
            return self.like(a * self.stack.sin() + b * self.stack.cos())
        return self.like(Sinusoid.apply(self.stack, self.derivative_set, a.hypot(b), b.atan2(a))[0])

    def exp(self) -> "Jet":
        return self.compose([self.value.exp()] * (self.derivative_set.order + 1))

    def reciprocal(self) -> "Jet":
        y = [self.value.reciprocal()]
        for k in range(1, self.derivative_set.order + 1):
            y.append(-k * y[-1] * y[0])
        return self.compose(y)

    def tanh(self) -> "Jet":
        if not self.derivative_set.order:
            return self.like(self.stack.tanh())
        return self.like(Tanh.apply(self.stack, self.derivative_set)[0])

    def sigmoid(self) -> "Jet":
        return self.compose(_sigmoid_derivatives(self.value, self.derivative_set.order))

    def softplus(self) -> "Jet":
        """ln(1 + eᶻ), whose slope is the sigmoid."""
        value, order = self.value, self.derivative_set.order
        slopes = _sigmoid_derivatives(value, order - 1) if order else []
        return self.compose([functional.softplus(value, threshold=_LINEAR_SOFTPLUS), *slopes])


def _sigmoid_derivatives(value: Tensor, order: int) -> list[Tensor]:
    """Uses y' = y (1 - y), so y⁽ᵏ⁺¹⁾ = (1 - 2y) y⁽ᵏ⁾ - Σ C(k, j) y⁽ʲ⁾ y⁽ᵏ⁻ʲ⁾ over 0 < j < k."""
    y = [value.sigmoid()]
    if order:
        y.append(y[0] * (1 - y[0]))
    for k in range(1, order):
        total = (1 - 2 * y[0]) * y[k]
        for j in range(1, k):
            total = torch.addcmul(total, y[j], y[k - j], value=-math.comb(k, j))
        y.append(total)
    return y
