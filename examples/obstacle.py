"""Steady viscous flow past a cylinder in a channel, at a Reynolds number of 8."""

import numpy as np
from matplotlib import pyplot

import flowpinn as fp

VISCOSITY = 0.1


def momentum(u, v, u_x, u_y, v_x, v_y, p_x, p_y, lap_u, lap_v):
    return {
        "x": u * u_x + v * u_y + p_x - VISCOSITY * lap_u,
        "y": u * v_x + v * v_y + p_y - VISCOSITY * lap_v,
    }


problem = fp.Problem(
    fp.Box(x=(-2, 3), y=(-1, 1)) - fp.Ball(x=0, y=0, radius=0.4, name="cylinder"),
    fields=["u", "v", "p"],
    conditions={
        "momentum": fp.Equation(momentum),
        "mass": fp.Equation(lambda u_x, v_y: u_x + v_y),
        "inlet": fp.Dirichlet("x_min", u=lambda y: 1 - y**2, v=0),
        "no slip": fp.Dirichlet(["y_min", "y_max", "cylinder"], u=0, v=0),
        "outlet": fp.Dirichlet("x_max", v=0, p=0),
    },
)
solution = fp.solve(problem, seconds=120)
print(solution)

y = np.linspace(-1, 1, 201)
print(f"Flow through the outlet: {solution(x=3, y=y)['u'].sum() * 0.01:.4f}; 4/3 came in")

solution.export("obstacle.npz")  # or obstacle.vtu, for ParaView
fp.plot.field(solution)
pyplot.savefig("obstacle.png")
print("The picture is in obstacle.png")
