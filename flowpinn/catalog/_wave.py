import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from flowpinn.catalog._random_medium import two_materials
from flowpinn.catalog.computed import Computed, on_array
from flowpinn.catalog.entry import Entry
from flowpinn.errors import ProblemError
from flowpinn.geometry import Box
from flowpinn.models import ResPINN
from flowpinn.problem import Dirichlet, Equation, Initial, Neumann, Problem
from flowpinn.reference.elements import Hyperbolic
from flowpinn.reference.meshes import lattice
from flowpinn.training import GaussNewton


def wave(beta: int = 3) -> Problem:
    """u_tt = 4 u_xx on [0, 1] with fixed ends, from sin πx + ½ sin βπx at rest.

    The two modes swing independently. β is a whole number, so that the second meets the ends.

    Time runs from 0 to 1. The reference is the closed form.

    Args:
        beta: β, the number of half waves of the second mode.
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


def wave_1d_c() -> Problem:
    """u_tt = 4 u_xx on [0, 1] with fixed ends, from sin πx + ½ sin 4πx at rest.

    It is `wave(beta=4)`. Time runs from 0 to 1. The reference is the closed form.
    """
    return wave(4)


def wave_2d_cg() -> Problem:
    """u_tt = c Δu in a closed square of a random medium, where c is 1 or 12, from a hump at rest.

    This is the pointwise form, which PINNacle trains on; its data solve u_tt = ∇·(c∇u). The two
    values of c are stand-ins, taken from its generator, since its table was not available.

    The square is [-1, 1]², with ∂ₙu = 0 on its sides, and time runs from 0 to 5. The reference is a
    finite-element solution, which needs scikit-fem.
    """
    c = _medium()

    def start(x: Tensor, y: Tensor) -> Tensor:
        return torch.exp(-((x + 0.5) ** 2 + y**2) / (2 * 0.3**2))

    elements = Hyperbolic(
        mesh=lambda refinement: lattice(*[np.linspace(-1, 1, round(96 * refinement) + 1)] * 2),
        density=on_array(lambda x, y: 1 / c(x, y)),
        start=on_array(start),
        end=5,
        steps=2000,
    )
    return Problem(
        Box(t=(0, 5), x=(-1, 1), y=(-1, 1)),
        fields=["u"],
        conditions={
            "wave": Equation(lambda x, y, u_tt, lap_u: u_tt / c(x, y) - lap_u),
            "start": Initial(u=start, u_t=0),
            "sides": Neumann("boundary", u=0),
        },
        reference=Computed(elements, "txy"),
    )


def _medium() -> Callable[[Tensor, Tensor], Tensor]:
    return two_materials(12, (-1, 1))


ENTRIES = [
    Entry(wave),
    Entry(wave_1d_c),
    Entry(
        wave_2d_cg,
        partial(ResPINN, width=22, blocks=2),
        [GaussNewton(20, points=4096)],
        seconds=1150,
        windows=20,
        # Under the weight c, a network that cannot resolve the grains averages them as waves do.
        weights=lambda: {"wave": _medium(), "start.u": 5000, "start.u_t": 50, "sides": 50},
    ),
]
