"""Steady flows in a plane."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import positive_number
from flowpinn.catalog._grading import towards
from flowpinn.catalog.computed import Computed, on_array
from flowpinn.catalog.entry import Entry
from flowpinn.geometry import Box
from flowpinn.problem import Dirichlet, Equation, Pin, Problem
from flowpinn.reference.elements import SteadyFlow
from flowpinn.reference.meshes import Mesh, graded, lattice

_REYNOLDS, _SHARPNESS = 1000.0, 100.0


def ns_2d_c() -> Problem:
    """Navier-Stokes flow in a square cavity at Re = 100, under a lid that moves at 4x (1 - x).

    The steady fields u, v and p lie on [0, 1]², with p = 0 at the origin. The reference is a
    finite-element solution, which needs scikit-fem.
    """
    return _driven(0.01, lambda x: 4 * x * (1 - x))


def cavity(reynolds: float = _REYNOLDS, sharpness: float = _SHARPNESS) -> Problem:
    """Navier-Stokes flow in a square cavity, under a lid at unit speed that slows at its ends.

    The speed is 1 - cosh(s (x - ½)) / cosh(s/2), for the sharpness s. With `math.inf` it is the
    uniform lid of Ghia's tables, whose corners have an infinite pressure.

    The steady fields u, v and p lie on [0, 1]², with p = 0 at the origin. The reference is a
    finite-element solution, which needs scikit-fem.

    Args:
        reynolds: the Reynolds number, which is 1 over the viscosity.
        sharpness: s. The lid slows within about 1/s of its ends.
    """
    viscosity = 1 / positive_number("reynolds", reynolds)
    if sharpness == math.inf:
        return _driven(viscosity, lambda x: ((x > 0) & (x < 1)).to(x))
    s = positive_number("sharpness", sharpness)
    return _driven(
        viscosity, lambda x: torch.expm1(-s * x) * torch.expm1(s * (x - 1)) / (1 + math.exp(-s))
    )


def ns_2d_cg() -> Problem:
    """Navier-Stokes flow over a backward-facing step, with ν = 0.01.

    PINNacle asks only for p = 0 at the outlet, which leaves many solutions. As in the model behind
    its data, the flow here also leaves at a right angle; unlike there, it may flow back in.

    The steady fields u, v and p lie on [0, 4] × [0, 2] less [0, 2] × [1, 2], and the inflow is u =
    4y (1 - y). The reference is a finite-element solution, which needs scikit-fem.
    """

    def inflow(y: Tensor) -> Tensor:
        return 4 * y * (1 - y)

    def mesh(refinement: float) -> Mesh:
        across, up = graded([0, 2, 4], 18 * refinement), graded([0, 1, 2], 14 * refinement)
        whole = lattice(towards(across, [2], 8 * refinement), towards(up, [1], 8 * refinement))
        x, y = whole.nodes[whole.cells].mean(axis=1).T
        return whole.without((x < 2) & (y > 1))

    elements = SteadyFlow(
        mesh=mesh,
        degree=4,
        viscosity=0.01,
        boundary=lambda x, y: np.isclose(x, 0) * on_array(inflow)(y),
        outlet=4,
    )
    return Problem(
        Box(x=(0, 4), y=(0, 2)) - Box(x=(0, 2), y=(1, 2), name="step"),
        fields=["u", "v", "p"],
        conditions={
            **_equations(0.01),
            "inlet": Dirichlet("x_min", u=inflow, v=0),
            "outlet": Dirichlet("x_max", v=0, p=0),
            "walls": Dirichlet(["y_min", "y_max", "step"], u=0, v=0),
        },
        reference=Computed(elements, "xy"),
    )


def _driven(viscosity: float, lid: Callable[[Tensor], Tensor]) -> Problem:
    def mesh(refinement: float) -> Mesh:
        lines, levels = graded([0, 1], 30 * refinement), 4 * refinement
        return lattice(towards(lines, [0, 1], levels), towards(lines, [1], levels))

    elements = SteadyFlow(
        mesh=mesh,
        degree=4,
        viscosity=viscosity,
        boundary=lambda x, y: (y > 1 - 1e-12) * on_array(lid)(x.round(12)),
    )
    return Problem(
        Box(x=(0, 1), y=(0, 1)),
        fields=["u", "v", "p"],
        conditions={
            **_equations(viscosity),
            "lid": Dirichlet("y_max", u=lid, v=0),
            "walls": Dirichlet(["x_min", "x_max", "y_min"], u=0, v=0),
            "level": Pin({"x": 0, "y": 0}, p=0),
        },
        reference=Computed(elements, "xy"),
    )


def _equations(viscosity: float) -> dict[str, Equation]:
    return {
        "momentum": Equation(
            lambda u, v, u_x, u_y, v_x, v_y, p_x, p_y, lap_u, lap_v: {
                "u": u * u_x + v * u_y + p_x - viscosity * lap_u,
                "v": u * v_x + v * v_y + p_y - viscosity * lap_v,
            }
        ),
        "mass": Equation(lambda u_x, v_y: u_x + v_y),
    }


ENTRIES = [Entry(ns_2d_c), Entry(ns_2d_cg), Entry(cavity)]
