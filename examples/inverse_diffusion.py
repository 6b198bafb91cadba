"""Recover a diffusivity k from a table: synthetic readings for k = 0.1, with noise of 0.01."""

import pandas

import flowpinn as fp

conditions = {
    "heat": fp.Equation(lambda k, u_t, u_xx: u_t - k * u_xx),
    "ends": fp.Dirichlet("boundary", u=0),
    "sensors": fp.Data(pandas.read_csv(__file__.removesuffix("py") + "csv")),
}
rod, unknowns = fp.Box(t=(0, 1), x=(0, 1)), {"k": fp.Unknown(1.0, positive=True)}
solution = fp.solve(fp.Problem(rod, ["u"], conditions, unknowns=unknowns))
print(solution)
fp.plot.slices(solution).figure.savefig("inverse_diffusion.png")
