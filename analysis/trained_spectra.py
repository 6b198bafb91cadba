"""Residual flows, Figure 1.

The paper finds that a trained ResPINN's step Jacobians have singular values near 1, and an MLP's
do not. Here both are trained on convection. An MLP's step is one layer, and a ResPINN's is three.
"""

import numpy as np
from _report import Report
from _trained import listed, trained_pair

import flowpinn as fp

report = Report(__file__, __doc__)
problem, models = trained_pair("convection", report)
each, whole = report.axes(2)
for name, model in models.items():
    values = fp.diagnostics.singular_values(problem, model)
    values.plot(each, name)
    values.plot(whole, name, end_to_end=True)
    report.note(
        f"{name}: median condition by step {listed(np.median(values.per_step_condition, axis=1))}"
    )
    report.note(f"{name}: end to end {np.median(values.end_to_end_condition[-1]):.2g}")
report.finish()
