"""A steel plate with a hole, pulled at 100 MPa. A quarter of it is solved, in SI units."""

import matplotlib.pyplot as plt

import flowpinn as fp

E, NU, PULL = 210e9, 0.3, 100e6
plate = fp.Box(x=(0, 0.2), y=(0, 0.1)) - fp.Ball(x=0, y=0, radius=0.02, name="hole")
derived = {
    "sxx": lambda u_x, v_y: E / (1 - NU**2) * (u_x + NU * v_y),
    "syy": lambda u_x, v_y: E / (1 - NU**2) * (v_y + NU * u_x),
    "sxy": lambda u_y, v_x: E / (2 + 2 * NU) * (u_y + v_x),
    "tx": lambda sxx, sxy, normal_x, normal_y: sxx * normal_x + sxy * normal_y,
    "ty": lambda syy, sxy, normal_x, normal_y: sxy * normal_x + syy * normal_y,
    "von_mises": lambda sxx, syy, sxy: (sxx**2 - sxx * syy + syy**2 + 3 * sxy**2).sqrt(),
}
conditions = {
    "balance": fp.Equation(lambda sxx_x, sxy_x, sxy_y, syy_y: (sxx_x + sxy_y, sxy_x + syy_y)),
    "pulled": fp.Dirichlet("x_max", tx=PULL, ty=0),
    "free": fp.Dirichlet(["y_max", "hole"], tx=0, ty=0),
    "left": fp.Dirichlet("x_min", u=0, ty=0),
    "bottom": fp.Dirichlet("y_min", v=0, tx=0),
}
problem = fp.Problem(plate, ["u", "v"], conditions, derived=derived)
if __name__ == "__main__":
    solution = fp.solve(problem)
    print("stress concentration:", solution.evaluate("sxx", x=0, y=0.02) / PULL)
    print("reaction, in N for each metre of thickness:", solution.integrate("tx", on="x_min"))
    fp.plot.field(solution, "von_mises")
    plt.savefig("plate_with_hole.png")
