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
    """A plain network with `depth` hidden layers, the encoder included."""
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
    """A residual network, z ← z + α T_k(z); see `EulerFlow`."""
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
    """A network of continuous depth, dz/dk = T(z, k); see `ODEFlow`."""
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
    """ψ + φ·u on a periodic embedding of `modes` modes; see `HardConstraints` for the options.

    u is a residual network with `depth` hidden layers, unless another `flow` is given.
    """
    output = HardConstraints(problem, **options)
    embedding = PeriodicEmbedding(problem, modes, wrapped_axes(problem, output))
    if flow is None:
        blocks = whole_number("depth", depth, least=2) - 1
        flow = EulerFlow(width, blocks, activation=activation, seed=seed)
    return Model(problem, embedding, flow, output, seed=seed, dtype=dtype)
