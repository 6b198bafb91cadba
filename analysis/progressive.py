"""Residual flows, Figure 4.

The paper finds that the error on convection falls as blocks are added to a frozen residual flow.
Here its ResPINN at half the width starts with three blocks, and gains two and a fresh head in each
round. Each is trained as in `examples/residual_flows.py`.
"""

import numpy as np
from _report import Report

import flowpinn as fp

report = Report(__file__, __doc__, steps=2000)
problem = fp.catalog.convection()
stage = fp.LBFGS(report.options.steps, memory=100, points=2560, boundary_points=128)
rounds = fp.solve_progressively(
    problem,
    lambda problem, **options: fp.methods.ResPINN(problem, width=32, **options).float(),
    stage,
    weights={"start": 100, "wrap": 100},
)

t, x = np.meshgrid(np.linspace(0, 1, 256), np.linspace(0, 2 * np.pi, 128))
for axes, solution in zip(report.axes(len(rounds), rows=2).T, rounds, strict=True):
    title = f"{solution.model.flow.blocks} blocks: error {solution.errors()['u'].l2:.1e}"
    report.note(title)
    u = solution(t=t, x=x)["u"]
    panels = [(u, "viridis", title), (abs(u - np.sin(x - 50 * t)), "magma", "absolute error")]
    for ax, (values, colours, name) in zip(axes, panels, strict=True):
        ax.figure.colorbar(ax.pcolormesh(t, x, values, cmap=colours))
        ax.set(xlabel="t", ylabel="x", title=name)
report.finish()
