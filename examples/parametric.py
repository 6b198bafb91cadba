"""One solve for a whole family: a cooling fin, for every fin parameter m from 0.5 to 5."""

import numpy as np
from matplotlib import pyplot

import flowpinn as fp

problem = fp.Problem(
    fp.Box(x=(0, 1)) * fp.Parameters(m=(0.5, 5)),
    fields=["u"],
    conditions={
        "fin": fp.Equation(lambda m, u, u_xx: u_xx - m**2 * u),
        "root": fp.Dirichlet("x_min", u=1),
        "tip": fp.Neumann("x_max", u=0),
    },
)
solution = fp.solve(problem)
print(solution)

m = np.linspace(0.5, 5, 19)
efficiency = solution.evaluate(lambda m, u_x: -u_x / m**2, x=0, m=m)

pyplot.plot(m, np.tanh(m) / m, label="tanh(m) / m")
pyplot.plot(m, efficiency, "o", label="flowpinn")
pyplot.gca().set(xlabel="m", ylabel="efficiency of the fin")
pyplot.legend()
pyplot.savefig("parametric.png")
print("The picture is in parametric.png")
