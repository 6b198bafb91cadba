"""The operations of a layer on a stack, written in place and with their own backward passes.

For y = f(z), a change of z changes y by the product of jets p·dz, where p is the jet of f'(z). So
the backward pass is the transpose of Leibniz's rule, and it keeps p in place of every temporary.
p is an output too, which makes the backward pass differentiable in its turn.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from flowpinn.derivatives.derivative_set import DerivativeSet, Monomial


class Biased(Function):
    """Add a bias to the value stream of a stack that nothing else uses."""

    @staticmethod
    def forward(ctx: Any, stack: Tensor, bias: Tensor) -> Tensor:
        ctx.mark_dirty(stack)
        stack[0].add_(bias)
        return stack

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        return gradient, gradient[0].sum(dim=0)


class Tanh(Function):
    """The tanh activation of a whole stack, with a backward pass of its own.

    The stacks of y = tanh z and p = 1 - y², from y' = p z' and p' = -2 y y'.
    """

    @staticmethod
    def forward(ctx: Any, stack: Tensor, derivative_set: DerivativeSet) -> tuple[Tensor, Tensor]:
        y, p = stack.new_empty(stack.shape), stack.new_empty(stack.shape)
        zs, ys, ps = stack.unbind(), y.unbind(), p.unbind()
        # On AMD processors, torch's tanh takes ten times as long as its sigmoid.
        torch.mul(zs[0], 2, out=ys[0]).sigmoid_()
        torch.add(stack.new_full((), -1), ys[0], alpha=2, out=ys[0])
        torch.addcmul(stack.new_ones(()), ys[0], ys[0], value=-1, out=ps[0])
        for stream, terms in enumerate(derivative_set.slope_rule, start=1):
            _write(ys[stream], terms, ps, zs, 1)
            _write(ps[stream], terms, ys, ys, -2)
        _keep(ctx, derivative_set, y, p)
        return y, p

    @staticmethod
    def backward(ctx: Any, at_y: Tensor | None, at_p: Tensor | None) -> tuple[Tensor, None]:
        y, p = ctx.saved_tensors
        if at_p is not None:
            at_y = _transposed(ctx.derivative_set, -2 * y, at_p) + (0 if at_y is None else at_y)
        return _transposed(
            ctx.derivative_set, p, torch.zeros_like(y) if at_y is None else at_y
        ), None


class Sinusoid(Function):
    """The sine or wavelet activation of a whole stack, with a backward pass of its own.

    The stacks of y = R sin(z + φ) and p = R cos(z + φ), from y' = p z' and p' = -y z'.

    R and φ are `(N, 1)` or `(1, 1)`. Without them, R = 1 and φ = 0.
    """

    @staticmethod
    def forward(
        ctx: Any,
        stack: Tensor,
        derivative_set: DerivativeSet,
        radius: Tensor | None,
        phase: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        y, p = stack.new_empty(stack.shape), stack.new_empty(stack.shape)
        zs, ys, ps = stack.unbind(), y.unbind(), p.unbind()
        angle = zs[0] if phase is None else torch.add(zs[0], phase, out=ps[0])
        torch.sin(angle, out=ys[0])
        torch.cos(angle, out=ps[0])
        if radius is not None:
            ys[0].mul_(radius)
            ps[0].mul_(radius)
        for stream, terms in enumerate(derivative_set.slope_rule, start=1):
            _write(ys[stream], terms, ps, zs, 1)
            _write(ps[stream], terms, ys, zs, -1)
        _keep(ctx, derivative_set, y, p, radius)
        return y, p

    @staticmethod
    def backward(ctx: Any, at_y: Tensor | None, at_p: Tensor | None) -> tuple[Tensor | None, ...]:
        y, p, radius = ctx.saved_tensors
        at_y = torch.zeros_like(y) if at_y is None else at_y
        at_z = _transposed(ctx.derivative_set, p, at_y)
        if at_p is not None:
            at_z = at_z - _transposed(ctx.derivative_set, y, at_p)
        if radius is None:
            return at_z, None, None, None
        stretch = _inner(at_y, y, len(radius))
        if at_p is not None:
            stretch = stretch + _inner(at_p, p, len(radius))
        return at_z, None, stretch / radius, at_z[0].sum_to_size(radius.shape)


def _keep(ctx: Any, derivative_set: DerivativeSet, *tensors: Tensor | None) -> None:
    ctx.derivative_set = derivative_set
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)


def _inner(left: Tensor, right: Tensor, rows: int) -> Tensor:
    """The inner product of two stacks as `(rows, 1)`: by point, or for one row, over all."""
    if rows == 1:
        return left.flatten().dot(right.flatten())[None, None]
    return (left * right).sum_to_size(rows, 1)


def _write(
    out: Tensor,
    terms: Sequence[Monomial],
    left: Sequence[Tensor],
    right: Sequence[Tensor],
    factor: int,
) -> None:
    """out = factor Σ multiplicity · left_a · right_b."""
    total = out.new_zeros(())
    for multiplicity, (a, b) in terms:
        total = torch.addcmul(total, left[a], right[b], value=factor * multiplicity, out=out)


def _transposed(derivative_set: DerivativeSet, factor: Tensor, cotangent: Tensor) -> Tensor:
    """The transpose of the map that multiplies a jet by the jet `factor`."""
    factors, parts = factor.unbind(), cotangent.unbind()
    result = cotangent * factors[0]
    for part, terms in zip(parts, derivative_set.product_rule, strict=True):
        for multiplicity, (a, b) in terms:
            if a:
                result[b].addcmul_(part, factors[a], value=multiplicity)
    return result
