"""Drag and lift of a cylinder in a channel at Re 20: the benchmark of Schäfer and Turek (1996)."""

import matplotlib.pyplot as plt

import flowpinn as fp

NU, HEIGHT, MEAN_SPEED, DIAMETER = 1e-3, 0.41, 0.2, 0.1
SCALE = -2 / (MEAN_SPEED**2 * DIAMETER)  # the normal points out of the fluid


def flow(u, v, u_x, u_y, v_x, v_y, p_x, p_y, lap_u, lap_v):
    return u * u_x + v * u_y + p_x - NU * lap_u, u * v_x + v * v_y + p_y - NU * lap_v, u_x + v_y


problem = fp.Problem(
    fp.Box(x=(0, 2.2), y=(0, HEIGHT)) - fp.Ball(x=0.2, y=0.2, radius=DIAMETER / 2, name="cylinder"),
    fields=["u", "v", "p"],
    conditions={
        "flow": fp.Equation(flow),
        "inlet": fp.Dirichlet(
            "x_min", u=lambda y: 6 * MEAN_SPEED * y * (HEIGHT - y) / HEIGHT**2, v=0
        ),
        "walls": fp.Dirichlet(["y_min", "y_max", "cylinder"], u=0, v=0),
        "outlet": fp.Dirichlet("x_max", v=0, p=0),
    },
    derived={
        "speed": lambda u, v: u.hypot(v),
        "tx": lambda p, u_n, normal_x: NU * u_n - p * normal_x,
        "ty": lambda p, v_n, normal_y: NU * v_n - p * normal_y,
        "drag": fp.Integral(lambda tx: SCALE * tx, on="cylinder"),
        "lift": fp.Integral(lambda ty: SCALE * ty, on="cylinder"),
    },
)
if __name__ == "__main__":
    solution = fp.solve(problem, tolerance=1e-4)
    print(solution.evaluate(lambda drag, lift: {"drag": drag, "lift": lift}))
    fp.plot.field(solution, "speed")
    plt.savefig("cylinder_drag.png")
