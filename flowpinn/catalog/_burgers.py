import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import positive_number
from flowpinn.catalog._random_medium import SEED
from flowpinn.catalog.computed import Computed, on_arrays
from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Box
from flowpinn.models import Model, PeriodicEmbedding, ResPINN
from flowpinn.problem import Dirichlet, Equation, Initial, Periodic, Problem
from flowpinn.reference.plane import OnPeriodicPlane
from flowpinn.training import GaussNewton
from flowpinn.transfer import to_device


def burgers_1d(nu: float = 0.01 / math.pi) -> Problem:
    """u_t + u u_x = ν u_xx on [-1, 1] with zero ends, from -sin πx. A shock forms at x = 0.

    Time runs from 0 to 1. The reference is Cole and Hopf's integral.

    Args:
        nu: the viscosity ν.
    """
    positive_number("nu", nu)

    def exact(t: Tensor, x: Tensor) -> Tensor:
        """Cole and Hopf's integral: a mean of -sin πy over y = x - √(4νt) z, by trapezoids."""
        reach = math.sqrt(40 + 1 / (math.pi * nu))  # beyond it, weights are under rounding
        z = torch.linspace(-reach, reach, 512, dtype=x.dtype)
        means = []
        for times, places in zip(t.split(4096), x.split(4096), strict=True):
            angles = math.pi * (places[:, None] - (4 * nu * times[:, None]).sqrt() * z)
            weights = (-angles.cos() / (2 * math.pi * nu) - z**2).softmax(dim=1)
            means.append(-(weights * angles.sin()).sum(dim=1))
        return torch.cat(means)

    return Problem(
        Box(t=(0, 1), x=(-1, 1)),
        fields=["u"],
        conditions={
            "burgers": Equation(lambda u, u_t, u_x, u_xx: u_t + u * u_x - nu * u_xx),
            "start": Initial(u=lambda x: -torch.sin(math.pi * x)),
            "ends": Dirichlet("boundary", u=0),
        },
        reference=exact,
    )


def burgers_2d(nu: float = 1e-3, smoothing: float = 0.0) -> Problem:
    """Burgers' equation for (u, v) with viscosity ν, periodic on [0, 1]², from random waves.

    That is u_t + u u_x + v u_y = ν Δu, and the same for v. PINNacle's domain is 4 × 4 copies of
    this one. The start is a stand-in: it is drawn again by PINNacle's recipe and seed, but was not
    compared with its file.

    Time runs from 0 to 1. The reference is a spectral solution, computed at its first use and
    cached.

    Args:
        nu: the viscosity ν.
        smoothing: an artificial viscosity, which the equation gets and the reference does not. A
            front that is too thin for the network moves at the wrong speed.
    """
    viscosity = positive_number("nu", nu)
    if smoothing != 0:
        viscosity += positive_number("smoothing", smoothing)
    rng = np.random.RandomState(SEED)
    amplitudes, offsets = rng.standard_normal((2, 2, 16)), rng.standard_normal(2)

    def waves(field: int, x: Tensor, y: Tensor) -> Tensor:
        i, j = to_device(np.indices((4, 4)).reshape(2, 16), x)
        angles = 2 * math.pi * (x[..., None] * i + y[..., None] * j)
        of_sines, of_cosines = to_device(amplitudes[field], x)
        return angles.sin() @ of_sines + angles.cos() @ of_cosines

    line = torch.linspace(0, 4, 512, dtype=torch.float64)
    peak = max(waves(field, line[:, None], line).max().item() for field in range(2))

    def start(field: int, x: Tensor, y: Tensor) -> Tensor:
        return 2 / peak * waves(field, x, y) + offsets[field]

    def momentum(
        u: Tensor, v: Tensor, u_t: Tensor, v_t: Tensor, u_x: Tensor, u_y: Tensor,
        v_x: Tensor, v_y: Tensor, lap_u: Tensor, lap_v: Tensor,
    ) -> dict[str, Tensor]:  # fmt: skip
        return {
            "u": u_t + u * u_x + v * u_y - viscosity * lap_u,
            "v": v_t + u * v_x + v * v_y - viscosity * lap_v,
        }

    u0, v0 = partial(start, 0), partial(start, 1)
    plane = OnPeriodicPlane(
        space=[(0, 1), (0, 1)],
        initial=on_arrays(u0, v0),
        diffusivities=[nu, nu],
        drift=tuple((offsets + 2 / peak * amplitudes[:, 1, 0]).tolist()),
        points=384,
        spans=[(0.2, 48), (0.4, 42), (1, 108)],
        stride=4,
    )
    return Problem(
        Box(t=(0, 1), x=(0, 1), y=(0, 1)),
        fields=["u", "v"],
        conditions={
            "momentum": Equation(momentum),
            "start": Initial(u=u0, v=v0),
            "wrap_x": Periodic("x"),
            "wrap_y": Periodic("y"),
        },
        reference=Computed(plane, "txy"),
    )


def _on_two_modes(problem: Problem, seed: int) -> Model:
    embedding = PeriodicEmbedding(problem, modes=2)
    return ResPINN(problem, width=18, blocks=3, activation="tanh", embedding=embedding, seed=seed)


ENTRIES = [
    Entry(burgers_1d),
    Entry(
        burgers_2d,
        _on_two_modes,
        [GaussNewton(40, points=4096)],
        seconds=1150,
        windows=[0.04, 0.1, 0.2, 0.45],
    ),
]
