"""Solve u_t + 50 u_x = 0, a classic failure of PINNs, with no tuning."""

import math

import torch
from matplotlib import pyplot

import flowpinn as fp

problem = fp.Problem(
    fp.Box(t=(0, 1), x=(0, 2 * math.pi)),
    fields=["u"],
    conditions={
        "transport": fp.Equation(lambda u_t, u_x: u_t + 50 * u_x),
        "start": fp.Initial(u=lambda x: torch.sin(x)),
        "wrap": fp.Periodic("x"),
    },
    reference=lambda t, x: torch.sin(x - 50 * t),  # optional; for scoring only
)
solution = fp.solve(problem)
print(solution)
print(f"Relative L2 error: {solution.errors()['u'].l2:.1e}")

fp.plot.field(solution)
pyplot.savefig("convection.png")
print("The picture is in convection.png")
