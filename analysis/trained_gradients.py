"""Residual flows, Figure 5.

The paper finds that a trained MLP's input-output Jacobian on convection collapses towards zero.
Here the MLP and the ResPINN are trained by Gauss-Newton; for contrast, so is an MLP as PyTorch
sets it up, by L-BFGS.
"""

import numpy as np
import torch
from _report import Report
from _trained import STEPS, trained_pair
from torch import nn

import flowpinn as fp

report = Report(__file__, __doc__, STEPS)
problem = fp.catalog.convection()
models = trained_pair(problem, report)

torch.manual_seed(0)
layers = [nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)]
plain = models["plain tanh MLP, L-BFGS"] = nn.Sequential(*layers).double()
solution = fp.solve(problem, plain, fp.LBFGS(20 * report.options.steps, points=2048))
report.note(f"plain tanh MLP, L-BFGS: relative L2 error {solution.errors()['u'].l2:.1e}")

for axes, (name, model) in zip(report.axes(3, rows=2).T, models.items(), strict=True):
    found = fp.diagnostics.input_gradients(problem, model)
    found.plot(axes, name)
    sizes = [
        np.median(np.linalg.norm(slopes["u"], axis=1)) for slopes in (found.predicted, found.exact)
    ]
    report.note(f"{name}: median ‖∇u‖ is {sizes[0]:.3g}, against {sizes[1]:.3g}")
report.finish()
