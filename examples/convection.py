"""Solve u_t + 50 u_x = 0, a classic failure of PINNs, by two flows and by the default."""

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

# The first layer's units are the frequencies on offer, so a fast wave wants width, not depth.
flows = {
    "ResPINN": fp.ResPINN(problem, width=32, blocks=1),
    "OPINN": fp.OPINN(problem, width=24, method="midpoint", steps=2),
}
stage = fp.GaussNewton(80, points=1024)
solutions = {name: fp.solve(problem, flow, stage) for name, flow in flows.items()}
solutions["The default, Patches"] = solution = fp.solve(problem)

rows = pyplot.figure(figsize=(12, 9), layout="constrained").subfigures(len(solutions))
for row, (name, each) in zip(rows, solutions.items(), strict=True):
    error, seconds = each.errors()["u"].l2, each.history.records[-1].seconds
    summary = f"{name}: relative L2 error {error:.1e} in {seconds:.1f} s"
    print(f"{summary}\n  {each.verdict}")
    row.suptitle(summary)
    fp.plot.field(each, axes=row.subplots(1, 3))
pyplot.savefig("convection.png")
print("The picture is in convection.png")
