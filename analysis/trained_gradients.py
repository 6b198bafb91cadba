"""Residual flows, Figure 5.

The paper finds that a trained MLP's input-output Jacobian on convection collapses towards zero.
Here the PINN has failed on it, as the paper's has, and the ResPINN has solved it.
"""

import numpy as np
from _report import Report
from _trained import trained_pair

import flowpinn as fp

report = Report(__file__, __doc__)
problem, models = trained_pair("convection", report)
for axes, (name, model) in zip(report.axes(2, rows=2).T, models.items(), strict=True):
    found = fp.diagnostics.input_gradients(problem, model)
    found.plot(axes, name)
    sizes = [
        np.median(np.linalg.norm(slopes["u"], axis=1)) for slopes in (found.predicted, found.exact)
    ]
    report.note(f"{name}: median ‖∇u‖ is {sizes[0]:.3g}, against {sizes[1]:.3g}")
report.finish()
