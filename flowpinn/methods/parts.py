"""Inputs, layers and starting weights as the comparison methods' authors have them."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from flowpinn.arguments import one_of, whole_number
from flowpinn.derivatives import Jet
from flowpinn.models import Embedding, OutputMap
from flowpinn.models.flows import MAX_DEPTH, allowed_width
from flowpinn.models.layers import Chain, JetModule, Linear, Wavelet
from flowpinn.problem import Problem

BIAS = 0.01


class Harmonics(Embedding):
    """The embedding of the comparison methods, which leaves coordinates in the problem's units.

    Each periodic coordinate x, of period P, is replaced by cos 2πkx/P and sin 2πkx/P for k = 1 …
    `modes`.

    Args:
        problem: the problem that it is for.
        modes: the number of harmonics on each periodic axis. With none, nothing is replaced.
        constant: whether to add the feature 1.
        axes: the names of the periodic axes. By default they are the problem's `periodic_axes`.
    """

    wavenumbers: Tensor

    def __init__(
        self,
        problem: Problem,
        modes: int = 0,
        constant: bool = False,
        axes: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        modes = whole_number("modes", modes, least=0, most=MAX_DEPTH)
        axes = () if not modes else problem.periodic_axes if axes is None else axes
        periods = {
            problem.axes.index(axis): np.ptp(problem.domain.bounds[axis])
            for axis in (one_of("axis", each, problem.axes) for each in axes)
        }
        self._open = [at for at in range(len(problem.axes)) if at not in periods]
        self._wrapped = [at for at in periods for _ in range(modes)]
        self._constant = bool(constant)
        self.features = len(self._open) + self._constant + 2 * len(self._wrapped)
        turns = [k / period for period in periods.values() for k in range(1, modes + 1)]
        self.register_buffer("wavenumbers", 2 * math.pi * torch.tensor(turns, dtype=torch.float64))

    def carry(self, jet: Jet) -> Jet:
        angles = jet.features(self._wrapped).scale(self.wavenumbers)
        one = [jet.features([0]).scale(0).shift(jet.stack.new_ones(1))] if self._constant else []
        return Jet.join([jet.features(self._open), *one, angles.circle()])

    def deviations(self, frequencies: Tensor) -> Tensor:
        return frequencies.new_ones(self.features)


class Unscaled(OutputMap):
    """The output map of the comparison methods, under which the head's numbers are the fields."""

    settings = None

    def carry(self, points: Tensor, head: Jet) -> Jet:
        return head


def check_size(width: int, depth: int) -> None:
    allowed_width(width, whole_number("depth", depth, most=MAX_DEPTH))


@torch.no_grad()
def glorot(
    module: nn.Module, rng: np.random.Generator, normal: bool = False, bias: float = BIAS
) -> None:
    """Redraw every linear layer with variance 2 / (inputs + outputs), and constant biases."""
    for layer in module.modules():
        if isinstance(layer, Linear):
            shape = tuple(layer.weight.shape)
            draws = rng.normal(size=shape) if normal else math.sqrt(3) * rng.uniform(-1, 1, shape)
            layer.weight.copy_(torch.from_numpy(draws) * math.sqrt(2 / sum(shape)))
            layer.bias.fill_(bias)


@torch.no_grad()
def fan_in_uniform(weights: Tensor, inputs: int, rng: np.random.Generator) -> None:
    """Redraw within ±1/√inputs, as torch's own layers start."""
    weights.copy_(torch.from_numpy(rng.uniform(-1, 1, weights.shape)) / math.sqrt(inputs))


def affine(inputs: int, outputs: int, rng: np.random.Generator, bias: float = BIAS) -> Linear:
    """A linear layer with Glorot-uniform weights."""
    layer = Linear(inputs, outputs, rng, 0.0)
    glorot(layer, rng, bias=bias)
    return layer


def wavelet_layers(widths: Sequence[int], rng: np.random.Generator) -> JetModule:
    """Linear layers between these widths, with a wavelet between each two."""
    layers: list[JetModule] = [affine(widths[0], widths[1], rng)]
    for inputs, outputs in pairwise(widths[1:]):
        layers += [Wavelet(), affine(inputs, outputs, rng)]
    return Chain(layers)
