"""PINNsFormer, and the ablations of the residual-flows paper."""

import math
from typing import Literal, TypeAlias

import numpy as np
import torch
from torch import nn

from flowpinn.arguments import one_of, whole_number
from flowpinn.derivatives import Jet
from flowpinn.geometry import Stream, random_stream
from flowpinn.methods.parts import affine, check_size, wavelet_layers
from flowpinn.models import SequenceNetwork
from flowpinn.models.jet_networks import Derivatives
from flowpinn.models.layers import Chain, JetModule, Wavelet
from flowpinn.problem import Problem

Variant: TypeAlias = Literal["full", "encoder", "linear", "mlp"]

_HEADS = 2


class PINNsFormer(SequenceNetwork):
    """A small transformer across a short sequence in time, whose members are (t + jΔ, x).

    With ω the wavelet activation, A attention and M a network of two hidden layers, it takes each
    member z to e = Lin(z), and then

        encoder   a = ω(e),  h = e + A(a, a),     m = ω(h + M(ω(h)))
        decoder              g = e + A(ω(e), m),  d = ω(g + M(ω(g)))

    and u = M(d). The prediction is member 0. The loss averages over the members, and Gauss-Newton
    cannot train it. Zhao, Ding and Prakash, arXiv:2307.11833.

    Args:
        problem: the problem that it is for, which must have time.
        variant: "full" is the whole network, and "encoder" has no decoder. "linear" and "mlp" also
            replace the encoder's attention by a linear map, or by a network of one hidden layer.
        width: the size of e, which must be even.
        hidden: the width of M in the encoder and the decoder.
        head: the width of the last M.
        members: the length of the sequence.
        spacing: Δ, as a share of the problem's span of time.
        derivatives: "exact" gives each member the derivatives of its output by the point, with
            which all members move. "summed" gives it those of the sum of all outputs by its own
            coordinates, which are the derivatives of no one output.
        seed: decides the first weights.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        variant: Variant = "full",
        width: int = 32,
        hidden: int = 256,
        head: int = 512,
        members: int = 5,
        spacing: float = 1e-4,
        derivatives: Derivatives = "exact",
        seed: int = 0,
    ) -> None:
        super().__init__(problem, members, spacing, derivatives)
        one_of("variant", variant, ("full", "encoder", "linear", "mlp"))
        check_size(max(map(whole_number, ("width", "hidden", "head"), (width, hidden, head))), 3)
        if width % _HEADS:
            raise ValueError(f"width is shared by two heads, so it must be even, not {width}.")
        rng = random_stream(Stream.FLOW, seed)

        def layer(mixer: "JetModule | Attention") -> _Layer:
            return _Layer(mixer, wavelet_layers([width, hidden, hidden, width], rng))

        self.embedding = affine(len(problem.axes), width, rng)
        stand_ins = {"linear": [width, width], "mlp": [width, 2 * width, width]}
        self.encoder = layer(
            wavelet_layers(stand_ins[variant], rng)
            if variant in stand_ins
            else Attention(width, members, rng)
        )
        self.decoder = layer(Attention(width, members, rng)) if variant == "full" else None
        self.head = wavelet_layers([width, head, head, len(problem.fields)], rng)

    def carry_members(self, jet: Jet) -> Jet:
        embedded = self.embedding.carry(jet)
        state = self.encoder(embedded)
        if self.decoder is not None:
            state = self.decoder(embedded, state)
        return self.head.carry(state)


class Attention(nn.Module):
    """The attention of PINNsFormer, written on jets.

    softmax(QKᵀ/√d) V across members, in two heads, between linear maps.
    """

    def __init__(self, width: int, members: int, rng: np.random.Generator) -> None:
        super().__init__()
        self._members = members
        self.query, self.key, self.value = (affine(width, width, rng, bias=0) for _ in range(3))
        with torch.no_grad():  # the authors draw the three as one matrix of 3·width rows
            for layer in (self.query, self.key, self.value):
                layer.weight.div_(math.sqrt(2))
        self.output = affine(width, width, rng)

    def forward(self, asking: Jet, memory: Jet) -> Jet:
        def split(jet: Jet, axis: int) -> Jet:
            """To `(streams, asking member, answering member, d, heads, N)`, with one axis of 1."""
            stack = jet.stack.unflatten(1, (self._members, -1)).unflatten(-1, (_HEADS, -1))
            return jet.like(stack.permute(0, 1, 4, 3, 2).contiguous().unsqueeze(axis))

        def total(jet: Jet, axis: int) -> Jet:
            return jet.like(jet.stack.sum(axis, keepdim=True))

        query = split(self.query.carry(asking), 2)
        key, value = split(self.key.carry(memory), 1), split(self.value.carry(memory), 1)
        scores = total(query.multiply(key), 3).scale(query.stack.shape[3] ** -0.5)
        # The softmax ignores a shift, and this one keeps the exponentials from overflowing.
        shifted = scores.value - scores.value.detach().amax(dim=1, keepdim=True)
        odds = scores.compose([shifted.exp()] * (scores.derivative_set.order + 1))
        mixed = total(odds.multiply(total(odds, 2).reciprocal()).multiply(value), 2)
        joined = mixed.stack.squeeze(2).permute(0, 1, 4, 3, 2).flatten(3).flatten(1, 2)
        return self.output.carry(mixed.like(joined))


class _Layer(nn.Module):
    """An encoder or decoder layer of PINNsFormer."""

    def __init__(self, mixer: JetModule | Attention, network: JetModule) -> None:
        super().__init__()
        self.before, self.mixer = Wavelet(), mixer
        self.network, self.after = Chain([Wavelet(), network]), Wavelet()

    def forward(self, state: Jet, memory: Jet | None = None) -> Jet:
        bent = self.before.carry(state)
        if isinstance(self.mixer, Attention):
            state = state.add(self.mixer(bent, memory or bent))
        else:
            state = state.add(self.mixer.carry(bent))
        return self.after.carry(state.add(self.network.carry(state)))
