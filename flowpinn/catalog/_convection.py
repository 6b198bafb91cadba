import math

import torch

from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Box
from flowpinn.problem import Equation, Initial, Periodic, Problem


def convection(beta: float = 50.0) -> Problem:
    """u_t + β u_x = 0, periodic on [0, 2π], from sin x.

    The solution is sin(x - βt). At β = 50 it crosses the domain eight times, and a PINN trained by
    gradients tends to let it fade to zero instead.

    Time runs from 0 to 1. The reference is the closed form.

    Args:
        beta: the speed β.
    """
    return Problem(
        Box(t=(0, 1), x=(0, 2 * math.pi)),
        fields=["u"],
        conditions={
            "transport": Equation(lambda u_t, u_x: u_t + beta * u_x),
            "start": Initial(u=lambda x: torch.sin(x)),
            "wrap": Periodic("x"),
        },
        reference=lambda t, x: torch.sin(x - beta * t),
    )


def advection(c: float = 50.0) -> Problem:
    """u_t + c u_x = 0: `convection` under the hard-constraints paper's name.

    That paper does not state its last time; here it is 1.

    Args:
        c: the speed.
    """
    return convection(beta=c)


ENTRIES = [Entry(convection), Entry(advection)]
