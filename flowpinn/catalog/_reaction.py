import math

import torch
from torch import Tensor

from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Box
from flowpinn.problem import Equation, Initial, Periodic, Problem


def reaction(rho: float = 5.0) -> Problem:
    """u_t = ρ u (1 - u), periodic on [0, 2π], from a Gaussian.

    Each point grows logistically on its own. Nothing smooths the Gaussian's corner at the seam, so
    only values match there.

    Time runs from 0 to 1. The reference is the closed form.

    Args:
        rho: the rate of growth ρ.
    """

    def bump(x: Tensor) -> Tensor:
        return torch.exp(-((x - math.pi) ** 2) / (2 * (math.pi / 4) ** 2))

    def exact(t: Tensor, x: Tensor) -> Tensor:
        grown = bump(x) * torch.exp(rho * t)
        return grown / (grown + 1 - bump(x))

    return Problem(
        Box(t=(0, 1), x=(0, 2 * math.pi)),
        fields=["u"],
        conditions={
            "growth": Equation(lambda u, u_t: u_t - rho * u * (1 - u)),
            "start": Initial(u=bump),
            "wrap": Periodic("x"),
        },
        reference=exact,
    )


ENTRIES = [Entry(reaction)]
