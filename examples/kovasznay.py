"""Recover the pressure and the viscosity of a flow from 500 noisy velocities, with their bands."""

import math

import numpy as np
from matplotlib import pyplot

import flowpinn as fp

# Kovasznay's wake at a viscosity of 1/40 stands in for the measurements.
rng, rate = np.random.default_rng(0), 20 - math.sqrt(400 + 4 * math.pi**2)
x, y = rng.uniform(-0.5, (1, 1.5), (500, 2)).T
u = 1 - np.exp(rate * x) * np.cos(2 * math.pi * y) + rng.normal(0, 0.01, 500)
v = rate / (2 * math.pi) * np.exp(rate * x) * np.sin(2 * math.pi * y) + rng.normal(0, 0.01, 500)


def navier_stokes(nu, u, v, u_x, u_y, v_x, v_y, p_x, p_y, lap_u, lap_v):
    return u * u_x + v * u_y + p_x - nu * lap_u, u * v_x + v * v_y + p_y - nu * lap_v, u_x + v_y


problem = fp.Problem(
    fp.Box(x=(-0.5, 1), y=(-0.5, 1.5)),
    fields=["u", "v", "p"],
    conditions={
        "flow": fp.Equation(navier_stokes),
        "level": fp.Pin({"x": 0, "y": 0}, p=0),
        "velocities": fp.Data({"x": x, "y": y, "u": u, "v": v}),
    },
    unknowns={"nu": fp.Unknown(0.1, positive=True)},
)
solution = fp.solve(problem)
print(solution)

figure, axes = pyplot.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
fp.plot.field(solution, "u", axes=axes[0])
fp.plot.field(solution, "p", at={"y": 0.5}, axes=axes[1])
fp.plot.std(solution, "u", axes=axes[2])
figure.savefig("kovasznay.png", dpi=120)
