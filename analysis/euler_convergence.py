"""Residual flows, Theorem B.7.

N residual blocks that share one field, with step K/N, approach its flow at order 1, within
(max‖z''‖/2) (e^{LK} - 1)/L · K/N. This is true as printed. It says nothing of a ResPINN whose
blocks differ or whose step is fixed.
"""

import numpy as np
import torch
from _calculus import lipschitz_bound, normal, slope
from _report import Report
from torch import func

import flowpinn as fp

WIDTH, FINE = 8, 1024
COUNTS = np.array([8, 16, 32, 64])
START = normal(0, 16, WIDTH)


def continuous(steps):
    return fp.ODEFlow(WIDTH, layers=1, steps=int(steps), sees_depth=False).requires_grad_(False)


def tied(blocks, alpha):
    """The same seed gives it the field of `continuous`."""
    return fp.EulerFlow(WIDTH, int(blocks), alpha=alpha, tied=True).requires_grad_(False)


def errors(make):
    gaps = [make(count).path(START) - EXACT[:: FINE // count] for count in COUNTS]
    return np.array([gap.norm(dim=-1).max().item() for gap in gaps])


def bound(curvature, lipschitz):
    return curvature / 2 * np.expm1(lipschitz) / lipschitz / COUNTS


def first_order(found):
    return abs(-slope(COUNTS, found) - 1) < 0.1


report = Report(__file__, __doc__)
EXACT, field = continuous(FINE).path(START), continuous(1).field
states = EXACT.flatten(0, 1)
curvature = torch.linalg.norm(func.jvp(field, (states,), (field(states),))[1], dim=1).max().item()
limit = bound(curvature, lipschitz_bound(field))
found = {
    "tied blocks, step 1/N": errors(lambda count: tied(count, 1 / count)),
    "tied blocks, step 1/8": errors(lambda count: tied(count, 1 / 8)),
    "rk4": errors(continuous),
}
for judge, (name, values) in zip(
    [report.check, report.control, report.control], found.items(), strict=True
):
    judge(first_order(values), f"{name}: order {-slope(COUNTS, values):.2f}")
shares = found["tied blocks, step 1/N"] / limit
report.check(shares.max() <= 1, f"the error is at most {shares.max():.2f} of the bound")
report.control(
    (found["tied blocks, step 1/8"] <= limit).all(), "the bound, with the step held at 1/8"
)
shares = (np.e - (1 + 1 / COUNTS) ** COUNTS) / bound(np.e, 1)
report.check(
    shares.max() <= 1, f"on z' = z it is {shares.min():.2f} to {shares.max():.2f} of the bound"
)

ax = report.axes(1)
for name, values in found.items():
    ax.loglog(COUNTS, values, marker=".", label=name)
ax.loglog(COUNTS, limit, "k--", label="the bound")
ax.set(xlabel="steps N", ylabel="largest distance from the flow")
ax.set_xticks(COUNTS, COUNTS)
ax.set_xticks([], minor=True)
ax.legend(fontsize="small")
report.finish()
