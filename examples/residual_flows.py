"""Convection at speed 50 defeats a plain PINN, but not a residual flow of as many weights.

The protocol is that of *Physics-Informed Residual Flows*, at half its width and a quarter of its
points: L-BFGS in float32, on fixed points. They are Sobol's, since a square grid of so few has gaps
in time in which a network can hide.
"""

import argparse
import json
import warnings

from matplotlib import pyplot

import flowpinn as fp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--json", action="store_true", help="end on the errors as one line of JSON")
options = parser.parse_args()
warnings.simplefilter("ignore", fp.ConvergenceWarning)  # each verdict is printed below

problem = fp.catalog.convection()
stage = fp.LBFGS(5000, memory=100, points=2560, boundary_points=128)
# Each model has the weight of the initial and periodic terms that suited it best in a pilot.
methods = {
    "PINN": (fp.methods.PINN(problem, width=125, seed=options.seed), 10),
    "ResPINN": (fp.methods.ResPINN(problem, width=32, seed=options.seed), 100),
}

errors = {}
rows = pyplot.figure(figsize=(12, 6), layout="constrained").subfigures(len(methods))
for row, (name, (model, weight)) in zip(rows, methods.items(), strict=True):
    terms = {"start": weight, "wrap": weight}
    solution = fp.solve(problem, model.float(), stage, weights=terms, seed=options.seed)
    errors[name] = solution.errors()["u"].l2
    size = sum(weights.numel() for weights in model.parameters())
    summary = f"{name}, {size:,} weights: relative L2 error {errors[name]:.1e}"
    print(f"{summary}\n  {solution.verdict}")
    row.suptitle(summary)
    fp.plot.field(solution, axes=row.subplots(1, 3))
pyplot.savefig("residual_flows.png")
print(json.dumps(errors) if options.json else "The picture is in residual_flows.png")
