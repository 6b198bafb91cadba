import math
from functools import partial

import torch
from torch import Tensor

from flowpinn.catalog.entry import Entry
from flowpinn.errors import ProblemError
from flowpinn.geometry import Box
from flowpinn.models import ResPINN
from flowpinn.problem import Dirichlet, Equation, Initial, Problem
from flowpinn.training import GaussNewton


def wave(beta: int = 3) -> Problem:
    """u_tt = 4 u_xx on [0, 1] with fixed ends, from sin πx + ½ sin βπx at rest.

    The two modes swing independently. β is a whole number, so that the second meets the ends.
    """
    if beta % 1:
        raise ProblemError(f"beta counts half waves, so it must be a whole number, not {beta}.")

    def exact(t: Tensor, x: Tensor) -> Tensor:
        slow = torch.sin(math.pi * x) * torch.cos(2 * math.pi * t)
        return slow + torch.sin(beta * math.pi * x) * torch.cos(2 * beta * math.pi * t) / 2

    return Problem(
        Box(t=(0, 1), x=(0, 1)),
        fields=["u"],
        conditions={
            "wave": Equation(lambda u_tt, u_xx: u_tt - 4 * u_xx),
            "start": Initial(
                u=lambda x: torch.sin(math.pi * x) + torch.sin(beta * math.pi * x) / 2, u_t=0
            ),
            "ends": Dirichlet("boundary", u=0),
        },
        reference=exact,
    )


ENTRIES = [Entry(wave, partial(ResPINN, width=32, blocks=1), [GaussNewton(70)], seconds=50)]
