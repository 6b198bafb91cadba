"""Residual flows, Theorem 3.3.

If a block's Jacobian is I + A with a = ‖A‖₂ < 1, its singular values lie in [1 - a, 1 + a] and its
condition number is at most (1 + a)/(1 - a). This is true as printed, block by block. A skip
connection alone does not make a < 1.
"""

import math

import numpy as np
import torch
from _calculus import linear_layers
from _report import Report
from torch import func

import flowpinn as fp

PROBLEM = fp.catalog.convection()
POINTS = np.random.default_rng(0).uniform((0, 0), (1, 2 * math.pi), (64, 2))
DEVIATIONS = {"PyTorch's": (3 * 64) ** -0.5, "Xavier's": 64**-0.5}


def within(values, a):
    """`values` are `(…, width)`, the largest first."""
    largest, smallest, slack = values[..., 0], values[..., -1], 1e-12
    ratio = largest / smallest <= (1 + a) / (1 - a) + slack
    return np.all((smallest >= 1 - a - slack) & (largest <= 1 + a + slack) & ratio)


def measure(deviation, activation):
    """The singular values of one of the paper's blocks, and its ‖A‖₂ from the field alone."""
    options = {"width": 64, "blocks": 1, "layers": 3, "activation": activation}
    model = fp.ResPINN(PROBLEM, **options).requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for layer in linear_layers(model.flow):
        layer.weight.normal_(0, deviation, generator=generator)
    field, states = model.flow.fields[0], model.encode(torch.from_numpy(POINTS))
    slopes = func.vmap(func.jacrev(lambda z: field(z[None])[0]))(states)
    values = fp.diagnostics.singular_values(PROBLEM, model, POINTS).per_step[0]
    return values, torch.linalg.matrix_norm(slopes, 2).numpy()


def block_with_slope(matrix):
    """The singular values of z + tanh(A z) at z = 0."""
    model = fp.ResPINN(PROBLEM, width=len(matrix), blocks=1, activation="tanh").requires_grad_(
        False
    )
    for parameter in model.parameters():
        parameter.zero_()
    linear_layers(model.flow)[0].weight.copy_(torch.from_numpy(matrix))
    return fp.diagnostics.singular_values(PROBLEM, model, 1).per_step[0, 0]


report = Report(__file__, __doc__)
ax = report.axes(1)
met = 0
for name, deviation in DEVIATIONS.items():
    for activation in ("tanh", "wavelet"):
        values, a = measure(deviation, activation)
        case = f"{name} variance, {activation}"
        ax.plot(np.tile(a, 2), values[:, [0, -1]].T.ravel(), ".", markersize=3, label=case)
        if a.max() < 1:
            met += 1
            report.check(
                within(values, a),
                f"{case}: a ≤ {a.max():.2f}, σ in [{values.min():.2f}, {values.max():.2f}]",
            )
        else:
            report.note(f"{case}: hypothesis not met, a reaches {a.max():.2f}")
report.check(met, f"the hypothesis is met, and so the theorem tested, in {met} of 4 cases")

for sign in (1, -1):
    values = block_with_slope(sign * 0.4 * np.eye(3))
    tight = within(values, 0.4) and not within(values, 0.4 - 1e-9)
    report.check(tight, f"A = {sign * 0.4} I attains the bound")
shear = np.array([[0, 0.9], [0, 0]])
values = block_with_slope(shear)
report.check(within(values, 0.9), f"a shear of norm 0.9 has σ = {values.round(3)}")
report.control(
    within(values, abs(np.linalg.eigvals(shear)).max()),
    "its spectral radius, 0, in place of the norm",
)

ax.fill_between([0, 1], [1, 0], [1, 2], color="grey", alpha=0.2, label="the theorem's range")
ax.set(xlabel="a = ‖A‖₂", ylabel="extreme singular values of I + A")
ax.legend(fontsize="x-small")
report.finish()
