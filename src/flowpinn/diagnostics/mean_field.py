"""What an infinitely wide flow with independent Gaussian weights does to inputs and Jacobians.

Each layer keeps the variances that the real one has. See Poole et al. (2016), "Exponential
expressivity in deep neural networks through transient chaos".
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from flowpinn.derivatives import Basis, Jet
from flowpinn.models import EulerFlow, Flow, ODEFlow, PlainFlow
from flowpinn.models.layers import Activation, Chain, Linear

_NODES = 61
_EULER_STEPS = 16  # that stand for a solver of higher order


class Moments(NamedTuple):
    """For M states, averaged over units: their means `(M,)`, their covariances `(M, M)`, and the
    inner products `(M, M)` of their Jacobians."""

    means: Tensor
    covariances: Tensor
    jacobians: Tensor

    def combined(self, weights: Tensor) -> "Moments":
        """Those of linear combinations of the states."""
        both = [weights @ matrix @ weights.T for matrix in (self.covariances, self.jacobians)]
        return Moments(weights @ self.means, *both)

    def beside(self, other: "Moments") -> "Moments":
        """Those of both sets of states together, if they are independent."""
        return Moments(
            torch.cat([self.means, other.means]),
            torch.block_diag(self.covariances, other.covariances),
            torch.block_diag(self.jacobians, other.jacobians),
        )


def predicted_jacobians(flow: Flow, start: Moments, depths: Sequence[float]) -> Tensor:
    """The inner products of a pair's Jacobians, `(steps + 1, 2, 2)`; for an ODE, at `depths`."""
    if isinstance(flow, ODEFlow):
        count = flow.intervals if flow.method == "euler" else _EULER_STEPS
        products = _shared(flow.field, start, count, flow.horizon / count, flow.sees_depth)
        at = torch.tensor(depths, dtype=torch.float64) * count / flow.horizon
        below = at.floor().long().clamp(max=count - 1)
        return products[below].lerp(products[below + 1], (at - below)[:, None, None])
    if not isinstance(flow, EulerFlow | PlainFlow):
        return torch.full((len(flow.steps()) + 1, 2, 2), torch.nan)
    if isinstance(flow, EulerFlow) and len(flow.fields) < flow.blocks:
        return _shared(flow.fields[0], start, flow.blocks, flow.alpha)
    states = [start]
    for field in flow.fields:
        state = _through(field, states[-1])
        if isinstance(flow, EulerFlow):
            state = states[-1].beside(state).combined(_for_a_pair([[1, flow.alpha]]))
        states.append(state)
    return torch.stack([state.jacobians for state in states])


def _shared(
    field: nn.Module, start: Moments, count: int, step: float, sees_depth: bool = False
) -> Tensor:
    """Euler steps with one field, whose values at all depths are correlated with one another."""
    states = start
    for taken in range(1, count + 1):
        depths = step * torch.arange(taken).double().repeat_interleave(2) * sees_depth
        sums = [[1.0] + [step] * k + [0.0] * (taken - k) for k in range(taken + 1)]
        states = start.beside(_through(field, states, depths)).combined(_for_a_pair(sums))
    return torch.stack([states.jacobians[k : k + 2, k : k + 2] for k in range(0, 2 * count + 1, 2)])


def _for_a_pair(weights: Sequence[Sequence[float]]) -> Tensor:
    return torch.kron(torch.tensor(weights, dtype=torch.float64), torch.eye(2).double())


def _through(field: nn.Module, state: Moments, depths: Tensor | None = None) -> Moments:
    assert isinstance(field, Chain)
    for layer in field.layers:
        if isinstance(layer, Linear):
            outputs, variance = len(layer.weight), layer.weight.square().mean()
            squares = outputs * (state.covariances + state.means.outer(state.means))
            if depths is not None:  # one more input of the first layer
                squares, depths = squares + depths.outer(depths), None
            covariances = variance * squares + layer.bias.square().mean()
            state = Moments(0 * state.means, covariances, variance * outputs * state.jacobians)
        else:
            assert isinstance(layer, Activation)
            state = _activated(layer, state)
    return state


def _activated(activation: Activation, state: Moments) -> Moments:
    """E[σ(g) σ(g')] and E[σ'(g) σ'(g')] by the trapezoidal rule, for each pair of states."""
    nodes = torch.linspace(-6, 6, _NODES, dtype=torch.float64)
    weights = torch.softmax(-(nodes**2) / 2, dim=0)

    def value_and_slope(inputs: Tensor) -> Tensor:
        jet = Jet.of_points(inputs.reshape(-1, 1), Basis(1, [(1,)]), inputs.new_ones(1))
        return activation.carry(jet).stack.reshape(2, *inputs.shape)

    deviations = state.covariances.diagonal().sqrt()
    correlations = (state.covariances / deviations.outer(deviations)).nan_to_num(0).clamp(-1, 1)
    c = correlations[..., None, None]
    first = value_and_slope(deviations[:, None] * nodes)
    second = value_and_slope(
        deviations[:, None, None] * (c * nodes[:, None] + (1 - c**2).sqrt() * nodes)
    )
    squares, slopes = torch.einsum("sia,sijab,a,b->sij", first, second, weights, weights)
    means = first[0] @ weights
    return Moments(means, squares - means.outer(means), slopes * state.jacobians)
