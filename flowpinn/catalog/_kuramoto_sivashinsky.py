import math

import torch
from torch import Tensor

from flowpinn.catalog.computed import Computed, on_arrays
from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Box
from flowpinn.problem import Equation, Initial, Periodic, Problem
from flowpinn.reference import SpectralSolution


def kuramoto_sivashinsky() -> Problem:
    """u_t + u u_x + u_xx + u_xxxx = 0, periodic on [0, 32π], up to t = 20.

    From cos(x/16) (1 + sin((x - 1)/16)), one oscillating shock forms, but no chaos yet. The paper
    prints u_xxx for u_xxxx, which would make the problem ill-posed.

    The reference is a spectral solution, computed at its first use and cached.
    """

    def start(x: Tensor) -> Tensor:
        return torch.cos(x / 16) * (1 + torch.sin((x - 1) / 16))

    spectral = SpectralSolution(
        time=(0, 20),
        space=[(0, 32 * math.pi)],
        initial=on_arrays(start),
        linear=lambda k: [k**2 - k**4],
        nonlinear=lambda u: [u * u],
        multiplier=lambda k: [-0.5j * k],
        points=320,
        steps=3000,
    )
    return Problem(
        Box(t=(0, 20), x=(0, 32 * math.pi)),
        fields=["u"],
        conditions={
            "flame": Equation(lambda u, u_t, u_x, u_xx, u_xxxx: u_t + u * u_x + u_xx + u_xxxx),
            "start": Initial(u=start),
            "wrap": Periodic("x"),
        },
        reference=Computed(spectral, "tx"),
    )


# Long waves grow here, so the residual must be small on average, not only at its peaks: evenly
# spread points beat points drawn by residual.
ENTRIES = [Entry(kuramoto_sivashinsky)]
