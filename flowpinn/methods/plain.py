"""The baseline PINN, and three small changes to it."""

from collections.abc import Mapping
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import one_of, whole_number
from flowpinn.derivatives import Jet
from flowpinn.geometry import TIME, Stream, random_stream
from flowpinn.methods.parts import Harmonics, Unscaled, affine, check_size, glorot
from flowpinn.models import Embedding, Flow, JetNetwork, Model, OutputMap, PlainFlow
from flowpinn.models.layers import Chain, JetModule, Sine, dense_block
from flowpinn.problem import Problem


def PINN(
    problem: Problem,
    *,
    width: int = 512,
    depth: int = 3,
    flow: Flow | None = None,
    linear_encoder: bool = False,
    embedding: Embedding | None = None,
    output: OutputMap | None = None,
    seed: int = 0,
) -> Model:
    """Build the textbook network: tanh layers on unscaled coordinates, from Glorot's weights.

    Args:
        problem: the problem that it is for.
        width: the number of units in each hidden layer.
        depth: the number of hidden layers.
        flow: a flow to take the place of all layers but the first, with its own width and
            activation. Its weights are drawn again in the same way.
        linear_encoder: whether to leave out the activation of the first layer.
        embedding: the features of the coordinates. By default, they are the coordinates themselves.
        output: the output map. By default, the head's numbers are the fields.
        seed: decides the first weights.
    """
    if flow is None:
        flow = PlainFlow(width, whole_number("depth", depth) - 1, "tanh")
    embedding = Harmonics(problem) if embedding is None else embedding
    output = Unscaled() if output is None else output
    model = Model(problem, embedding, flow, output, linear_encoder=linear_encoder)
    glorot(model, random_stream(Stream.FLOW, seed))
    return model


def FLS(problem: Problem, *, width: int = 512, depth: int = 3, seed: int = 0) -> Model:
    """Build a `PINN` whose first layer has a sine in place of tanh.

    Wong et al., arXiv:2109.09338.

    Args:
        problem: the problem that it is for.
        width: the number of units in each hidden layer.
        depth: the number of hidden layers.
        seed: decides the first weights.
    """
    model = PINN(problem, width=width, depth=depth, seed=seed)
    model.encoder.layers[-1] = Sine()
    return model


class QRes(JetNetwork):
    """A network of quadratic residual layers, under a linear head.

    Each layer is h ← sigmoid(p ⊙ q + p), for two affine maps p and q of h. Bu and Karpatne,
    arXiv:2101.08366.

    Args:
        problem: the problem that it is for.
        width: the number of units in each hidden layer.
        depth: the number of hidden layers.
        seed: decides the first weights.
    """

    def __init__(
        self, problem: Problem, *, width: int = 256, depth: int = 4, seed: int = 0
    ) -> None:
        super().__init__()
        check_size(width, depth)
        rng = random_stream(Stream.FLOW, seed)
        inputs = [len(problem.axes)] + [width] * (depth - 1)
        self.layers = Chain(_Quadratic(each, width, rng) for each in inputs)
        self.head = affine(width, len(problem.fields), rng)

    def carry(self, jet: Jet) -> Jet:
        return self.head.carry(self.layers.carry(jet))


class _Quadratic(JetModule):
    """One quadratic residual layer of QRes."""

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.p, self.q = affine(inputs, outputs, rng), affine(inputs, outputs, rng)

    def carry(self, jet: Jet) -> Jet:
        p = self.p.carry(jet)
        return p.multiply(self.q.carry(jet)).add(p).sigmoid()


class CINN(JetNetwork):
    """A network that follows the characteristics of an advection equation.

    It is u = N(x - ct) for a tanh network N, so that u_t + c·∇u = 0 holds whatever the weights.
    Braga-Neto, arXiv:2212.14012.

    Args:
        problem: the problem that it is for, which must have time and another axis.
        velocity: c by axis, as in `{"x": 50}`. Along an axis that is left out, it is zero.
        width: the number of units in each hidden layer.
        depth: the number of hidden layers.
        seed: decides the first weights.
    """

    characteristics: Tensor

    def __init__(
        self,
        problem: Problem,
        velocity: Mapping[str, float],
        *,
        width: int = 32,
        depth: int = 7,
        seed: int = 0,
    ) -> None:
        super().__init__()
        check_size(width, depth)
        space = [axis for axis in problem.axes if axis != TIME]
        if not space or TIME not in problem.axes:
            raise ValueError(f"CINN needs an axis {TIME!r} and another, not {problem.axes}.")
        if not isinstance(velocity, Mapping) or not all(
            isinstance(speed, Real) for speed in velocity.values()
        ):
            raise TypeError(
                f"velocity must be a dict such as {{{space[0]!r}: 50}}, not {velocity!r}."
            )
        rows = torch.eye(len(problem.axes), dtype=torch.float64)
        for axis, speed in velocity.items():
            at = problem.axes.index(one_of("An axis of velocity", axis, space))
            rows[at, problem.axes.index(TIME)] = -speed
        self.register_buffer("characteristics", rows[[problem.axes.index(a) for a in space]])
        rng = random_stream(Stream.FLOW, seed)
        hidden = dense_block(len(space), width, depth, "tanh", rng)
        self.profile = Chain([hidden, affine(width, len(problem.fields), rng)])
        glorot(self, rng)

    def carry(self, jet: Jet) -> Jet:
        return self.profile.carry(jet.linear(self.characteristics))
