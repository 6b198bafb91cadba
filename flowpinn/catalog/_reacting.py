"""Two fields that react and diffuse on a periodic square."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from flowpinn.catalog.computed import Computed, on_arrays
from flowpinn.geometry import Box
from flowpinn.problem import Equation, Initial, Periodic, Problem
from flowpinn.reference.plane import OnPeriodicPlane

_SIDE = (-1, 1)


def reacting(
    name: str,
    starts: list[Callable[..., Tensor]],
    diffusivities: list[float],
    reaction: Callable[[Any, Any], list[Any]],
    **grid: Any,
) -> Problem:
    """u_t = D_u Δu + R_u(u, v), and v likewise. `grid` is the reference's, and sets the end."""

    def balance(
        u: Tensor, v: Tensor, u_t: Tensor, v_t: Tensor, lap_u: Tensor, lap_v: Tensor
    ) -> dict[str, Tensor]:
        (d_u, d_v), (r_u, r_v) = diffusivities, reaction(u, v)
        return {"u": u_t - d_u * lap_u - r_u, "v": v_t - d_v * lap_v - r_v}

    plane = OnPeriodicPlane(
        space=[_SIDE, _SIDE],
        initial=on_arrays(*starts),
        diffusivities=diffusivities,
        reaction=reaction,
        **grid,
    )
    return Problem(
        Box(t=(0, plane.spans[-1][0]), x=_SIDE, y=_SIDE),
        fields=["u", "v"],
        conditions={
            name: Equation(balance),
            "start": Initial(u=starts[0], v=starts[1]),
            "wrap_x": Periodic("x"),
            "wrap_y": Periodic("y"),
        },
        reference=Computed(plane, "txy"),
    )
