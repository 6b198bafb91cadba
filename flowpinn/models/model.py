"""embedding → encoder → flow → head → output map."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from flowpinn.arguments import one_of
from flowpinn.derivatives import DerivativeSet, Jet, Tape
from flowpinn.geometry import Stream, random_stream
from flowpinn.models.embeddings import (
    Embedding,
    FourierEmbedding,
    PeriodicEmbedding,
    RawEmbedding,
)
from flowpinn.models.enriched import enriched
from flowpinn.models.flows import EulerFlow, Flow
from flowpinn.models.layers import Chain, JetModule, Linear, make_activation
from flowpinn.models.ode_flow import ODEFlow
from flowpinn.models.outputs import OutputMap, Rescale
from flowpinn.problem import Problem


class Model(nn.Module):
    """A network from points `(N, axes)` to fields `(N, fields)`, built around a latent flow.

    It computes output(x, head(flow(encoder(embedding(x))))). The encoder is one layer, which gives
    the flow's first state `(N, width)`, and the head is linear. `MLP`, `ResPINN`, `OPINN` and
    `HCPINN` build the usual ones.

    Args:
        problem: gives the axes and the fields, and the scales from which the first weights are
            drawn.
        embedding: "periodic" (the default, which is raw on axes that are not periodic), "raw",
            "fourier", or an `Embedding`.
        flow: a `PlainFlow`, an `EulerFlow` (the default) or an `ODEFlow`.
        output: an `OutputMap` such as `HardConstraints`, or any pointwise function of the points
            `(N, axes)` and the head's values `(N, fields)`. By default, each field is scaled and
            shifted to its expected size and level.
        breaks: planes (axis, position) on which the fields may have corners, such as
            `problem.breaks`. They may always have corners on the problem's interfaces.
        boundary_layers: (axis, position, thickness) of each thin layer at the end of an axis.
        corners: each `Corner` at which the given values of two faces disagree.
        halos: (boundary, thickness) of each group of round holes that the fields follow.
        linear_encoder: whether to leave out the activation between the encoder and the flow.
        seed: decides every weight that the model draws itself.
        dtype: the precision of the weights.
    """

    units: Tensor

    def __init__(
        self,
        problem: Problem,
        embedding: Embedding | str | None = None,
        flow: Flow | None = None,
        output: Callable[[Tensor, Tensor], Tensor] | None = None,
        *,
        breaks: Iterable[tuple[str, float]] = (),
        boundary_layers: Iterable[tuple[str, float, float]] = (),
        corners: Iterable[tuple[str, float, str, float, float]] = (),
        halos: Iterable[tuple[str, float]] = (),
        linear_encoder: bool = False,
        seed: int = 0,
        dtype: torch.dtype = torch.float64,
    ) -> None:
        super().__init__()
        check_kinds(problem, flow)
        self.axes, self.fields = problem.axes, tuple(problem.fields)
        self.linear_encoder = bool(linear_encoder)
        flow = EulerFlow(seed=seed) if flow is None else flow
        rng = random_stream(Stream.ENDS, seed)

        smooth = _embedding(problem, embedding, output, seed)
        self.embedding = enriched(problem, smooth, breaks, boundary_layers, corners, halos)
        deviations = self.embedding.deviations(problem.scales.frequencies)
        bend = make_activation(flow.activation)
        first = Linear(len(deviations), flow.width, rng, deviations, bend.reach)
        self.encoder = Chain([first] if linear_encoder else [first, bend])
        self.flow = flow
        # A small head starts the fields near their offsets, with little noise to unlearn.
        self.head = Linear(flow.width, len(self.fields), rng, 0.1 / math.sqrt(flow.width))
        self.output = Rescale(problem) if output is None else output
        self.register_buffer("units", problem.domain.half_widths)
        self.to(dtype)

    def check_built_for(self, problem: Problem) -> None:
        """Raise `ValueError` unless the model has this problem's axes and fields, in order."""
        axes, fields = problem.axes, tuple(problem.fields)
        if (self.axes, self.fields) != (axes, fields):
            raise ValueError(
                f"The model maps {self.axes} to {self.fields}, but the problem has axes {axes} "
                f"and fields {fields}. Build the model from this problem."
            )

    def forward(self, points: Tensor) -> Tensor:
        """The fields `(N, fields)` at points `(N, axes)`, whose columns are the problem's axes."""
        differentiated = points.requires_grad and torch.is_grad_enabled()
        if differentiated and isinstance(self.flow, ODEFlow) and self.flow.adjoint:
            raise ValueError(
                "Autograd through the adjoint gives wrong derivatives by the inputs. Ask for them "
                "by name, with solution.evaluate or model.derivatives, or use adjoint=False."
            )
        return self.decode(points, self.flow(self.encode(points)))

    def encode(self, points: Tensor) -> Tensor:
        """The flow's first state z_0, `(N, width)`, at points `(N, axes)`."""
        return self.encoder(self.embedding(points))

    def decode(self, points: Tensor, state: Tensor) -> Tensor:
        """The fields that the head and the output map read from a state `(N, width)`."""
        return self.output(points, self.head(state))

    @property
    def carries_derivatives(self) -> bool:
        """Whether `derivatives` is available and computes the same function as `forward`."""
        parts = (self.embedding, self.encoder, self.flow, self.head)
        built_in = all(isinstance(part, JetModule) for part in parts)
        return (
            built_in and isinstance(self.output, OutputMap) and type(self).forward is Model.forward
        )

    def derivatives(
        self, points: Tensor, derivative_set: DerivativeSet, tape: Tape | None = None
    ) -> Tensor:
        """The stack `(streams, N, fields)`, carried through the network as its state."""
        return self.carry_out(points, self.flow.carry(self.carry_in(points, derivative_set, tape)))

    def derivatives_and_values(
        self, points: Tensor, derivative_set: DerivativeSet, others: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The stack at `points` and the fields at `others`, from one pass through the flow."""
        jet, riders = self.carry_in(points, derivative_set), self.encode(others)[None]
        riders = functional.pad(riders, (0, 0, 0, 0, 0, len(derivative_set) - 1))
        end = self.flow.carry(jet.like(torch.cat([jet.stack, riders], dim=1)))
        own, riders = end.stack.split([len(points), len(others)], dim=1)
        return self.carry_out(points, jet.like(own)), self.decode(others, riders[0])

    def carry_in(
        self, points: Tensor, derivative_set: DerivativeSet, tape: Tape | None = None
    ) -> Jet:
        """z_0 with its derivatives by x / units, whose sizes are comparable in any units."""
        return self.encoder.carry(
            self.embedding.carry(Jet.of_points(points, derivative_set, self.units, tape))
        )

    def carry_out(self, points: Tensor, state: Jet) -> Tensor:
        """The stack of the fields that a state gives, in the user's units."""
        assert isinstance(self.output, OutputMap)
        streams = state.derivative_set
        head = self.head.carry(state).stack / streams.powers(self.units)[:, None, None]
        return self.output.carry(points, Jet(head, streams.plain, state.tape)).stack


def wrapped_axes(problem: Problem, output: object) -> list[str]:
    """The axes to embed periodically. Where ψ or φ is not periodic, the network must not be."""
    broken = output.broken_seams if isinstance(output, OutputMap) else ()
    return [axis for axis in problem.periodic_axes if axis not in broken]


def _embedding(
    problem: Problem, choice: Embedding | str | None, output: object, seed: int
) -> Embedding:
    if isinstance(choice, Embedding):
        return choice
    axes = wrapped_axes(problem, output)
    makers: dict[str, Callable[[Problem], Embedding]] = {
        "periodic": partial(PeriodicEmbedding, axes=axes),
        "raw": RawEmbedding,
        "fourier": partial(FourierEmbedding, axes=axes, seed=seed),
    }
    return makers[one_of("embedding", "periodic" if choice is None else choice, makers)](problem)


def check_kinds(problem: object, flow: object) -> None:
    """Raise unless these are a problem and a flow or None, from which every model is built."""
    if not isinstance(problem, Problem):
        raise TypeError(f"A model is built for an fp.Problem, not for {problem!r}.")
    if not isinstance(flow, Flow | None):
        raise TypeError(f"flow must be a Flow, such as fp.EulerFlow(width=20), not {flow!r}.")
