from functools import partial
from typing import Any

import torch
from torch import Tensor

from flowpinn.arguments import positive_number
from flowpinn.catalog.computed import Computed, on_arrays
from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Box
from flowpinn.models import ResPINN
from flowpinn.problem import Equation, Initial, Periodic, Problem
from flowpinn.reference.plane import OnPeriodicPlane
from flowpinn.training import RAD, GaussNewton


def ginzburg_landau(epsilon: float = 0.004, kappa: float = 10.0) -> Problem:
    """A_t = ε ΔA + κ (A - (1 + 1.5i) |A|² A) for A = u + iv, periodic on [-1, 1]²: a spiral."""
    positive_number("epsilon", epsilon)
    positive_number("kappa", kappa)

    def u0(x: Tensor, y: Tensor) -> Tensor:
        return 10 * y * torch.exp(-25 * (x**2 + y**2))

    def v0(x: Tensor, y: Tensor) -> Tensor:
        return u0(y, x)

    def reaction(u: Any, v: Any) -> list[Any]:
        square = u * u + v * v
        return [kappa * (u - square * (u - 1.5 * v)), kappa * (v - square * (v + 1.5 * u))]

    def amplitude(
        u: Tensor, v: Tensor, u_t: Tensor, v_t: Tensor, lap_u: Tensor, lap_v: Tensor
    ) -> dict[str, Tensor]:
        of_u, of_v = reaction(u, v)
        return {"u": u_t - epsilon * lap_u - of_u, "v": v_t - epsilon * lap_v - of_v}

    plane = OnPeriodicPlane(
        space=[(-1, 1), (-1, 1)],
        initial=on_arrays(u0, v0),
        diffusivities=[epsilon, epsilon],
        reaction=reaction,
        points=192,
        spans=[(1, 150)],
        stride=2,
    )
    return Problem(
        Box(t=(0, 1), x=(-1, 1), y=(-1, 1)),
        fields=["u", "v"],
        conditions={
            "amplitude": Equation(amplitude),
            "start": Initial(u=u0, v=v0),
            "wrap_x": Periodic("x"),
            "wrap_y": Periodic("y"),
        },
        reference=Computed(plane, "txy"),
    )


ENTRIES = [
    Entry(
        ginzburg_landau,
        partial(ResPINN, width=22, blocks=3),
        [GaussNewton(150, points=3072, resampling=RAD())],
        seconds=1150,
        windows=5,
    )
]
