"""Whether torch's derivatives of a user's module by its weights are the true ones.

They are silently wrong past some order for layer and instance normalisation, and for anything that
hides a weight from autograd. One comparison with finite differences finds them all.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet, nested_derivatives, nested_rows
from flowpinn.geometry import Stream, random_stream
from flowpinn.objective.network import Network
from flowpinn.problem import rms

_TOLERANCE = 1e-3  # far over the error of the differences, and far under the faults that are known
_SHORTER, _MARGIN = 4, 10  # a second, shorter step shows that error, which is allowed this often


def gradient_error(network: Network, points: Tensor, derivative_set: DerivativeSet) -> float:
    """The relative error of the stack's slope along a random change of the weights.

    It is zero if finite differences cannot tell it from their own error. The network must have no
    unknowns.
    """
    rng, start = random_stream(Stream.PROBE), network.weights()

    def random(like: Tensor) -> Tensor:
        return torch.from_numpy(rng.choice([-1.0, 1.0], like.shape)).to(like)

    def stack() -> Tensor:
        return nested_derivatives(network.module, points, derivative_set).detach()

    sizes = [rms(p.detach()).expand(p.numel()) for p in network.parameters]
    direction = random(start) * torch.cat(sizes).clamp(min=1e-3 * rms(start))
    values = stack()
    # Each derivative of each field counts alike, whatever its units.
    cotangent = random(values) * rms(values, dim=1).reciprocal().nan_to_num(0, 0)[:, None]

    def difference(step: float) -> Tensor:
        ends = []
        for sign in (1, -1):
            network.assign(start + sign * step * direction)
            ends.append((cotangent * stack()).sum(dim=(0, 2)))
        return (ends[0] - ends[1]) / (2 * step)

    step = torch.finfo(start.dtype).eps ** (1 / 3)
    try:
        expected, finer = difference(step), difference(step / _SHORTER)
    finally:
        network.assign(start)
    allowed = _TOLERANCE * expected.norm() + _MARGIN * (expected - finer).norm()
    miss = max(_misses(network, points, derivative_set, cotangent, direction, expected))
    return miss / expected.norm().item() if miss > allowed else 0.0


def _misses(
    network: Network,
    points: Tensor,
    derivative_set: DerivativeSet,
    cotangent: Tensor,
    direction: Tensor,
    expected: Tensor,
) -> Iterator[float]:
    """By how much the two ways of training miss it: a backward pass, and Gauss-Newton's rows."""
    with torch.enable_grad():
        total = (cotangent * nested_derivatives(network.module, points, derivative_set)).sum()
        slope = network.gradient(total) @ direction if total.requires_grad else 0
    yield abs(slope - expected.sum()).item() / math.sqrt(len(points))
    # Where torch.func cannot transform a module, Gauss-Newton refuses it and the rest can train.
    with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
        rows = nested_rows(network.module, points, derivative_set, cotangent, network.parameters)
        jacobian = torch.cat([block.dense() for block in rows], dim=1)
        yield (jacobian @ direction - expected).norm().item()
