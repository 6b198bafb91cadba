import math

import torch
from torch import Tensor

from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Box
from flowpinn.problem import Equation, Initial, Periodic, Problem


def schrodinger() -> Problem:
    """h_t = i h_xx + i |h|² h for h = u + i v, periodic on [-π, π], up to t = 2.

    From 2 / (2 - √2 cos x) - 1, the solution is an Akhmediev breather: a peak of height 1 + √2 that
    relaxes to the background.

    The fields are u and v. The reference is the closed form.
    """

    def dispersion(
        u: Tensor, v: Tensor, u_t: Tensor, v_t: Tensor, u_xx: Tensor, v_xx: Tensor
    ) -> dict[str, Tensor]:
        density = u**2 + v**2
        return {"real": u_t + v_xx + density * v, "imaginary": v_t - u_xx - density * u}

    def breather(t: Tensor, x: Tensor) -> dict[str, Tensor]:
        peak = 2 * (t.cosh() + 1j * t.sinh()) / (2 * t.cosh() - math.sqrt(2) * x.cos())
        h = torch.exp(1j * t) * (peak - 1)
        return {"u": h.real, "v": h.imag}

    return Problem(
        Box(t=(0, 2), x=(-math.pi, math.pi)),
        fields=["u", "v"],
        conditions={
            "dispersion": Equation(dispersion),
            "start": Initial(u=lambda x: 2 / (2 - math.sqrt(2) * torch.cos(x)) - 1, v=0),
            "wrap": Periodic("x"),
        },
        reference=breather,
    )


ENTRIES = [Entry(schrodinger)]
