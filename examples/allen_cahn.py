"""A stiff equation whose initial condition is built into the model, corner and all."""

import math

import torch
from matplotlib import pyplot

import flowpinn as fp

problem = fp.Problem(
    fp.Box(t=(0, 1), x=(-1, 1)),
    fields=["u"],
    conditions={
        "phases": fp.Equation(lambda u, u_t, u_xx: u_t - 1e-3 * u_xx + 5 * (u**3 - u)),
        "start": fp.Initial(u=lambda x: x**2 * torch.cos(math.pi * x)),
        "wrap": fp.Periodic("x"),
    },
    reference=fp.catalog.allen_cahn_case1().reference,
)
solution = fp.solve(problem, fp.HCPINN(problem))
print(solution)
print(f"Terms left in the loss: {', '.join(solution.history.losses)}")
print(f"Relative L2 error: {solution.errors()['u'].l2:.1e}")

fp.plot.slices(solution)
pyplot.savefig("allen_cahn.png")
print("The picture is in allen_cahn.png")
