"""Networks whose every layer mixes two encodings of the input."""

import math
from collections.abc import Callable

import numpy as np
import scipy
import torch
from torch import nn

from flowpinn.arguments import positive_number
from flowpinn.derivatives import Jet
from flowpinn.geometry import START, TIME, Stream, random_stream, with_coordinate
from flowpinn.methods.parts import Harmonics, affine, check_size, fan_in_uniform, glorot
from flowpinn.models import JetNetwork
from flowpinn.models.layers import JetModule, Linear
from flowpinn.problem import Problem
from flowpinn.problem.given import Given, given_values

_FITTED_POINTS = 4096
_RANK_CUTOFF = 1e-5  # a closer fit needs weights so large that the first step of training ruins it


class _Gate(nn.Module):
    """The gate that mixes two encodings of the input into every layer.

    From the features Φ to the map G(f) = f ⊙ U + (1 - f) ⊙ V, with U, V = tanh Lin(Φ).
    """

    def __init__(self, u: JetModule, v: JetModule) -> None:
        super().__init__()
        self.u, self.v = u, v

    def opened(self, features: Jet) -> Callable[[Jet], Jet]:
        u, v = self.u.carry(features).tanh(), self.v.carry(features).tanh()
        gap = u.add(v, -1)
        return lambda f: f.multiply(gap).add(v)


class ModifiedMLP(JetNetwork):
    """An MLP in which every layer mixes two encodings of the input, under a linear head.

    From the features Φ of `Harmonics(problem, modes, constant=True)`, each layer is h ← G(tanh
    Lin(h)). The gate is G(f) = f ⊙ U + (1 - f) ⊙ V, with U, V = tanh Lin(Φ), and each Lin is a
    linear layer of its own. Wang, Teng and Perdikaris, arXiv:2001.04536.

    Args:
        problem: the problem that it is for.
        width: the number of units in each hidden layer.
        depth: the number of hidden layers.
        modes: the number of harmonics on each periodic axis.
        seed: decides the first weights.
    """

    def __init__(
        self, problem: Problem, *, width: int = 128, depth: int = 6, modes: int = 10, seed: int = 0
    ) -> None:
        super().__init__()
        check_size(width, depth)
        rng = random_stream(Stream.FLOW, seed)
        self.inputs = Harmonics(problem, modes, constant=True)
        features = self.inputs.features
        self.gate = _Gate(affine(features, width, rng), affine(features, width, rng))
        widths = [features] + [width] * (depth - 1)
        self.layers = nn.ModuleList(affine(inputs, width, rng) for inputs in widths)
        self.head = affine(width, len(problem.fields), rng)
        glorot(self, rng, normal=True)
        for layer in self.modules():
            if isinstance(layer, Linear):
                fan_in_uniform(layer.bias, layer.weight.shape[1], rng)

    def carry(self, jet: Jet) -> Jet:
        state = self.inputs.carry(jet)
        gate = self.gate.opened(state)
        for layer in self.layers:
            assert isinstance(layer, JetModule)
            state = gate(layer.carry(state).tanh())
        return self.head.carry(state)


