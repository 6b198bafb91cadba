"""A system: h_t = i h_xx + i |h|² h, written for the real and imaginary parts of h = u + i v."""

import math

import numpy as np
import torch
from matplotlib import pyplot

import flowpinn as fp


def dispersion(u, v, u_t, v_t, u_xx, v_xx):
    density = u**2 + v**2
    return {"real": u_t + v_xx + density * v, "imaginary": v_t - u_xx - density * u}


problem = fp.Problem(
    fp.Box(t=(0, 2), x=(-math.pi, math.pi)),
    fields=["u", "v"],
    conditions={
        "dispersion": fp.Equation(dispersion),
        "start": fp.Initial(u=lambda x: 2 / (2 - math.sqrt(2) * torch.cos(x)) - 1, v=0),
        "wrap": fp.Periodic("x"),
    },
)
solution = fp.solve(problem, fp.HCPINN(problem), [fp.GaussNewton(50)])
print(solution)

# With no reference at hand, a conserved quantity is an independent check.
x = np.linspace(-math.pi, math.pi, 256, endpoint=False)
mass = solution.evaluate(lambda u, v: u**2 + v**2, t=[[0], [2]], x=x).mean(axis=1)
print(f"Relative change of the mass: {abs(mass[1] / mass[0] - 1):.1e}")

fp.plot.field(solution)
pyplot.savefig("schrodinger.png")
print("The picture is in schrodinger.png")
