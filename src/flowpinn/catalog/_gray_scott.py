import math

import torch
from torch import Tensor

from flowpinn.catalog.entry import Entry, on_arrays
from flowpinn.geometry import Box
from flowpinn.models import HCPINN
from flowpinn.problem import Equation, Initial, Periodic, Problem
from flowpinn.reference import SpectralSolution
from flowpinn.training import GaussNewton


def gray_scott(
    epsilon1: float = 1.0, epsilon2: float = 0.01, feed: float = 0.02, kill: float = 0.0562
) -> Problem:
    """Gray-Scott reaction and diffusion of u and v, periodic on [-50, 50], up to t = 20.

    u_t = ε₁ u_xx + b (1 - u) - u v² and v_t = ε₂ v_xx - (b + k) v + u v², with the feed rate b and
    the kill rate k. A pulse of v grows and splits in two.
    """

    def u0(x: Tensor) -> Tensor:
        return 1 - 2 * v0(x)

    def v0(x: Tensor) -> Tensor:
        return torch.sin(math.pi * (x - 50) / 100) ** 4 / 4

    def reactions(
        u: Tensor, v: Tensor, u_t: Tensor, v_t: Tensor, u_xx: Tensor, v_xx: Tensor
    ) -> dict[str, Tensor]:
        return {
            "u": u_t - epsilon1 * u_xx - feed * (1 - u) + u * v**2,
            "v": v_t - epsilon2 * v_xx + (feed + kill) * v - u * v**2,
        }

    spectral = SpectralSolution(
        time=(0, 20),
        space=[(-50, 50)],
        initial=on_arrays(u0, v0),
        linear=lambda k: [-epsilon1 * k**2 - feed, -epsilon2 * k**2 - feed - kill],
        nonlinear=lambda u, v: [feed - u * v * v, u * v * v],
        points=256,
        steps=400,
    )
    return Problem(
        Box(t=(0, 20), x=(-50, 50)),
        fields=["u", "v"],
        conditions={
            "reactions": Equation(reactions),
            "start": Initial(u=u0, v=v0),
            "wrap": Periodic("x"),
        },
        reference=lambda t, x: tuple(spectral(t, x)),
    )


ENTRIES = [Entry(gray_scott, HCPINN, [GaussNewton(70)], seconds=105)]
