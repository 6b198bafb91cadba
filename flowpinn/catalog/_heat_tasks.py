"""PINNacle's heat equations."""

import math
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor, sin

from flowpinn.catalog._holes import drilled, on_any
from flowpinn.catalog._random_medium import PIXELS, two_materials
from flowpinn.catalog.computed import Computed, on_array
from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Ball, Box
from flowpinn.models import HCPINN, ResPINN
from flowpinn.problem import Dirichlet, Equation, Initial, Neumann, Problem, Robin
from flowpinn.reference.elements import Parabolic
from flowpinn.reference.meshes import Hole, Mesh, lattice, perforated
from flowpinn.training import GaussNewton


def heat_2d_vc() -> Problem:
    """u_t - ∇·(a∇u) = 200 sin πx sin 5πy sin πt in a random medium, where a is 1 or 2.

    The flux q = a∇u is a field, which gives the conservative form. That form and these values of a
    are the ones that fit PINNacle's data; its code has others.

    The fields u, qx and qy lie on [0, 1]² up to t = 5, and u is zero at the start and on the sides.
    The reference is a finite-element solution for u, which needs scikit-fem.
    """
    a = two_materials(2, (0, 1))

    def pattern(x: Tensor, y: Tensor) -> Tensor:
        return 200 * sin(math.pi * x) * sin(5 * math.pi * y)

    def balance(t: Tensor, x: Tensor, y: Tensor, u_t: Tensor, qx_x: Tensor, qy_y: Tensor) -> Tensor:
        return u_t - qx_x - qy_y - pattern(x, y) * sin(math.pi * t)

    def fourier(
        x: Tensor, y: Tensor, qx: Tensor, qy: Tensor, u_x: Tensor, u_y: Tensor
    ) -> dict[str, Tensor]:
        root = a(x, y).sqrt()  # the squares then sum to an error in energy
        return {"x": qx / root - root * u_x, "y": qy / root - root * u_y}

    def mesh(refinement: float) -> Mesh:
        """Unrefined, its lines are the edges of the medium's pixels."""
        cells = round((PIXELS - 1) * refinement)
        return lattice(*[np.r_[0, (np.arange(cells) + 0.5) / cells, 1]] * 2)

    elements = Parabolic(
        mesh=mesh,
        degree=1,
        conductivity=on_array(a),
        source=on_array(pattern),
        pulsation=math.pi,
        spans=[(0.1, 12), (5, 120)],
    )
    return Problem(
        Box(t=(0, 5), x=(0, 1), y=(0, 1)),
        fields=["u", "qx", "qy"],
        conditions={
            "balance": Equation(balance),
            "fourier": Equation(fourier),
            "start": Initial(u=0),
            "sides": Dirichlet("boundary", u=0),
        },
        reference=Computed(elements, "txy", ["u"]),
    )


def heat_2d_ms() -> Problem:
    """u_t = u_xx / (500π)² + u_yy / π² on [0, 1]² with cold sides, from sin 20πx sin πy.

    Time runs from 0 to 5. The reference is the closed form.
    """
    along, across = 1 / (500 * math.pi) ** 2, 1 / math.pi**2

    def start(x: Tensor, y: Tensor) -> Tensor:
        return sin(20 * math.pi * x) * sin(math.pi * y)

    return Problem(
        Box(t=(0, 5), x=(0, 1), y=(0, 1)),
        fields=["u"],
        conditions={
            "diffusion": Equation(lambda u_t, u_xx, u_yy: u_t - along * u_xx - across * u_yy),
            "start": Initial(u=start),
            "sides": Dirichlet("boundary", u=0),
        },
        reference=lambda t, x, y: start(x, y) * torch.exp(-1.0016 * t),
    )


def heat_2d_cg() -> Problem:
    """u_t = Δu from zero, in a plate that 17 pipes heat: ∂ₙu + u is 5, 1 or 0.1.

    The plate is [-8, 8] × [-12, 12], and time runs from 0 to 3. Those three values hold on the
    large pipes, the small pipes and the sides. The reference is a finite-element solution, which
    needs scikit-fem.
    """
    centres = [*product((-4, 4), (-9, -3, 3, 9)), *product([0], (-6, 0, 6))]
    large = [Hole(centre, 1) for centre in centres]
    small = [Hole(centre, 0.4) for centre in product((-3.2, 3.2), (-6, 0, 6))]
    elements = Parabolic(
        mesh=lambda refinement: perforated([(-8, 8), (-12, 12)], large + small, 0.24 / refinement),
        boundary=lambda *x: np.select([on_any(large, *x), on_any(small, *x)], [5, 1], 0.1),
        exchange=1,
        spans=[(0.01, 9), (0.1, 15), (0.5, 21), (3, 51)],
    )
    return Problem(
        Box(t=(0, 3)) * drilled(Box(x=(-8, 8), y=(-12, 12)), large=large, small=small),
        fields=["u"],
        conditions={
            "diffusion": Equation(lambda u_t, lap_u: u_t - lap_u),
            "start": Initial(u=0),
            "large": Robin("large", u=(1, 1, 5)),
            "small": Robin("small", u=(1, 1, 1)),
            "sides": Robin(["x_min", "x_max", "y_min", "y_max"], u=(1, 1, 0.1)),
        },
        reference=Computed(elements, "txy"),
    )


def heat_nd() -> Problem:
    """u_t = Δu/5 + f in the unit ball of five dimensions, with the solution exp(|x|²/2 + t).

    The axes of space are x1 to x5, and the normal derivative is given on the sphere. Time runs from
    0 to 1. The reference is the closed form.
    """

    def square(*x: Tensor) -> Tensor:
        return torch.stack(x).square().sum(dim=0)

    def exact(t: Tensor, x1: Tensor, x2: Tensor, x3: Tensor, x4: Tensor, x5: Tensor) -> Tensor:
        return torch.exp(square(x1, x2, x3, x4, x5) / 2 + t)

    def diffusion(
        t: Tensor, x1: Tensor, x2: Tensor, x3: Tensor, x4: Tensor, x5: Tensor,
        u_t: Tensor, lap_u: Tensor,
    ) -> Tensor:  # fmt: skip
        r2 = square(x1, x2, x3, x4, x5)
        return u_t - lap_u / 5 + r2 / 5 * torch.exp(r2 / 2 + t)

    return Problem(
        Box(t=(0, 1)) * Ball(x1=0, x2=0, x3=0, x4=0, x5=0, radius=1),
        fields=["u"],
        conditions={
            "diffusion": Equation(diffusion),
            "start": Initial(u=exact),
            "sphere": Neumann("boundary", u=lambda t: torch.exp(0.5 + t)),
        },
        reference=exact,
    )


ENTRIES = [
    Entry(
        heat_2d_vc,
        partial(ResPINN, width=24, blocks=3),
        [GaussNewton(80, points=3072)],
        seconds=1150,
        # Balanced weights would differ for the two parts of the flux, and so not sum to an energy.
        weights={"balance": 0.05, "start": 100, "sides": 1000},
    ),
    Entry(heat_2d_ms, partial(HCPINN, width=24), [GaussNewton(100)], seconds=1150),
    Entry(heat_2d_cg),
    Entry(heat_nd, partial(ResPINN, width=36, blocks=1), [GaussNewton(150)], seconds=280),
]
