"""Residual flows, Proposition B.8.

Along a flow, L changes by the integral of ⟨∇L, T⟩, so it falls strictly wherever T is aligned with
-∇L and ∇L ≠ 0. The paper omits ∇L ≠ 0. The result is for continuous depth: a discrete step is sure
to descend only if ‖T‖ < 2 GA ‖∇L‖ / β, where GA is the cosine of the alignment.
"""

import numpy as np
import torch
from _report import Report
from scipy.integrate import simpson, solve_ivp

from flowpinn.diagnostics.subject import cosines

STIFFNESS = np.array([1.0, 3.0])
BETA = STIFFNESS.max() + 1
DEPTHS = np.linspace(0, 1, 801)


def loss(z):
    return (STIFFNESS * z**2 / 2 + np.log(np.cosh(z))).sum(axis=-1)


def gradient(z):
    return STIFFNESS * z + np.tanh(z)


def turned(v):
    return v[..., ::-1] * [-1, 1]


def aligned(z, k):
    return -gradient(z) + 2 * np.cos(3 * k) * turned(gradient(z))


def descends(losses):
    return np.all(np.diff(losses) < -1e-9)


def alignment(step, z):
    return cosines(torch.from_numpy(step), torch.from_numpy(-gradient(z))).numpy()


report = Report(__file__, __doc__)
flows, steps = report.axes(2)
fields = {
    "aligned": aligned,
    "reversed": lambda z, k: -aligned(z, k),
    "rotation": lambda z, k: turned(gradient(z)),
}
for name, field in fields.items():
    solved = solve_ivp(
        lambda k, z, f=field: f(z, k), (0, 1), [1, 1], "DOP853", DEPTHS, rtol=1e-13, atol=1e-13
    )
    path = solved.y.T
    losses = loss(path)
    integral = simpson((gradient(path) * field(path, DEPTHS[:, None])).sum(axis=1), x=DEPTHS)
    gap = abs(losses[-1] - losses[0] - integral) / losses.max()
    report.check(gap < 1e-8, f"{name}: L changes by the integral, {integral:.4g}, to {gap:.0e}")
    judge = report.check if name == "aligned" else report.control
    judge(descends(losses), f"{name}: L goes from {losses[0]:.4g} to {losses[-1]:.4g}")
    flows.semilogy(DEPTHS, losses, label=name)

rng = np.random.default_rng(0)
z, step = rng.normal(size=(2000, 2)), rng.normal(size=(2000, 2))
cosine = alignment(step, z)
z, step, cosine = z[cosine > 0], step[cosine > 0], cosine[cosine > 0]
length = np.linalg.norm(step, axis=1) / (2 * cosine * np.linalg.norm(gradient(z), axis=1) / BETA)
pairs = np.stack([loss(z), loss(z + step)], axis=1)
report.check(descends(pairs[length < 1]), f"all {sum(length < 1)} short aligned steps descend")
report.control(
    descends(pairs), f"aligned steps of any length: {sum(np.diff(pairs)[:, 0] > 0)} climb"
)
point = np.array([0.1, 0.0])  # where the curvature is close to 2
long_step = -1.5 * gradient(point)
before, after = loss(point), loss(point + long_step)
report.control(
    descends([before, after]),
    f"a step of alignment {alignment(long_step, point):.3g} multiplies L by {after / before:.2g}",
)
report.check(
    np.isnan(alignment(np.ones(2), np.zeros(2))), "where ∇L = 0, the alignment is undefined"
)

flows.set(xlabel="depth", ylabel="L", title="Continuous depth")
flows.legend()
steps.loglog(length, pairs[:, 1] / pairs[:, 0], ".", markersize=2)
steps.axvline(1, color="black", linewidth=0.8)
steps.axhline(1, color="black", linewidth=0.8)
steps.set(xlabel="‖T‖ β / (2 GA ‖∇L‖)", ylabel="L after / L before", title="Aligned discrete steps")
report.finish()
