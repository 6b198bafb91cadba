import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, sin

from flowpinn.catalog._holes import drilled, on_any
from flowpinn.catalog.computed import Computed, on_array
from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Box
from flowpinn.models import ResPINN
from flowpinn.problem import Dirichlet, Equation, Neumann, Problem
from flowpinn.reference.elements import Elliptic
from flowpinn.reference.meshes import Hole, perforated
from flowpinn.training import GaussNewton

_SIDES = ["x_min", "x_max", "y_min", "y_max"]


def poisson_2d_c() -> Problem:
    """Δu = 0 on a square with four holes; u = 1 on its sides and 0 on the holes.

    The square is [-½, ½]², and the holes have a radius of 0.1. The reference is a finite-element
    solution, which needs scikit-fem.
    """
    span, holes = (-0.5, 0.5), [Hole((x, y), 0.1) for x in (-0.3, 0.3) for y in (-0.3, 0.3)]
    elements = Elliptic(
        mesh=lambda refinement: perforated([span] * 2, holes, 0.016 / refinement),
        degree=3,
        boundary=lambda x, y: np.where(on_any(holes, x, y), 0.0, 1.0),
    )
    return Problem(
        drilled(Box(x=span, y=span), holes=holes),
        fields=["u"],
        conditions={
            "laplace": Equation(lambda lap_u: lap_u),
            "sides": Dirichlet(_SIDES, u=1),
            "holes": Dirichlet("holes", u=0),
        },
        reference=Computed(elements, "xy"),
    )


def poisson_2d_cg() -> Problem:
    """-Δu + 64 u = f on a square with four unequal holes; u = 0.2 on its sides and 1 on those.

    The square is [-1, 1]², and f = 10 (17 + x² + y²) sin πx sin 4πy. The reference is a
    finite-element solution, which needs scikit-fem.
    """
    holes = [
        Hole((0.5, 0.5), 0.2),
        Hole((0.4, -0.4), 0.4),
        Hole((-0.2, -0.7), 0.1),
        Hole((-0.6, 0.5), 0.3),
    ]

    def source(x: Tensor, y: Tensor) -> Tensor:
        return 10 * (17 + x**2 + y**2) * sin(math.pi * x) * sin(4 * math.pi * y)

    elements = Elliptic(
        mesh=lambda refinement: perforated([(-1, 1)] * 2, holes, 0.025 / refinement),
        degree=3,
        absorption=lambda x, y: 64,
        source=on_array(source),
        boundary=lambda x, y: np.where(on_any(holes, x, y), 1, 0.2),
    )
    return Problem(
        drilled(Box(x=(-1, 1), y=(-1, 1)), holes=holes),
        fields=["u"],
        conditions={
            "screened": Equation(lambda x, y, u, lap_u: -lap_u + 64 * u - source(x, y)),
            "sides": Dirichlet(_SIDES, u=0.2),
            "holes": Dirichlet("holes", u=1),
        },
        reference=Computed(elements, "xy"),
    )


def poisson_3d_cg() -> Problem:
    """-Δu + k² u = f in an insulated cube with four cavities; k is 8 below z = ½, and 10 above.

    Of the three versions of f in PINNacle's code, this is the one in its main program.

    The cube is [0, 1]³. The reference is a finite-element solution, which needs scikit-fem.
    """
    holes = [
        Hole((0.4, 0.3, 0.6), 0.2),
        Hole((0.6, 0.7, 0.6), 0.2),
        Hole((0.2, 0.8, 0.7), 0.1),
        Hole((0.6, 0.2, 0.3), 0.1),
    ]

    def absorption(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return torch.where(z < 0.5, 64, 100).to(z)

    def source(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        a, b, c = sin(math.pi * x), sin(10 * math.pi * y), sin(5 * math.pi * z)
        square = x**2 + y**2 + z**2
        return 20 * torch.exp(a + b + c) * (square - 1) / (square + 1) + 100 * a * b * c

    def screened(x: Tensor, y: Tensor, z: Tensor, u: Tensor, lap_u: Tensor) -> Tensor:
        return -lap_u + absorption(x, y, z) * u - source(x, y, z)

    elements = Elliptic(
        mesh=lambda refinement: perforated([(0, 1)] * 3, holes, 1 / 21 / refinement),
        absorption=on_array(absorption),
        source=on_array(source),
        exchange=0,
    )
    return Problem(
        drilled(Box(x=(0, 1), y=(0, 1), z=(0, 1)), holes=holes),
        fields=["u"],
        conditions={"screened": Equation(screened), "insulated": Neumann("boundary", u=0)},
        reference=Computed(elements, "xyz"),
    )


def poisson_nd() -> Problem:
    """-Δu = (π²/4) Σ sin(πx_i/2) on [0, 1]⁵, with the values of its solution on the boundary.

    The axes are x1 to x5. The reference is the closed form, Σ sin(πx_i/2).
    """

    def exact(x1: Tensor, x2: Tensor, x3: Tensor, x4: Tensor, x5: Tensor) -> Tensor:
        return sin(math.pi / 2 * torch.stack([x1, x2, x3, x4, x5])).sum(dim=0)

    return Problem(
        Box(x1=(0, 1), x2=(0, 1), x3=(0, 1), x4=(0, 1), x5=(0, 1)),
        fields=["u"],
        conditions={
            "poisson": Equation(
                lambda x1, x2, x3, x4, x5, lap_u: lap_u + math.pi**2 / 4 * exact(x1, x2, x3, x4, x5)
            ),
            "sides": Dirichlet("boundary", u=exact),
        },
        reference=exact,
    )


ENTRIES = [
    Entry(poisson_2d_c),
    Entry(poisson_2d_cg),
    Entry(poisson_3d_cg, partial(ResPINN, width=30, blocks=2), [GaussNewton(140)], seconds=1150),
    Entry(poisson_nd, partial(ResPINN, width=20, blocks=1), [GaussNewton(50)], seconds=280),
]
