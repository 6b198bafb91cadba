import math

import torch
from torch import Tensor

from flowpinn.catalog.computed import Computed, on_arrays
from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Box
from flowpinn.problem import Equation, Initial, Periodic, Problem
from flowpinn.reference import SpectralSolution


def kdv(delta: float = 0.022) -> Problem:
    """u_t + u u_x + δ² u_xxx = 0, periodic on [-1, 1], from cos πx, which breaks into solitons.

    This is the Korteweg-de Vries equation. Time runs from 0 to 1. The reference is a spectral
    solution, computed at its first use and cached.

    Args:
        delta: δ, whose square is the coefficient of dispersion.
    """

    def start(x: Tensor) -> Tensor:
        return torch.cos(math.pi * x)

    spectral = SpectralSolution(
        time=(0, 1),
        space=[(-1, 1)],
        initial=on_arrays(start),
        linear=lambda k: [1j * delta**2 * k**3],
        nonlinear=lambda u: [u * u],
        multiplier=lambda k: [-0.5j * k],
        points=384,
        steps=4000,
    )
    return Problem(
        Box(t=(0, 1), x=(-1, 1)),
        fields=["u"],
        conditions={
            "dispersion": Equation(lambda u, u_t, u_x, u_xxx: u_t + u * u_x + delta**2 * u_xxx),
            "start": Initial(u=start),
            "wrap": Periodic("x"),
        },
        reference=Computed(spectral, "tx"),
    )


ENTRIES = [Entry(kdv)]
