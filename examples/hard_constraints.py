"""Allen-Cahn's equation defeats a plain PINN, but not one whose initial values are built in.

The networks are those of *Stability in Training PINNs for Stiff PDEs*, with a quarter of its
points and a tenth of its steps. Its 16 modes can need more of both, so this has 4.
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

problem = fp.catalog.allen_cahn()
points = {"points": 4096, "boundary_points": 128, "resample_every": None}
methods = {
    "PINN": (fp.methods.PINN(problem, width=33, depth=7, seed=options.seed), ()),
    "HC-PINN": (fp.methods.HCPINN(problem, modes=4, seed=options.seed), fp.SelfAdaptive()),
}

errors = {}
rows = pyplot.figure(figsize=(12, 6), layout="constrained").subfigures(len(methods))
for row, (name, (model, rule)) in zip(rows, methods.items(), strict=True):
    shared = points | {"weighting": rule}
    stages = [fp.Adam(3000, lr=2e-3, **shared), fp.LBFGS(2500, **shared)]
    solution = fp.solve(problem, model.float(), stages, weights={}, seed=options.seed)
    errors[name] = solution.errors()["u"].l2
    size = sum(weights.numel() for weights in model.parameters())
    summary = f"{name}, {size:,} weights: relative L2 error {errors[name]:.1e}"
    print(f"{summary}\n  {solution.verdict}")
    row.suptitle(summary)
    fp.plot.field(solution, axes=row.subplots(1, 3))
pyplot.savefig("hard_constraints.png")
print(json.dumps(errors) if options.json else "The picture is in hard_constraints.png")
