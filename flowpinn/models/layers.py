"""Layers that carry derivatives along with values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from flowpinn.arguments import one_of
from flowpinn.derivatives import Jet


class JetModule(nn.Module, ABC):
    """A pointwise map defined on jets. Called on a tensor `(N, W)`, it maps values alone."""

    @abstractmethod
    def carry(self, jet: Jet) -> Jet:
        """Map a jet, which has values `(N, W)` with their derivatives, to that of the result."""

    def forward(self, values: Tensor) -> Tensor:
        return self.carry(Jet.of_values(values)).value


class Linear(JetModule):
    """A linear layer on jets, with seeded first weights.

    z Wᵀ + b, with W ~ N(0, deviation²), per input if that is a vector, and b ~ U(±spread).
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        rng: np.random.Generator,
        deviation: Tensor | float,
        spread: float = 0.0,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.from_numpy(rng.normal(size=(outputs, inputs))) * deviation)
        self.bias = nn.Parameter(torch.from_numpy(rng.uniform(-spread, spread, outputs)))

    def carry(self, jet: Jet) -> Jet:
        return jet.linear(self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]} → {self.weight.shape[0]}"


class Activation(JetModule):
    """A function applied entry by entry. Biases within ±`reach` cover all its shapes."""

    reach = math.pi


class Tanh(Activation):
    """The activation tanh z, which suits sharp fronts."""

    reach = 1.0

    def carry(self, jet: Jet) -> Jet:
        return jet.tanh()


class Sine(Activation):
    """The activation sin z, which suits waves and most smooth solutions."""

    def carry(self, jet: Jet) -> Jet:
        return jet.sin()


class Wavelet(Activation):
    """The trained activation of the residual-flows paper.

    a sin z + b cos z, with trained scalars a and b that start at 1.
    """

    def __init__(self) -> None:
        super().__init__()
        self.amplitudes = nn.Parameter(torch.ones(2, dtype=torch.float64))

    def carry(self, jet: Jet) -> Jet:
        return jet.wave(*jet.per_point(self.amplitudes).split(1, dim=1))


ACTIVATIONS: dict[str, type[Activation]] = {"sine": Sine, "tanh": Tanh, "wavelet": Wavelet}


def make_activation(name: str) -> Activation:
    return ACTIVATIONS[one_of("activation", name, ACTIVATIONS)]()


class Chain(JetModule):
    """One layer after another."""

    def __init__(self, layers: Iterable[JetModule]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def carry(self, jet: Jet) -> Jet:
        return carried(jet, self.layers)


def carried(jet: Jet, layers: Iterable[nn.Module]) -> Jet:
    for layer in layers:
        assert isinstance(layer, JetModule)
        jet = layer.carry(jet)
    return jet


def dense_block(
    inputs: int, width: int, layers: int, activation: str, rng: np.random.Generator
) -> Chain:
    """`layers` times a linear map and an activation, from `inputs` to `width` features."""
    parts: list[JetModule] = []
    for fan_in in [inputs] + [width] * (layers - 1):
        bend = make_activation(activation)
        parts += [Linear(fan_in, width, rng, fan_in**-0.5, bend.reach / math.pi), bend]
    return Chain(parts)
