"""The networks that the two papers put forward, at their published sizes."""

from flowpinn.arguments import whole_number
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
    """A linear encoder, `blocks` steps z ← z + α T_k(z) of three layers each, and a linear head.

    *Physics-Informed Residual Flows*, Section F.2. It gives no α; ours is from a pilot.
    """
    flow = EulerFlow(width, blocks, _LAYERS, alpha, activation)
    return PINN(problem, flow=flow, linear_encoder=True, seed=seed)


def OPINN(
    problem: Problem, *, width: int = 64, steps: int = 2, activation: str = "wavelet", seed: int = 0
) -> Model:
    """One block of `ResPINN` as a field, which `steps` steps of RK4 integrate over a depth of 1."""
    flow = ODEFlow(width, _LAYERS, "rk4", steps, activation=activation)
    return PINN(problem, flow=flow, linear_encoder=True, seed=seed)


def HCPINN(
    problem: Problem,
    *,
    width: int = 32,
    depth: int = 7,
    modes: int = 16,
    decay: float = 1.0,
    seed: int = 0,
) -> Model:
    """e^{-Ct} u0 + t·u, for C = `decay` and a tanh network u on t, 1 and `modes` harmonics.

    *Stability in Training PINNs for Stiff PDEs*, with the modes and first weights of its first
    author's notebooks. Unlike there, a corner of u0 at a periodic seam is allowed to diffuse.
    """
    start = HardConstraints(problem, decay=decay, ramp="linear", scaled=False)
    return notebook_network(problem, width, depth, modes, start, seed)


def notebook_network(
    problem: Problem, width: int, depth: int, modes: int, output: OutputMap | None, seed: int
) -> Model:
    """The tanh network of those notebooks. Past its first layer, it starts as torch's own do."""
    inputs = Harmonics(problem, modes, constant=whole_number("modes", modes, least=0) > 0)
    model = PINN(problem, width=width, depth=depth, embedding=inputs, output=output, seed=seed)
    rng = random_stream(Stream.ENDS, seed)
    for layer in [*model.flow.modules(), model.head]:
        if isinstance(layer, Linear):
            for part in (layer.weight, layer.bias):
                fan_in_uniform(part, layer.weight.shape[1], rng)
    return model
