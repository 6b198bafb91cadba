"""A stiff equation whose initial condition is built into the model, corner and all."""

import torch

import flowpinn as fp

conditions = {
    "phases": fp.Equation(lambda u, u_t, u_xx: u_t - 1e-3 * u_xx + 5 * (u**3 - u)),
    "start": fp.Initial(u=lambda x: x**2 * torch.cos(torch.pi * x)),
    "wrap": fp.Periodic("x"),
}
problem = fp.Problem(fp.Box(t=(0, 1), x=(-1, 1)), ["u"], conditions)
solution = fp.solve(problem, fp.HCPINN(problem))
print(solution)
fp.plot.slices(solution).figure.savefig("allen_cahn.png")
