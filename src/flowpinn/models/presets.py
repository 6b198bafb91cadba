"""The named architectures. Their default sizes, near 1,000 weights, suit Gauss-Newton."""

from collections.abc import Callable
from typing import TypedDict, Unpack

import torch
from torch import Tensor

from flowpinn.arguments import whole_number
from flowpinn.models.embeddings import Embedding
from flowpinn.models.flows import EulerFlow, PlainFlow
from flowpinn.models.model import Model
from flowpinn.models.ode_flow import ODEFlow
from flowpinn.problem import Problem


class ModelOptions(TypedDict, total=False):
    """The arguments that a preset passes on to `Model`."""

    embedding: Embedding | str | None
    output: Callable[[Tensor, Tensor], Tensor] | None
    linear_encoder: bool
    dtype: torch.dtype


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
