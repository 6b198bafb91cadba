"""Hard constraints, the ansatz on Allen-Cahn I.

x² cos πx has a slope jump of 4 at the periodic seam. The printed ψ = e^{-t} u0 keeps it for ever,
so with a smooth periodic network, zero loss solves Allen-Cahn plus the source -4 γ₁ e^{-t} δ(x -
1). That is 1.2e-3 from the true solution, the size of the paper's own errors. flowpinn's ψ has no
such bias.
"""

from dataclasses import replace

import numpy as np
import torch
from _calculus import relative
from _report import Report

import flowpinn as fp

GAMMA1, GAMMA2 = 1e-3, 5.0
PROBLEM = fp.catalog.allen_cahn_case1(GAMMA1, GAMMA2)
T, X = np.meshgrid(np.linspace(0.01, 1, 100), np.linspace(-1, 1, 1000, endpoint=False) + 1e-3)


def biased_solution():
    """The source is a second field, which starts as a spike of unit area and decays like e^{-t}."""
    solver = fp.reference.SpectralSolution(
        time=(0, 1),
        space=[(-1, 1)],
        initial=lambda x: [x**2 * np.cos(np.pi * x), (x == -1) * len(x) / 2],
        linear=lambda k: [GAMMA2 - GAMMA1 * k**2, -1],
        nonlinear=lambda u, source: [-GAMMA2 * u**3 - 4 * GAMMA1 * source, 0],
        points=2048,
        steps=200,
        halvings=4,
    )
    return solver(T, X)[0]


def trained(problem, model):
    return fp.solve(problem, model, fp.GaussNewton(report.options.steps))(t=T, x=X)["u"]


def printed_ansatz():
    """Like the paper, trust the embedding for periodicity. `solve` would refuse it if told."""
    blind = replace(
        PROBLEM, conditions={n: c for n, c in PROBLEM.conditions.items() if n != "wrap"}
    )
    output = fp.HardConstraints(blind, decay=1, ramp="linear", scaled=False)
    return blind, fp.Model(blind, fp.PeriodicEmbedding(blind, axes=["x"]), output=output)


def near(field, target):
    return relative(field, target) < bias / 4


report = Report(__file__, __doc__, steps=120)
true = PROBLEM.reference_values(torch.tensor(np.stack([T.ravel(), X.ravel()], axis=1)))["u"]
true, biased = true.numpy().reshape(T.shape), biased_solution()
bias = relative(biased, true)
report.check(
    abs(bias / 1.2e-3 - 1) < 0.1, f"the equation with the source is {bias:.2e} from the true one"
)

printed, ours = trained(*printed_ansatz()), trained(PROBLEM, fp.HCPINN(PROBLEM))
report.check(
    near(printed, biased),
    f"the printed ansatz is {relative(printed, biased):.1e} from the biased solution",
)
report.control(
    near(printed, true), f"the printed ansatz is {relative(printed, true):.1e} from the true one"
)
report.check(near(ours, true), f"HCPINN is {relative(ours, true):.1e} from the true one")

panels = {"predicted bias": biased, "printed ansatz, trained": printed, "HCPINN, trained": ours}
for ax, (name, field) in zip(report.axes(3), panels.items(), strict=True):
    # Rolled by half a period, so that the seam is in the middle.
    error = np.roll(field - true, len(X) // 2, axis=0)
    ax.figure.colorbar(ax.pcolormesh(T, X + 1, error, cmap="RdBu_r", vmin=-0.016, vmax=0.016))
    ax.set(xlabel="t", ylabel="x (seam at 1)", ylim=(0.8, 1.2), title=f"{name}: error")
report.finish()
