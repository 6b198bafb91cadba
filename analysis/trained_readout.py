"""Residual flows, Figure 10.

The paper finds that the error on the wave equation falls from block to block. Here each state is
read out by the model's own head, and by the best affine head.
"""

from _report import Report
from _trained import listed, trained_pair

import flowpinn as fp

report = Report(__file__, __doc__)
problem, models = trained_pair("wave", report)
ax = report.axes(1)
for name, model in models.items():
    errors = fp.diagnostics.readout(problem, model)
    errors.plot(ax, name)
    report.note(f"{name}: own head {listed(errors.head[:, 0])}")
    report.note(f"{name}: best head {listed(errors.best[:, 0])}")
report.finish()
