"""PINNMamba, and the ablations of the residual-flows paper."""

from typing import Literal, TypeAlias

import numpy as np
import torch
from torch import nn

from flowpinn.arguments import one_of, whole_number
from flowpinn.derivatives import Jet
from flowpinn.geometry import Stream, random_stream
from flowpinn.methods.parts import affine, check_size, fan_in_uniform, wavelet_layers
from flowpinn.models import SequenceNetwork
from flowpinn.models.jet_networks import Derivatives
from flowpinn.models.layers import Chain, JetModule, Wavelet
from flowpinn.problem import Problem

Variant: TypeAlias = Literal["full", "none", "mlp"]

_MOST_STATES = 1024


class PINNMamba(SequenceNetwork):
    """A gated state-space block across a short sequence in time, whose members are (t + jΔ, x).

    With ω the wavelet activation and M a network of two hidden layers, it takes each member z to

        e = Lin(z),  v = ω(softplus(Lin(Lin(e)))),  u = M(ω(e + Lin(S(v) ⊙ ω(Lin(e)))))

    for a selective state-space model S along the members. That is causal, so the prediction u_0
    sees no other member. The loss averages over the members, and Gauss-Newton cannot train it. Xu
    et al., arXiv:2502.00318.

    Args:
        problem: the problem that it is for, which must have time.
        variant: "full" is the whole network. "none" leaves S out, and "mlp" has a network of as
            many weights in its place. Those two have no alignment term.
        width: the size of e.
        states: the size of each channel's state in S.
        head: the width of M.
        members: the length of the sequence.
        spacing: Δ, as a share of the problem's span of time.
        derivatives: "exact" gives each member the derivatives of its output by the point, with
            which all members move. "summed" gives it those of the sum of all outputs by its own
            coordinates, which are the derivatives of no one output.
        alignment: the weight, beside the equation's, of mean (u_j(t + Δ) - u_{j+1}(t))².
        seed: decides the first weights.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        variant: Variant = "full",
        width: int = 32,
        states: int = 8,
        head: int = 512,
        members: int = 7,
        spacing: float = 1e-2,
        derivatives: Derivatives = "exact",
        alignment: float = 1000.0,
        seed: int = 0,
    ) -> None:
        super().__init__(problem, members, spacing, derivatives, alignment)
        one_of("variant", variant, ("full", "none", "mlp"))
        check_size(max(whole_number("width", width), whole_number("head", head)), 3)
        whole_number("states", states, most=_MOST_STATES)
        rng = random_stream(Stream.FLOW, seed)
        self.embedding = affine(len(problem.axes), width, rng)
        self.gate = Chain([affine(width, width, rng), Wavelet()])
        convolution = affine(width, width, rng)  # its kernel has size 1
        for weights in convolution.parameters():
            fan_in_uniform(weights, width, rng)
        self.inlet, self.bend = Chain([affine(width, width, rng), convolution]), Wavelet()
        self.mixer: JetModule = StateSpace(width, states, members, rng)
        if variant != "full":
            budget = sum(weights.numel() for weights in self.mixer.parameters())
            hidden = round((budget - width) / (2 * width + 1))
            self.mixer = (
                wavelet_layers([width, hidden, width], rng) if variant == "mlp" else Chain([])
            )
            self.alignment = 0.0
        self.outlet = affine(width, width, rng)
        self.head = Chain(
            [Wavelet(), wavelet_layers([width, head, head, len(problem.fields)], rng)]
        )

    def carry_members(self, jet: Jet) -> Jet:
        embedded = self.embedding.carry(jet)
        mixed = self.mixer.carry(self.bend.carry(self.inlet.carry(embedded).softplus()))
        update = self.outlet.carry(mixed.multiply(self.gate.carry(embedded)))
        return self.head.carry(embedded.add(update))


class StateSpace(JetModule):
    """The selective state-space model at the heart of PINNMamba.

    s_j = exp(-δ_j e^Λ) s_{j-1} + δ_j B_j v_j and y_j = C_j·s_j + D v_j, along the members j.

    The state has an entry for each channel and each of `states`. (p_j, B_j, C_j) = Lin(v_j), and
    δ_j = softplus(Lin(p_j)).
    """

    def __init__(self, width: int, states: int, members: int, rng: np.random.Generator) -> None:
        super().__init__()
        self._members = members
        self.selection, self.duration = affine(width, 3 * states, rng), affine(states, width, rng)
        rates = torch.arange(1, states + 1, dtype=torch.float64)
        self.log_rates = nn.Parameter(rates.log().repeat(width, 1))
        self.skip = nn.Parameter(torch.ones(width, dtype=torch.float64))

    def carry(self, jet: Jet) -> Jet:
        def by_member(part: Jet, axis: int) -> list[Jet]:
            """To `(streams, channel, state, N)`, with one axis of 1."""
            stacks = part.stack.unflatten(1, (self._members, -1)).permute(1, 0, 3, 2).contiguous()
            return [part.like(stack.unsqueeze(axis)) for stack in stacks]

        p, b, c = map(jet.like, self.selection.carry(jet).stack.chunk(3, dim=-1))
        delta = self.duration.carry(p).softplus()
        parts = (
            by_member(delta, 2),
            by_member(delta.multiply(jet), 2),
            by_member(b, 1),
            by_member(c, 1),
        )
        rates, state, outputs = -self.log_rates.exp()[..., None], None, []
        for duration, inflow, write, read in zip(*parts, strict=True):
            written = inflow.multiply(write)
            state = (
                written
                if state is None
                else duration.scale(rates).exp().multiply(state).add(written)
            )
            outputs.append(read.multiply(state).stack.sum(dim=2))
        return jet.like(torch.cat(outputs, dim=2).mT).add(jet.scale(self.skip))
