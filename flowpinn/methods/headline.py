"""The networks that the two papers put forward, at their published sizes."""

from flowpinn.arguments import positive_number, whole_number
from flowpinn.geometry import Stream, random_stream
from flowpinn.methods.parts import Harmonics, fan_in_uniform
from flowpinn.methods.plain import PINN
from flowpinn.models import EulerFlow, HardConstraints, Model, ODEFlow, OutputMap
from flowpinn.models.layers import Linear
from flowpinn.problem import Problem

_LAYERS = 3  # of a block


def ResPINN(
    problem: Problem,
    *,
    width: int = 64,
    blocks: int = 10,
    alpha: float = 0.1,
    activation: str = "wavelet",
    seed: int = 0,
) -> Model:
    """Build the network of *Physics-Informed Residual Flows*, Section F.2, at its published size.

    It has a linear encoder, steps z ← z + α T_k(z) of three layers each, and a linear head. Unlike
    `fp.ResPINN`, it scales neither the coordinates nor the fields.

    Args:
        problem: the problem that it is for.
        width: the size of the state z, and of each layer.
        blocks: the number of steps.
        alpha: the step size α. The paper gives none, and the default is from a pilot of ours.
        activation: "wavelet", "sine" or "tanh".
        seed: decides the first weights.
    """
    flow = EulerFlow(width, blocks, _LAYERS, alpha, activation)
    return PINN(problem, flow=flow, linear_encoder=True, seed=seed)


def OPINN(
    problem: Problem, *, width: int = 64, steps: int = 2, activation: str = "wavelet", seed: int = 0
) -> Model:
    """Build the network of continuous depth from *Physics-Informed Residual Flows*.

    It is `ResPINN` with one block of three layers as a field, which the method "rk4" integrates
    over a depth of 1.

    Args:
        problem: the problem that it is for.
        width: the size of the state z, and of each layer.
        steps: the number of Runge-Kutta steps.
        activation: "wavelet", "sine" or "tanh".
        seed: decides the first weights.
    """
    flow = ODEFlow(width, _LAYERS, "rk4", steps, activation=activation)
    return PINN(problem, flow=flow, linear_encoder=True, seed=seed)


def HCPINN(
    problem: Problem,
    *,
    width: int = 32,
    depth: int = 7,
    modes: int = 16,
    decay: float = 1.0,
    first_layer: float = 0.1,
    seed: int = 0,
) -> Model:
    """Build the network of *Stability in Training PINNs for Stiff PDEs*, at its published size.

    It is e^{-Ct} u0 + t·u, for the initial values u0 and a tanh network u on t, 1 and some
    harmonics. Its modes, and its first weights past the first layer, are those of the first
    author's notebooks. Unlike there, a corner of u0 at a periodic seam is allowed to diffuse.

    Args:
        problem: the problem that it is for.
        width: the number of units in each hidden layer.
        depth: the number of hidden layers.
        modes: the number of harmonics on each periodic axis.
        decay: the rate C.
        first_layer: a factor on Glorot's weights for the first layer, which the notebooks load from
            a file. The default is from a pilot of ours, where 1 did far worse on Cahn-Hilliard.
        seed: decides the first weights.
    """
    start = HardConstraints(problem, decay=decay, ramp="linear", scaled=False)
    return notebook_network(problem, width, depth, modes, start, first_layer, seed)


def notebook_network(
    problem: Problem,
    width: int,
    depth: int,
    modes: int,
    output: OutputMap | None,
    first_layer: float,
    seed: int,
) -> Model:
    """The tanh network of those notebooks. Past its first layer, it starts as torch's own do."""
    inputs = Harmonics(problem, modes, constant=whole_number("modes", modes, least=0) > 0)
    model = PINN(problem, width=width, depth=depth, embedding=inputs, output=output, seed=seed)
    first = next(layer for layer in model.encoder.modules() if isinstance(layer, Linear))
    first.weight.detach().mul_(positive_number("first_layer", first_layer))
    rng = random_stream(Stream.ENDS, seed)
    for layer in [*model.flow.modules(), model.head]:
        if isinstance(layer, Linear):
            for part in (layer.weight, layer.bias):
                fan_in_uniform(part, layer.weight.shape[1], rng)
    return model
