"""Hard constraints, Theorem 3.

For advection with ψ = e^{-αt} sin x, the whole correction η = u - ψ solves η_t + c η_x = (α sin x
- c cos x) e^{-αt}, and |η| ≤ √(α² + c²)/α. The paper calls η the network, but the network is η/t
and does not solve this. A bounded forcing does not keep η bounded; one that is integrable in time
does.
"""

import math

import numpy as np
import torch
from _calculus import by
from _report import Report
from scipy.integrate import cumulative_simpson

import flowpinn as fp

ALPHA, SPEED = 1.0, 3.0
BOUND = math.hypot(ALPHA, SPEED) / ALPHA
PROBLEM = fp.catalog.advection(SPEED)
OUTPUT = fp.HardConstraints(PROBLEM, decay=ALPHA, ramp="linear", scaled=False)
TIMES = np.linspace(0, 20, 4001)


def forcing(t, x):
    return (ALPHA * np.sin(x) - SPEED * np.cos(x)) * np.exp(-ALPHA * t)


def correction(t, x):
    return PROBLEM.reference(t, x) - OUTPUT.psi(0, torch.stack([t, x], dim=1))


def misfit(candidate):
    t, x = torch.tensor(np.random.default_rng(0).uniform((0.01, 0), (1, 2 * np.pi), (500, 2)).T)
    given = forcing(t.numpy(), x.numpy())
    eta = candidate(t.requires_grad_(), x.requires_grad_())
    return abs((by(eta, t) + SPEED * by(eta, x)).detach().numpy() - given).max()


def peaks(source):
    """max |η| over x at each time, by integrating the source along characteristics."""
    x = np.linspace(0, 2 * np.pi, 128)[:, None] + SPEED * TIMES
    return abs(cumulative_simpson(source(TIMES, x), x=TIMES, initial=0)).max(axis=0)


def solves(candidate):
    return misfit(candidate) < 1e-12


def network(t, x):
    return correction(t, x) / t


report = Report(__file__, __doc__)
report.check(
    solves(correction), f"η = u - ψ misses the forced equation by {misfit(correction):.0e}"
)
report.control(solves(network), f"the network η/t misses it by {misfit(network):.2g}")
ax = report.axes(1)
sources = {
    "decaying forcing": forcing,
    "bounded, resonant forcing": lambda t, x: np.sin(x - SPEED * t),
}
for judge, (name, source) in zip([report.check, report.control], sources.items(), strict=True):
    found = peaks(source)
    judge(found.max() <= BOUND, f"{name}: |η| reaches {found.max():.3g}, against {BOUND:.3g}")
    ax.plot(TIMES, found, label=name)
ax.axhline(BOUND, color="black", linestyle="--", linewidth=0.8, label="√(α² + c²)/α")
ax.set(xlabel="t", ylabel="max |η|")
ax.legend()
report.finish()
