import math
from typing import Any

import torch
from torch import Tensor

from flowpinn.catalog._reacting import reacting
from flowpinn.catalog.computed import Computed, on_arrays
from flowpinn.catalog.entry import Entry, on_slow_features
from flowpinn.geometry import Box
from flowpinn.problem import Equation, Initial, Periodic, Problem
from flowpinn.reference import SpectralSolution
from flowpinn.training import RAD, GaussNewton


def gray_scott(
    epsilon1: float = 1.0, epsilon2: float = 0.01, feed: float = 0.02, kill: float = 0.0562
) -> Problem:
    """Gray-Scott reaction and diffusion of u and v, periodic on [-50, 50], up to t = 20.

    u_t = ε₁ u_xx + b (1 - u) - u v² and v_t = ε₂ v_xx - (b + k) v + u v², with the feed rate b and
    the kill rate k. A pulse of v grows and splits in two.

    The reference is a spectral solution, computed at its first use and cached.

    Args:
        epsilon1: the diffusivity ε₁ of u.
        epsilon2: the diffusivity ε₂ of v.
        feed: the feed rate b.
        kill: the kill rate k.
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
        reference=Computed(spectral, "tx"),
    )


def gray_scott_2d() -> Problem:
    """Gray-Scott reaction and diffusion, periodic on [-1, 1]², where a spot grows up to t = 200.

    Most of the square stays at (u, v) = (1, 0), so only the error of v says much.

    The equations are those of `gray_scott`, with diffusivities of 1e-5 and 5e-6, a feed rate of
    0.04 and a kill rate of 0.06. The reference is a spectral solution, computed at its first use
    and cached.
    """

    def u0(x: Tensor, y: Tensor) -> Tensor:
        return 1 - v0(-x, -y)

    def v0(x: Tensor, y: Tensor) -> Tensor:
        return torch.exp(-80 * ((x - 0.05) ** 2 + (y - 0.02) ** 2))

    def reaction(u: Any, v: Any) -> list[Any]:
        return [0.04 * (1 - u) - u * v * v, u * v * v - 0.1 * v]

    spans = [(30, 30), (200, 60)]
    return reacting(
        "reactions", [u0, v0], [1e-5, 5e-6], reaction, points=384, spans=spans, stride=3
    )


ENTRIES = [
    Entry(gray_scott),
    Entry(
        gray_scott_2d,
        on_slow_features(width=17, blocks=5),
        [GaussNewton(50, points=2560, boundary_points=1536, resampling=RAD())],
        seconds=1150,
        windows=[10, 25, 45, 70, 100, 150],
        weights={"start": 0.3},
    ),
]
