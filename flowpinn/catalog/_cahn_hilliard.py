import math

import torch
from torch import Tensor

from flowpinn.catalog.computed import Computed, on_arrays
from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Box
from flowpinn.problem import Equation, Initial, Periodic, Problem
from flowpinn.reference import SpectralSolution


def cahn_hilliard(epsilon1: float = 1e-2, epsilon2: float = 1e-4) -> Problem:
    """u_t = ε₁ (u³ - u - ε₂ u_xx)_xx, periodic on [-1, 1], from -cos 2πx.

    Four fronts stay in place while their slope grows from 6 to 67.

    Time runs from 0 to 1. The reference is a spectral solution, computed at its first use and
    cached.

    Args:
        epsilon1: the mobility ε₁.
        epsilon2: ε₂, the square of the scale of a front's width.
    """

    def start(x: Tensor) -> Tensor:
        return -torch.cos(2 * math.pi * x)

    def separation(u: Tensor, u_t: Tensor, u_x: Tensor, u_xx: Tensor, u_xxxx: Tensor) -> Tensor:
        return u_t - epsilon1 * ((3 * u**2 - 1) * u_xx + 6 * u * u_x**2 - epsilon2 * u_xxxx)

    spectral = SpectralSolution(
        time=(0, 1),
        space=[(-1, 1)],
        initial=on_arrays(start),
        linear=lambda k: [epsilon1 * (k**2 - epsilon2 * k**4)],
        nonlinear=lambda u: [u * u * u],
        multiplier=lambda k: [-epsilon1 * k**2],
        points=640,
        steps=4000,
    )
    return Problem(
        Box(t=(0, 1), x=(-1, 1)),
        fields=["u"],
        conditions={
            "separation": Equation(separation),
            "start": Initial(u=start),
            "wrap": Periodic("x"),
        },
        reference=Computed(spectral, "tx"),
    )


ENTRIES = [Entry(cahn_hilliard)]
