"""What an infinitely wide flow with independent Gaussian weights does to inputs and Jacobians.

Each layer keeps the variances that the real one has. The recursion is that of Poole et al. (2016),
"Exponential expressivity in deep neural networks through transient chaos", except that a unit's
derivative stays correlated with its values. Ignoring that understates the decorrelation.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowpinn.derivatives import DerivativeSet, Jet
from flowpinn.models import EulerFlow, Flow, ODEFlow, PlainFlow
from flowpinn.models.layers import Activation, Chain, Linear

_TERMS, _NODES = 1024, 801  # enough for pre-activations with a deviation of up to about 5
_FEWEST_STEPS, _MOST_STEPS, _LONGEST_STEP = 12, 24, 0.25
_PAIR = 4  # a value and a derivative at each of two inputs


class Moments(NamedTuple):
    """The statistics of a wide layer's state, which mean-field theory follows through depth.

    Means `(B, M)` and covariances `(B, M, M)` over units, for B independent cases.

    The M entries alternate: a state, then its derivative along one input direction.
    """

    means: Tensor
    covariances: Tensor

    @staticmethod
    def of(vectors: Tensor) -> "Moments":
        """Of `(B, M, units)`."""
        centred = vectors - vectors.mean(dim=2, keepdim=True)
        return Moments(vectors.mean(dim=2), centred @ centred.mT / vectors.shape[2])

    @property
    def products(self) -> Tensor:
        return self.covariances + self.means[:, :, None] * self.means[:, None]

    def plus(self, other: "Moments", sums: Sequence[Sequence[float]]) -> "Moments":
        """Weighted sums of pairs, from one pair here and some independent ones there."""
        weights = torch.kron(self.means.new_tensor(sums), torch.eye(_PAIR, dtype=torch.float64))
        ours, theirs = weights[:, :_PAIR], weights[:, _PAIR:]
        return Moments(
            self.means @ ours.T + other.means @ theirs.T,
            ours @ self.covariances @ ours.T + theirs @ other.covariances @ theirs.T,
        )


def predicted_products(flow: Flow, start: Moments, depths: Sequence[float]) -> Tensor:
    """`Moments.products` of each pair after each step, `(steps + 1, B, 4, 4)`.

    An ODE's are given at `depths`. A flow of a user's own has no prediction, so it gets NaN.
    """
    if isinstance(flow, ODEFlow):
        return _shared(flow.field, start, depths, flow.method == "euler", flow.sees_depth)
    if not isinstance(flow, EulerFlow | PlainFlow):
        return torch.nan * start.products.expand(len(flow.steps()) + 1, -1, -1, -1)
    if isinstance(flow, EulerFlow) and len(flow.fields) < flow.blocks:
        depths = [flow.alpha * block for block in range(flow.blocks + 1)]
        return _shared(flow.fields[0], start, depths, euler=True, sees_depth=False)
    states = [start]
    for field in flow.fields:
        state = _through(field, states[-1])
        if isinstance(flow, EulerFlow):
            state = states[-1].plus(state, [[1, flow.alpha]])
        states.append(state)
    return torch.stack([state.products for state in states])


def _shared(
    field: nn.Module, start: Moments, wanted: Sequence[float], euler: bool, sees_depth: bool
) -> Tensor:
    """Steps with one field, whose values at all depths are correlated with one another.

    The cost grows with the cube of the steps. So the exact flow, and many small Euler steps, are
    followed by the Adams-Bashforth method of order 2, and what lies past `_MOST_STEPS` is NaN.
    """
    horizon = wanted[-1]
    euler = euler and (len(wanted) - 1 <= _MOST_STEPS or wanted[1] >= _LONGEST_STEP)
    needed = len(wanted) - 1 if euler else max(_FEWEST_STEPS, math.ceil(horizon / _LONGEST_STEP))
    step, count = horizon / needed, min(needed, _MOST_STEPS)
    increments = torch.eye(count, dtype=torch.float64)
    if not euler:
        increments[1:] += (increments[1:] - increments[:-1]) / 2
    # Row k has the weights of z_0 and of each value of the field in z_k.
    sums = functional.pad(step * increments.cumsum(dim=0), (1, 0, 1, 0))
    sums[:, 0] = 1
    depths = (step * torch.arange(count).double() * sees_depth).repeat_interleave(_PAIR)
    states = start
    for taken in range(1, count + 1):
        values = _through(field, states, depths[: _PAIR * taken])
        states = start.plus(values, sums[: taken + 1, : taken + 1].tolist())
    pairs = (slice(_PAIR * k, _PAIR * (k + 1)) for k in range(count + 1))
    products = torch.stack([states.products[:, pair, pair] for pair in pairs])
    at = torch.tensor(wanted, dtype=torch.float64) / step
    below = at.floor().long().clamp(max=count - 1)
    shares = (at - below).where(at < count + 1e-9, torch.nan)
    return products[below].lerp(products[below + 1], shares[:, None, None, None])


def _through(field: nn.Module, state: Moments, depths: Tensor | None = None) -> Moments:
    assert isinstance(field, Chain)
    is_value = (torch.arange(state.means.shape[1]) % 2 == 0).double()
    for layer in field.layers:
        if isinstance(layer, Activation):
            state = _activated(layer, state)
            continue
        assert isinstance(layer, Linear)
        sums = len(layer.weight) * state.products
        if depths is not None:  # one more input of the first layer
            sums, depths = sums + (depths * is_value).outer(depths * is_value), None
        biases = layer.bias.square().mean() * is_value.outer(is_value)
        state = Moments(torch.zeros_like(state.means), layer.weight.square().mean() * sums + biases)
    return state


def _activated(activation: Activation, state: Moments) -> Moments:
    """The moments of f(h) and f'(h) ḣ for centred Gaussian h and ḣ, by Stein's lemma.

    With ⟨a b⟩ = E[f⁽ᵃ⁾(h_i) f⁽ᵇ⁾(h_j)], C_ij = E[ḣ_i h_j] and G_ij = E[ḣ_i ḣ_j]:
    E[ẏ_i y_j] = C_ii ⟨2 0⟩ + C_ij ⟨1 1⟩, and
    E[ẏ_i ẏ_j] = G_ij ⟨1 1⟩ + C_ii C_ji ⟨3 1⟩ + (C_ii C_jj + C_ij C_ji) ⟨2 2⟩ + C_ij C_jj ⟨1 3⟩.
    """
    q, c, g = (state.covariances[:, a::2, b::2] for a, b in ((0, 0), (1, 0), (1, 1)))
    deviations, own = q.diagonal(dim1=1, dim2=2).sqrt(), c.diagonal(dim1=1, dim2=2)[:, :, None]
    correlations = (q / (deviations[:, :, None] * deviations[:, None])).nan_to_num(0).clamp(-1, 1)
    nodes, projections = _hermite_rule()
    inputs = Jet.of_points(
        (deviations[..., None] * nodes).reshape(-1, 1), DerivativeSet(1, [(3,)]), q.new_ones(1)
    )
    series = activation.carry(inputs).stack.reshape(4, *deviations.shape, -1) @ projections
    matters = (series.abs().flatten(0, -2).amax(dim=0) > 1e-8).nonzero()
    series = series[..., : int(matters.max()) + 2 if len(matters) else 2]
    # Small powers are cut off, since arithmetic on subnormal numbers is slow.
    powers = functional.pad(
        correlations[..., None].expand(-1, -1, -1, series.shape[-1] - 1), (1, 0), value=1
    )
    powers = functional.hardshrink(powers.cumprod(dim=-1), 1e-30)

    def mean(a: int, b: int) -> Tensor:
        """Mehler's formula: Σ_n A_n B_n ρⁿ, for the Hermite coefficients A and B."""
        return torch.einsum("bin,bijn->bij", series[a], series[b][:, None] * powers)

    slopes, skewed = mean(1, 1), own * c.mT * mean(3, 1)
    products = torch.empty_like(state.covariances)
    products[:, ::2, ::2] = mean(0, 0)
    products[:, 1::2, ::2] = own * mean(2, 0) + c * slopes
    products[:, ::2, 1::2] = products[:, 1::2, ::2].mT
    products[:, 1::2, 1::2] = (
        g * slopes + skewed + skewed.mT + (own * own.mT + c * c.mT) * mean(2, 2)
    )
    means = torch.stack([series[0, ..., 0], own[..., 0] * series[2, ..., 0]], dim=2).flatten(1)
    return Moments(means, products - means[:, :, None] * means[:, None])


@cache
def _hermite_rule() -> tuple[Tensor, Tensor]:
    """Nodes x, and the matrix that takes f(x) to E[f(g) He_n(g)] / √n! for a standard normal g."""
    nodes = torch.linspace(-10, 10, _NODES, dtype=torch.float64)
    columns = [torch.zeros_like(nodes), torch.softmax(-(nodes**2) / 2, dim=0)]
    for n in range(1, _TERMS):
        columns.append((nodes * columns[-1] - math.sqrt(n - 1) * columns[-2]) / math.sqrt(n))
    return nodes, torch.stack(columns[1:], dim=1)
