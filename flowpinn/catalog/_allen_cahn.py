import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from flowpinn.catalog.computed import Computed, on_arrays
from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Box
from flowpinn.models import HCPINN
from flowpinn.problem import Equation, Initial, Periodic, Problem
from flowpinn.reference import SpectralSolution
from flowpinn.training import GaussNewton


def allen_cahn() -> Problem:
    """u_t = 10⁻⁴ u_xx + 5 (u - u³), periodic on [-1, 1], from x² cos πx: the common benchmark.

    It is `allen_cahn_case1(gamma1=1e-4)`. Time runs from 0 to 1. The reference is a spectral
    solution, computed at its first use and cached.
    """
    return allen_cahn_case1(gamma1=1e-4)


def allen_cahn_case1(gamma1: float = 1e-3, gamma2: float = 5.0) -> Problem:
    """u_t = γ₁ u_xx + γ₂ (u - u³), periodic on [-1, 1], from x² cos πx.

    The start has a corner at the seam, which diffusion removes at once. The solution of
    `allen_cahn` differs by 5%, so errors on the two do not compare.

    Time runs from 0 to 1. The reference is a spectral solution, computed at its first use and
    cached.

    Args:
        gamma1: the diffusivity γ₁.
        gamma2: the rate γ₂ of the reaction.
    """
    return _on_a_line(gamma1, gamma2, lambda x: x**2 * torch.cos(math.pi * x))


def allen_cahn_case2(gamma1: float = 1e-3, gamma2: float = 4.0) -> Problem:
    """u_t = γ₁ u_xx + γ₂ (u - u³), periodic on [-1, 1], from x² sin 2πx.

    Four fronts form, one of them on the seam, where the start has a jump in u_xx.

    Time runs from 0 to 1. The reference is a spectral solution, computed at its first use and
    cached.

    Args:
        gamma1: the diffusivity γ₁.
        gamma2: the rate γ₂ of the reaction.
    """
    return _on_a_line(gamma1, gamma2, lambda x: x**2 * torch.sin(2 * math.pi * x))


def allen_cahn_2d(gamma1: float = 1e-4, gamma2: float = 1.0) -> Problem:
    """u_t = γ₁ Δu + γ₂ (u - u³), periodic on [0, 1]², from sin 4πx cos 4πy.

    Time runs from 0 to 1. The reference is a spectral solution, computed at its first use and
    cached.

    Args:
        gamma1: the diffusivity γ₁.
        gamma2: the rate γ₂ of the reaction.
    """

    def start(x: Tensor, y: Tensor) -> Tensor:
        return torch.sin(4 * math.pi * x) * torch.cos(4 * math.pi * y)

    spectral = SpectralSolution(
        time=(0, 1),
        space=[(0, 1), (0, 1)],
        initial=on_arrays(start),
        linear=lambda kx, ky: [gamma2 - gamma1 * (kx**2 + ky**2)],
        nonlinear=lambda u: [-gamma2 * u * u * u],
        points=192,
        steps=64,
    )
    return Problem(
        Box(t=(0, 1), x=(0, 1), y=(0, 1)),
        fields=["u"],
        conditions={
            "phases": Equation(lambda u, u_t, lap_u: u_t - gamma1 * lap_u + gamma2 * (u**3 - u)),
            "start": Initial(u=start),
            "wrap_x": Periodic("x"),
            "wrap_y": Periodic("y"),
        },
        reference=Computed(spectral, "txy"),
    )


def _on_a_line(gamma1: float, gamma2: float, start: Callable[[Tensor], Tensor]) -> Problem:
    spectral = SpectralSolution(
        time=(0, 1),
        space=[(-1, 1)],
        initial=on_arrays(start),
        linear=lambda k: [gamma2 - gamma1 * k**2],
        nonlinear=lambda u: [-gamma2 * u * u * u],
        points=4096,
        steps=400,
        halvings=8,
    )
    return Problem(
        Box(t=(0, 1), x=(-1, 1)),
        fields=["u"],
        conditions={
            "phases": Equation(lambda u, u_t, u_xx: u_t - gamma1 * u_xx + gamma2 * (u**3 - u)),
            "start": Initial(u=start),
            "wrap": Periodic("x"),
        },
        reference=Computed(spectral, "tx"),
    )


ENTRIES = [
    Entry(allen_cahn),
    Entry(allen_cahn_case1),
    Entry(allen_cahn_case2),
    Entry(allen_cahn_2d, partial(HCPINN, modes=2), [GaussNewton(150, points=4096)], seconds=1100),
]
