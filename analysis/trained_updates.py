"""Residual flows, Figures 3, 8 and 9.

The paper finds that a trained ResPINN's updates shrink with depth, and that their alignment with
the loss gradient is about zero (its text says positive). It does not name the loss, so two are
shown, on convection. Near a minimum, no sign is to be expected.
"""

import numpy as np
from _report import Report
from _trained import listed, trained_pair

import flowpinn as fp

report = Report(__file__, __doc__)
problem, models = trained_pair("convection", report)
sizes, *others = report.axes(3)
for name, model in models.items():
    updates = fp.diagnostics.update_sizes(problem, model)
    updates.plot(sizes, name)
    report.note(f"{name}: median ‖T‖/‖z‖ by step {listed(np.median(updates.ratios, axis=1))}")
    for ax, loss in zip(others, ("residual", "readout"), strict=True):
        found = fp.diagnostics.alignment(problem, model, loss=loss)
        found.plot(ax, name)
        report.note(
            f"{name}: mean alignment, {loss} loss: {listed(np.nanmean(found.cosines, axis=1))}"
        )
report.finish()
