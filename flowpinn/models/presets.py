"""The named architectures. Their default sizes, near 1,000 weights, suit Gauss-Newton."""

from collections.abc import Callable, Iterable
from typing import TypedDict, Unpack

import torch
from torch import Tensor

from flowpinn.arguments import whole_number
from flowpinn.models.embeddings import Embedding, PeriodicEmbedding
from flowpinn.models.flows import EulerFlow, Flow, PlainFlow
from flowpinn.models.hard import HardConstraints
from flowpinn.models.hard.formulas import Formula
from flowpinn.models.model import Model, wrapped_axes
from flowpinn.models.ode_flow import ODEFlow
from flowpinn.problem import Problem


class ModelOptions(TypedDict, total=False):
    """The arguments that a preset passes on to `Model`."""

    embedding: Embedding | str | None
    output: Callable[[Tensor, Tensor], Tensor] | None
    breaks: Iterable[tuple[str, float]]
    boundary_layers: Iterable[tuple[str, float, float]]
    corners: Iterable[tuple[str, float, str, float, float]]
    halos: Iterable[tuple[str, float]]
    linear_encoder: bool
    dtype: torch.dtype


class HardOptions(TypedDict, total=False):
    """The arguments that `HCPINN` passes on to `HardConstraints`."""

    decay: float | None
    ramp: str
    initial: bool
    dirichlet: bool
    psi: Formula | None
    phi: Formula | None
    scaled: bool


def MLP(
    problem: Problem,
    *,
    width: int = 20,
    depth: int = 3,
    activation: str = "sine",
    seed: int = 0,
    **options: Unpack[ModelOptions],
) -> Model:
    """Build a plain multilayer perceptron, whose every layer replaces the state: z ← σ(W z + b).

    Args:
        problem: the problem that it is for.
        width: the number of units in each hidden layer.
        depth: the number of hidden layers, the encoder included.
        activation: σ, which is "sine", "tanh" or "wavelet".
        seed: decides the first weights.
        **options: further arguments of `Model`, such as `embedding`, `output` and `dtype`.
    """
    flow = PlainFlow(width, whole_number("depth", depth) - 1, activation, seed)
    return Model(problem, flow=flow, seed=seed, **options)


def ResPINN(
    problem: Problem,
    *,
    width: int = 20,
    blocks: int = 2,
    layers: int = 1,
    alpha: float = 1.0,
    activation: str = "sine",
    tied: bool = False,
    seed: int = 0,
    **options: Unpack[ModelOptions],
) -> Model:
    """Build a residual network, whose blocks are the Euler steps z ← z + α T_k(z) of a flow.

    The default sizes give about 1,000 weights, which suits Gauss-Newton.

    Args:
        problem: the problem that it is for.
        width: the size of the state z, and of each layer.
        blocks: the number of steps.
        layers: the number of layers in each T_k, of which each is a linear map and an activation.
        alpha: the step size α.
        activation: "sine", "tanh" or "wavelet".
        tied: whether all blocks share one T.
        seed: decides the first weights.
        **options: further arguments of `Model`, such as `embedding`, `output` and `dtype`.
    """
    flow = EulerFlow(width, blocks, layers, alpha, activation, tied, seed)
    return Model(problem, flow=flow, seed=seed, **options)


def OPINN(
    problem: Problem,
    *,
    width: int = 20,
    layers: int = 2,
    method: str = "rk4",
    steps: int | None = None,
    horizon: float = 1.0,
    activation: str = "sine",
    sees_depth: bool = True,
    adjoint: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    **options: Unpack[ModelOptions],
) -> Model:
    """Build a network of continuous depth k, whose state follows dz/dk = T(z, k).

    Args:
        problem: the problem that it is for.
        width: the size of the state z, and of each layer.
        layers: the number of layers in T, of which each is a linear map and an activation.
        method: the solver. "euler", "midpoint" and "rk4" (Kutta's 3/8 rule) take fixed steps.
            "dopri5", "dopri8", "bosh3", "fehlberg2" and "adaptive_heun" are adaptive.
        steps: the number of steps of a fixed-step method, by default 2.
        horizon: the depth up to which the flow is integrated, from 0.
        activation: "sine", "tanh" or "wavelet".
        sees_depth: whether T takes the depth k as one more input.
        adjoint: whether to find gradients by integrating backwards, which saves memory.
        rtol: the relative tolerance of an adaptive method, by default 1e-7, or 1e-4 in float32.
        atol: its absolute tolerance, by default the same as `rtol`.
        seed: decides the first weights.
        **options: further arguments of `Model`, such as `embedding`, `output` and `dtype`.
    """
    flow = ODEFlow(
        width, layers, method, steps, horizon, activation, sees_depth, adjoint, rtol, atol, seed
    )
    return Model(problem, flow=flow, seed=seed, **options)


def HCPINN(
    problem: Problem,
    *,
    width: int = 20,
    depth: int = 3,
    activation: str = "sine",
    modes: int = 1,
    flow: Flow | None = None,
    seed: int = 0,
    dtype: torch.dtype = torch.float64,
    **options: Unpack[HardOptions],
) -> Model:
    """Build a network ψ + φ·u, which meets initial and Dirichlet values whatever its weights.

    u is a residual network on a `PeriodicEmbedding`, and `HardConstraints` describes ψ and φ.

    Args:
        problem: the problem that it is for.
        width: the number of units in each hidden layer.
        depth: the number of hidden layers, which are the encoder and `depth - 1` residual blocks.
        activation: "sine", "tanh" or "wavelet".
        modes: the number of harmonics on each periodic axis.
        flow: a flow to take in place of those blocks. It has its own width and activation.
        seed: decides the first weights.
        dtype: the precision of the weights.
        **options: the arguments of `HardConstraints`, such as `decay` and `dirichlet`.
    """
    output = HardConstraints(problem, **options)
    embedding = PeriodicEmbedding(problem, modes, wrapped_axes(problem, output))
    if flow is None:
        blocks = whole_number("depth", depth, least=2) - 1
        flow = EulerFlow(width, blocks, activation=activation, seed=seed)
    return Model(problem, embedding, flow, output, seed=seed, dtype=dtype)
