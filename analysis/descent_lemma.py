"""Residual flows, Lemma 3.2.

A step T obeys L(z + T) ≤ L(z) + ⟨∇L, T⟩ + β_k ‖T‖²/2. For a β-smooth loss after later layers F,
this holds with β_k = β sup‖∇F‖² + sup‖∇L‖ Lip(∇F), over the whole step. The printed β_k = β Π‖J‖²
is false, whether L is applied to z_k directly or after the later layers.
"""

import numpy as np
import torch
from _calculus import normal
from _report import Report
from torch import func

import flowpinn as fp


def loss(z):
    """β = 1 and ∇L = z."""
    return z @ z / 2


def needed(later, z, step):
    """The smallest β_k for which the inequality holds."""
    gradient, before = func.grad_and_value(lambda v: loss(later(v)))(z)
    return (2 * (loss(later(z + step)) - before - gradient @ step) / (step @ step)).item()


def constants(later, z, step):
    """The printed β_k and the corrected one, with suprema over 65 points of the step."""
    line = z + torch.linspace(0, 1, 65, dtype=z.dtype)[:, None] * step
    jacobians = func.vmap(func.jacrev(later))(line)
    hessians = func.vmap(func.jacrev(func.jacrev(later)))(line)
    printed = torch.linalg.matrix_norm(jacobians, 2).max() ** 2
    bending = func.vmap(later)(line).norm(dim=1).max() * hessians.flatten(1).norm(dim=1).max()
    return printed.item(), (printed + bending).item()


def holds(later, z, step, beta):
    return needed(later, z, step) <= beta * (1 + 1e-9)


def vector(value):
    return torch.tensor([value], dtype=torch.float64)


def rippled(z):
    return z + 1 + 0.001 * (1 - torch.cos(100 * z))


report = Report(__file__, __doc__)
drawn, example = report.axes(2)

cases = []
for seed in range(100):
    flow = fp.EulerFlow(3, blocks=2, layers=2, seed=seed).requires_grad_(False)
    later = lambda z, flow=flow: flow(z[None])[0]  # noqa: E731
    cases.append((later, 2 * normal(seed, 3), 0.1 * normal(seed + 1000, 3)))
printed, corrected = np.transpose([constants(*case) for case in cases])
least = np.array([needed(*case) for case in cases])
report.check(
    all(holds(*case, beta) for case, beta in zip(cases, corrected, strict=True)),
    f"100 drawn flows need at most {max(least / corrected):.2f} of the corrected β_k",
)
report.note(f"the printed β_k is too small for {sum(least > printed)} of them")

affine = (lambda z: 0.5 * (3 * z - 1) + 2, vector(0.7), vector(-0.4))
report.check(
    np.isclose(needed(*affine), constants(*affine)[1], rtol=1e-12),
    f"scalar affine layers give equality: {needed(*affine):.6f} and {constants(*affine)[1]:.6f}",
)
direct = (lambda z: z, vector(1), vector(-0.5))
report.check(
    holds(*direct, 1), f"L on z_k itself, T = -z/2: β = 1, and {needed(*direct):.3g} is needed"
)
report.control(holds(*direct, 0.5**2), "the same, with the printed β ‖J_k‖² = 1/4")
ripple = (rippled, vector(0), vector(0.01))
as_printed, as_corrected = 1.1**2, constants(*ripple)[1]
report.check(
    holds(*ripple, as_corrected),
    f"a rippled layer: {as_corrected:.3g} covers {needed(*ripple):.3g}",
)
report.control(
    holds(*ripple, as_printed), f"the same, with the printed β sup‖J‖² = {as_printed:.3g}"
)

drawn.plot(least / printed, ".", label="printed β_k")
drawn.plot(least / corrected, ".", label="corrected β_k")
drawn.axhline(1, color="black", linewidth=0.8)
drawn.set(xlabel="drawn flow", ylabel="needed β_k / claimed β_k", title="Above 1, the lemma fails")
drawn.legend()
steps = torch.linspace(-0.03, 0.03, 200, dtype=torch.float64)
example.plot(steps, rippled(steps) ** 2 / 2 - 0.5 - steps, color="black", label="true")
for name, beta in (("printed", as_printed), ("corrected", as_corrected)):
    example.plot(steps, beta * steps**2 / 2, "--", label=f"{name} bound")
example.set(xlabel="step T", ylabel="L(z + T) - L(z) - ⟨∇L, T⟩", title="The rippled layer")
example.legend()
report.finish()
