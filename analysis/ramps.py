"""Hard constraints, Remark 1.

With φ = 1 - e^{-Ct}, the network's target tends to the steady state, and the loss keeps its scale
as the horizon T grows. With φ = t, the target fades like 1/t and the curvature grows like T². This
is true as printed, though the paper's own experiments use φ = t. Whether it matters for the
trained error depends on the optimiser, so that is only reported.
"""

import math

import numpy as np
import torch
from _calculus import slope
from _report import Report

import flowpinn as fp

X = torch.linspace(0, 2 * math.pi, 64, dtype=torch.float64)
HORIZONS = np.array([10, 30, 100, 300, 1000])


def exact(t, x):
    return torch.exp(-t) * torch.cos(x) + (1 - torch.exp(-t)) * torch.sin(x)


def heated_ring(horizon):
    conditions = {
        "heat": fp.Equation(lambda x, u_t, u_xx: u_t - u_xx - torch.sin(x)),
        "start": fp.Initial(u=lambda x: torch.cos(x)),
        "wrap": fp.Periodic("x"),
    }
    return fp.Problem(
        fp.Box(t=(0, horizon), x=(0, 2 * math.pi)), ["u"], conditions, reference=exact
    )


def model_for(problem, ramp):
    """The same first weights at every horizon, so that only φ and the units of t differ."""
    model = fp.HCPINN(problem, width=10, decay=0.5, ramp=ramp, scaled=False)
    first = fp.HCPINN(heated_ring(1), width=10)
    for ours, theirs in zip(model.parameters(), first.parameters(), strict=True):
        ours.data.copy_(theirs.data)
    return model


def target(model, time):
    """What the network would have to be; the steady state is sin x."""
    points = torch.stack([time + 0 * X, X], dim=1)
    return (exact(*points.T) - model.output.psi(0, points)) / model.output.phi(0, points)


report = Report(__file__, __doc__, steps=40)
curvature, error = report.axes(2)
for ramp, judge in (("saturating", report.check), ("linear", report.control)):
    largest, errors = [], []
    for horizon in HORIZONS:
        problem = heated_ring(horizon)
        model = model_for(problem, ramp)
        largest.append(fp.diagnostics.gauss_newton(problem, model).eigenvalues[0])
        solution = fp.solve(problem, model, fp.GaussNewton(report.options.steps, points=1024))
        errors.append(solution.errors()["u"].l2)
    distance, exponent = (
        (target(model, horizon) - X.sin()).abs().max(),
        slope(HORIZONS[-3:], largest[-3:]),
    )
    judge(
        distance < 1e-9,
        f"{ramp}: at T = {horizon} the target is {distance:.1g} from the steady state",
    )
    judge(
        abs(exponent) < 0.1, f"{ramp}: the largest curvature ends up growing like T^{exponent:.2f}"
    )
    if ramp == "linear":
        fade = slope(HORIZONS, [target(model, time).abs().max().item() for time in HORIZONS])
        report.check(abs(exponent - 2) < 0.1, "linear: that exponent is 2")
        report.check(abs(fade + 1) < 0.1, f"linear: the target fades like t^{fade:.2f}")
    report.note(f"{ramp}: trained errors {', '.join(f'{e:.0e}' for e in errors)}")
    curvature.loglog(HORIZONS, largest, marker=".", label=ramp)
    error.loglog(HORIZONS, errors, marker=".", label=ramp)
curvature.set(xlabel="horizon T", ylabel="largest curvature, untrained")
error.set(xlabel="horizon T", ylabel="relative L2 error after Gauss-Newton")
curvature.legend()
report.finish()