class PirateNet(JetNetwork):
    """A network of gated residual blocks on trained Fourier features Φ = (cos Bz, sin Bz).

    From h = Φ, a block takes f = G(tanh Lin(h)), g = G(tanh Lin(f)) and h ← α tanh Lin(g) + (1 - α)
    h. The gate is G(f) = f ⊙ U + (1 - f) ⊙ V, with U, V = tanh Lin(Φ), and each Lin is a linear
    layer of its own. Each α starts at 0, so the network starts linear in Φ. Wang, Li, Chen and
    Perdikaris, arXiv:2402.00326.

    Args:
        problem: the problem that it is for.
        width: the number of features, and of units in each layer. It must be even.
        blocks: the number of residual blocks.
        scale: the standard deviation of B's first entries.
        periodic: whether the input z has a cosine and a sine in place of each periodic coordinate.
        factorised: whether each Lin is trained as a scale for each output times a matrix.
        fit_start: whether the head, which then has no bias, starts as the least-squares fit of the
            initial values, held constant in time. A field without any starts at zero.
        seed: decides the first weights.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        width: int = 256,
        blocks: int = 3,
        scale: float = 1.0,
        periodic: bool = True,
        factorised: bool = True,
        fit_start: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_size(width, blocks)
        if width % 2:
            raise ValueError(f"width counts cosines and sines, so it must be even, not {width}.")
        rng = random_stream(Stream.FLOW, seed)

        def layer(outputs: int = width) -> JetModule:
            return (_Factorised if factorised else _truncated)(width, outputs, rng)

        self.inputs = Harmonics(problem, int(periodic))
        draws = rng.normal(size=(width // 2, self.inputs.features))
        self.frequencies = nn.Parameter(positive_number("scale", scale) * torch.from_numpy(draws))
        self.gate = _Gate(layer(), layer())
        self.blocks = nn.ModuleList(_Block(layer(), layer(), layer()) for _ in range(blocks))
        given = given_values(problem.constraints) if fit_start else []
        start = [each for each in given if START in each.constraint.region and not any(each.index)]
        self.head = self._fitted_head(problem, start) if start else layer(len(problem.fields))

    def features(self, jet: Jet) -> Jet:
        """The jet of the Fourier features Φ, from that of the coordinates."""
        angles = self.inputs.carry(jet).linear(self.frequencies)
        return angles.circle()

    def carry(self, jet: Jet) -> Jet:
        state = self.features(jet)
        gate = self.gate.opened(state)
        for block in self.blocks:
            state = block(state, gate)
        return self.head.carry(state)

    @torch.no_grad()
    def _fitted_head(self, problem: Problem, start: list[Given]) -> JetModule:
        points = problem.domain.fixed_points(_FITTED_POINTS, Stream.PROBE)
        at_start = with_coordinate(points, problem.axes.index(TIME), problem.domain.bounds[TIME][0])
        targets = points.new_zeros(len(points), len(problem.fields))
        for given in start:
            targets[:, given.field] = given.value.at(at_start)
        features = self.features(Jet.of_values(points)).value
        fit = torch.linalg.lstsq(features, targets, rcond=_RANK_CUTOFF, driver="gelsd").solution
        return _Projection(fit.T.contiguous())


class _Block(nn.Module):
    """One of PirateNet's gated residual blocks."""

    def __init__(self, first: JetModule, second: JetModule, third: JetModule) -> None:
        super().__init__()
        self.first, self.second, self.third = first, second, third
        self.alpha = nn.Parameter(torch.zeros(1, dtype=torch.float64))

    def forward(self, state: Jet, gate: Callable[[Jet], Jet]) -> Jet:
        mixed = gate(self.second.carry(gate(self.first.carry(state).tanh())).tanh())
        change = self.third.carry(mixed).tanh().add(state, -1)
        return state.add(change.scale(state.per_point(self.alpha)))


class _Projection(JetModule):
    """A linear head without a bias, which starts from the given weights."""

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)

    def carry(self, jet: Jet) -> Jet:
        return jet.linear(self.weight)


class _Factorised(JetModule):
    """A linear layer whose weights are factorised into a scale and a direction.

    γ ⊙ (z W̃ᵀ) + b, with γ = exp N(1, 0.1²) and γ·W̃ as in `_truncated` at the start.
    """

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        super().__init__()
        layer = _truncated(inputs, outputs, rng)
        self.scales = nn.Parameter(torch.from_numpy(rng.lognormal(1, 0.1, outputs)))
        self.weight = nn.Parameter((layer.weight / self.scales[:, None]).detach())
        self.bias = layer.bias

    def carry(self, jet: Jet) -> Jet:
        if jet.tape is None:
            return jet.linear(self.scales[:, None] * self.weight, self.bias)
        # A tape must see each parameter used by itself.
        scaled = jet.linear(self.weight).scale(jet.per_point(self.scales))
        return scaled.shift(jet.per_point(self.bias))


@torch.no_grad()
def _truncated(inputs: int, outputs: int, rng: np.random.Generator) -> Linear:
    """Glorot's variance, from a normal law cut at two deviations; no bias at the start."""
    layer, law = Linear(inputs, outputs, rng, 0.0), scipy.stats.truncnorm(-2, 2)
    draws = law.rvs(size=(outputs, inputs), random_state=rng) / law.std()
    layer.weight.copy_(torch.from_numpy(draws) * math.sqrt(2 / (inputs + outputs)))
    return layer
