"""Values stacked with their derivatives, and the operations of a network on the stack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from flowpinn.derivatives.basis import Basis
from flowpinn.derivatives.tape import Tape
from flowpinn.transfer import sent

_LINEAR_SOFTPLUS = 40  # past this it is z, to rounding; torch's default of 20 leaves a step


@dataclass(frozen=True)
class Jet:
    """`stack[s, n, w]` is derivative `basis.indices[s]` of feature w at point n.

    With a `tape`, each use of a weight is recorded for the per-point Jacobian.
    """

    stack: Tensor
    basis: Basis
    tape: Tape | None = None

    @staticmethod
    def of_values(values: Tensor) -> "Jet":
        """The jet that carries no derivatives."""
        return Jet(values[None], Basis(0))

    @staticmethod
    def of_points(points: Tensor, basis: Basis, units: Tensor, tape: Tape | None = None) -> "Jet":
        """The coordinates x, `(N, axes)`, with their derivatives by x / units."""
        slopes = sent([[i * (sum(index) == 1) for i in index] for index in basis.indices], points)
        stack = (slopes * basis.evened(units))[:, None].expand(-1, *points.shape)
        return Jet(stack, basis, tape).shift(points)

    @staticmethod
    def join(jets: Sequence["Jet"]) -> "Jet":
        """Concatenate features."""
        return jets[0].like(torch.cat([jet.stack for jet in jets], dim=-1))

    @property
    def value(self) -> Tensor:
        return self.stack[0]

    def like(self, stack: Tensor) -> "Jet":
        return Jet(stack, self.basis, self.tape)

    def features(self, columns: Sequence[int]) -> "Jet":
        return self.like(self.stack.index_select(-1, sent(columns, self.stack, torch.int64)))

    def scale(self, factor: Tensor | float) -> "Jet":
        """Multiply by a constant."""
        return self.like(self.stack * factor)

    def shift(self, offset: Tensor) -> "Jet":
        """Add a constant `(W,)` or `(N, W)`, which changes the value alone."""
        padding = (0, 0, 0, 0, 0, len(self.basis) - 1)
        return self.like(self.stack + functional.pad(torch.atleast_2d(offset)[None], padding))

    def add(self, other: "Jet", factor: float = 1.0) -> "Jet":
        return self.like(torch.add(self.stack, other.stack, alpha=factor))

    def multiply(self, other: "Jet") -> "Jet":
        """The product entry by entry, by Leibniz's rule."""
        left, right = self.stack.unbind(), other.stack.unbind()
        results = []
        for (_, (a, b)), *others in self.basis.product_rule:  # the first monomial occurs once
            total = left[a] * right[b]
            for count, (a, b) in others:
                total = torch.addcmul(total, left[a], right[b], value=count)
            results.append(total)
        return self.like(torch.stack(results))

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> "Jet":
        """z Wᵀ + b: one matrix product for every stream."""
        result = self.like(functional.linear(self.stack, weight))
        if bias is not None:
            result = result.shift(bias)
        if self.tape is not None:
            self.tape.record_linear(weight, bias, self.stack, result.stack)
        return result

    def per_point(self, weights: Tensor) -> Tensor:
        """Give each point its own view `(N, K)` of weights `(K,)` that are used entry by entry."""
        copies = weights.expand(self.stack.shape[1], -1)
        if self.tape is not None:
            self.tape.record_copies(weights, copies)
        return copies

    def compose(self, derivatives: Sequence[Tensor]) -> "Jet":
        """f(z) entry by entry, by Faà di Bruno's formula, given f⁽ᵏ⁾(value) for k = 0 … order."""
        streams = self.stack.unbind()
        results = [derivatives[0]]
        for monomials in self.basis.chain_rule[1:]:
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
        value = self.value
        return self.harmonic(value.sin(), value.cos() if self.basis.order else value)

    def cos(self) -> "Jet":
        value = self.value
        return self.harmonic(value.cos(), -value.sin())

    def harmonic(self, height: Tensor, slope: Tensor) -> "Jet":
        """f(z) for an f with f'' = -f, given f and f' at the value."""
        derivatives = [height, slope]
        while len(derivatives) <= self.basis.order:
            derivatives.append(-derivatives[-2])
        return self.compose(derivatives)

    def exp(self) -> "Jet":
        return self.compose([self.value.exp()] * (self.basis.order + 1))

    def reciprocal(self) -> "Jet":
        y = [self.value.reciprocal()]
        for k in range(1, self.basis.order + 1):
            y.append(-k * y[-1] * y[0])
        return self.compose(y)

    def tanh(self) -> "Jet":
        return self.compose(_tanh_derivatives(self.value, self.basis.order))

    def sigmoid(self) -> "Jet":
        return self.compose(_sigmoid_derivatives(self.value, self.basis.order))

    def softplus(self) -> "Jet":
        """ln(1 + eᶻ), whose slope is the sigmoid."""
        value, order = self.value, self.basis.order
        slopes = _sigmoid_derivatives(value, order - 1) if order else []
        return self.compose([functional.softplus(value, threshold=_LINEAR_SOFTPLUS), *slopes])


def _tanh_derivatives(value: Tensor, order: int) -> list[Tensor]:
    """Uses y' = 1 - y², so y⁽ᵏ⁺¹⁾ = -Σ_j C(k, j) y⁽ʲ⁾ y⁽ᵏ⁻ʲ⁾ for k ≥ 1."""
    y = [value.tanh()]
    if order:
        y.append(1 - y[0] * y[0])
    for k in range(1, order):
        total = -2 * y[0] * y[k]
        for j in range(1, k):
            total = torch.addcmul(total, y[j], y[k - j], value=-math.comb(k, j))
        y.append(total)
    return y


def _sigmoid_derivatives(value: Tensor, order: int) -> list[Tensor]:
    """The sigmoid is (1 + tanh(z/2)) / 2."""
    first, *rest = _tanh_derivatives(value / 2, order)
    return [(1 + first) / 2, *(y / 2 ** (k + 2) for k, y in enumerate(rest))]
