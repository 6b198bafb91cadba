from functools import partial
from typing import Any

import torch
from torch import Tensor

from flowpinn.arguments import positive_number
from flowpinn.catalog._reacting import reacting
from flowpinn.catalog.entry import Entry
from flowpinn.models import ResPINN
from flowpinn.problem import Problem
from flowpinn.training import RAD, GaussNewton
from flowpinn.training.given_weights import Weights

_EPSILON, _KAPPA = 0.004, 10.0


def ginzburg_landau(epsilon: float = _EPSILON, kappa: float = _KAPPA) -> Problem:
    """A_t = ε ΔA + κ (A - (1 + 1.5i) |A|² A) for A = u + iv, periodic on [-1, 1]²: a spiral.

    The fields are u and v, from A = 10 (y + ix) exp(-25 (x² + y²)). Time runs from 0 to 1. The
    reference is a spectral solution, computed at its first use and cached.

    Args:
        epsilon: the diffusivity ε.
        kappa: the rate of growth κ.
    """
    positive_number("epsilon", epsilon)
    positive_number("kappa", kappa)

    def u0(x: Tensor, y: Tensor) -> Tensor:
        return 10 * y * torch.exp(-25 * (x**2 + y**2))

    def v0(x: Tensor, y: Tensor) -> Tensor:
        return u0(y, x)

    def reaction(u: Any, v: Any) -> list[Any]:
        square = u * u + v * v
        return [kappa * (u - square * (u - 1.5 * v)), kappa * (v - square * (v + 1.5 * u))]

    return reacting(
        "amplitude", [u0, v0], [epsilon] * 2, reaction, points=192, spans=[(1, 150)], stride=2
    )


def _ahead_of_the_front(epsilon: float = _EPSILON, kappa: float = _KAPPA) -> Weights:
    """Weights for the unstable state A = 0, where an error grows until it is as large as A.

    They are 1 / size², for the size to which the linearised equation takes the start. It lies
    between 1 and a floor that rises to 1 as time runs out.
    """

    def weight(t: Tensor, x: Tensor, y: Tensor) -> Tensor:
        size = torch.exp(1 + kappa * t - 25 * (x**2 + y**2) / (1 + 100 * epsilon * t))
        return (size.clamp(max=1) + 0.005 ** (1 - t)) ** -2

    return {"amplitude": weight, "start": lambda t, x, y: 30 * weight(t, x, y)}


ENTRIES = [
    Entry(
        ginzburg_landau,
        partial(ResPINN, width=20, blocks=4, activation="tanh"),
        [GaussNewton(115, points=3072, boundary_points=1536, resampling=RAD())],
        seconds=1150,
        windows=7,
        weights=_ahead_of_the_front,
    )
]
