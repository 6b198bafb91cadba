import math

import torch

from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Box
from flowpinn.problem import Dirichlet, Equation, Initial, Problem


def heat(alpha: float = 0.1) -> Problem:
    """u_t = α u_xx on [0, 1] with cold ends, from sin πx.

    The solution is exp(-απ²t) sin πx: one smooth mode, which shows how many digits a method has.

    Time runs from 0 to 1. The reference is the closed form.

    Args:
        alpha: the diffusivity α.
    """
    return Problem(
        Box(t=(0, 1), x=(0, 1)),
        fields=["u"],
        conditions={
            "diffusion": Equation(lambda u_t, u_xx: u_t - alpha * u_xx),
            "start": Initial(u=lambda x: torch.sin(math.pi * x)),
            "ends": Dirichlet("boundary", u=0),
        },
        reference=lambda t, x: torch.exp(-alpha * math.pi**2 * t) * torch.sin(math.pi * x),
    )


ENTRIES = [Entry(heat)]
