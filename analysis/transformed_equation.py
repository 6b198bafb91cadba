"""Hard constraints, Theorem 1.

If u solves u_t + P[u] = 0, then w = (u - ψ)/φ solves φ w_t + φ_t w + P[ψ + φ w] + ψ_t = 0, and w
tends to -(P[u0] + ψ_t)/φ_t at first order as t → 0. This is a substitution, not a proof of
well-posedness, and it needs φ ≠ 0 for t > 0 as well as φ_t(0) ≠ 0. The paper's Section 3.3 has the
wrong sign for ψ_t.
"""

import numpy as np
import torch
from _calculus import by, slope
from _report import Report

import flowpinn as fp

PROBLEM = fp.catalog.reaction(rho=5)
TIMES = np.logspace(-5, -2, 7)
X = torch.linspace(0.5, 5.5, 41, dtype=torch.float64)


def operator(u):
    return -5 * u * (1 - u)


def parts(output, t, x):
    """ψ, φ and the w that makes ψ + φ w the exact solution."""
    points = torch.stack([t, x], dim=1)
    psi, phi = output.psi(0, points), output.phi(0, points)
    return psi, phi, (PROBLEM.reference(t, x) - psi) / phi


def residual(output, sign=1):
    """The transformed residual, and ψ_t."""
    t = torch.linspace(0.02, 1, len(X), dtype=torch.float64, requires_grad=True)
    psi, phi, w = parts(output, t, X)
    total = phi * by(w, t) + by(phi, t) * w + operator(psi + phi * w) + sign * by(psi, t)
    return total.detach(), by(psi, t).detach()


def distances_from_limit(output):
    start = PROBLEM.reference(0 * X, X)
    limit = -(operator(start) - start)  # ψ_t = -u0 and φ_t = 1 at the start, for C = 1
    return [(parts(output, time + 0 * X, X)[2] - limit).abs().max().item() for time in TIMES]


def vanishes(values):
    return values.abs().max() < 1e-12


def first_order(distances):
    return abs(slope(TIMES, distances) - 1) < 0.1


def own(phi):
    psi = lambda t, x: torch.exp(-t) * PROBLEM.reference(0 * x, x)  # noqa: E731
    return fp.HardConstraints(PROBLEM, psi=psi, phi=phi, scaled=False)


report = Report(__file__, __doc__)
start, later = report.axes(2)
outputs = {
    "φ = t": fp.HardConstraints(PROBLEM, decay=1, ramp="linear", scaled=False),
    "φ = 1 - exp(-t)": fp.HardConstraints(PROBLEM, decay=1, scaled=False),
}
for name, output in outputs.items():
    values, _ = residual(output)
    report.check(vanishes(values), f"{name}: the transformed residual is {values.abs().max():.0e}")
values, psi_t = residual(outputs["φ = t"], sign=-1)
report.control(vanishes(values), f"the printed sign leaves {values.abs().max():.2f}")
report.check(vanishes(values + 2 * psi_t), "what it leaves is -2ψ_t")

for name, output in (outputs | {"φ = t²": own(lambda t: t**2)}).items():
    distances = distances_from_limit(output)
    judge = report.check if name in outputs else report.control
    judge(
        first_order(distances), f"{name}: w nears its limit at order {slope(TIMES, distances):.2f}"
    )
    start.loglog(TIMES, distances, marker=".", label=name)

t = torch.linspace(1e-3, 0.999, 4000, dtype=torch.float64)
for name, output in (outputs | {"φ = sin 2πt": own(lambda t: torch.sin(2 * torch.pi * t))}).items():
    w = parts(output, t, 2 + 0 * t)[2].abs()
    later.semilogy(t, w, label=name)
    judge = report.check if name in outputs else report.control
    judge(w.max() < 10 * w[0], f"{name}: |w| starts at {w[0]:.2g} and reaches {w.max():.3g}")
start.set(xlabel="t", ylabel="distance of w from its limit")
later.set(xlabel="t", ylabel="|w| at x = 2")
start.legend()
later.legend()
report.finish()
