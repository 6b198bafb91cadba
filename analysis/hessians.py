"""Hard constraints, the Hessians and Theorem 2.

For u = hᵀθ, let A, B and C hold the equation's image of h, h itself, and h at the start. Then
H_soft = AᵀA/N + CᵀC/M, and H_hard = GᵀG/N with G = Λ_φ A + Λ_φt B. The printed H_hard has an
unsymmetrised cross term. Theorem 2 is vacuous as printed, since a differential operator has no
finite norm; with ‖A‖ in its place, ‖H_hard‖ ≤ (C₁‖A‖² + 2C₂‖A‖‖B‖ + C₃‖B‖²)/N. No bound implies
that hard constraints are better conditioned.
"""

import numpy as np
from _calculus import relative
from _linear_model import PROBLEM, features_and_images, linear_model
from _report import Report

import flowpinn as fp

POINTS = np.random.default_rng(0).uniform((0, 0), (1, 2 * np.pi), (128, 2))
DRAWS = 50


def norm(matrix):
    return np.linalg.norm(matrix, 2)


def hard_bound(a, b, phi, cross=2):
    """For φ = t, so that φ_t = 1."""
    return (
        phi.max() ** 2 * norm(a) ** 2 + cross * phi.max() * norm(a) * norm(b) + norm(b) ** 2
    ) / len(a)


def same(formula, curvature):
    return relative(formula, curvature.matrix) < 1e-12


def under(curvature, bound):
    return curvature.eigenvalues[0] <= bound * (1 + 1e-12)


def measured(seed, points=POINTS, features=8):
    """Both Hessians by autograd of the real losses, and the matrices A, B and C."""
    soft, hard = (linear_model(flag, features, seed) for flag in (False, True))
    hessians = [fp.diagnostics.hessian(PROBLEM, model, points) for model in (soft, hard)]
    b, a = features_and_images(soft, points)
    return *hessians, a, b, features_and_images(soft, hessians[0].points["start"])[0]


report = Report(__file__, __doc__)
spectra, conditions = report.axes(2)
phi = POINTS[:, :1]
soft, hard, a, b, c = measured(seed=0)
g = phi * a + b
printed = (a.T @ (phi**2 * a) + 2 * a.T @ (phi * b) + b.T @ b) / len(a)
report.check(same(a.T @ a / len(a) + c.T @ c / len(c), soft), "H_soft equals the autograd Hessian")
report.check(same(g.T @ g / len(g), hard), "GᵀG/N equals the autograd Hessian")
report.control(
    same(printed, hard), f"the printed H_hard is {relative(printed, hard.matrix):.0%} off"
)
soft.plot(spectra, "soft")
hard.plot(spectra, "hard")

bounded, ratios = [], []
for seed in range(DRAWS):
    soft, hard, a, b, c = measured(seed)
    bounded += [under(soft, norm(a) ** 2 / len(a) + norm(c) ** 2 / len(c))]
    bounded += [under(hard, hard_bound(a, b, phi))]
    ratios.append([each.eigenvalues[0] / each.eigenvalues[-1] for each in (soft, hard)])
ratios = np.array(ratios)
report.check(all(bounded), f"both corrected bounds hold for {DRAWS} draws of the features")
worse = ratios[:, 1] / ratios[:, 0]
report.note(f"hard is worse conditioned in {sum(worse > 1)}; median factor {np.median(worse):.2g}")

b, a = features_and_images(linear_model(False, features=1), POINTS)
point = POINTS[[np.argmax(a * b)]]  # one feature at one point, where A and B have one sign
_, hard, a, b, _ = measured(0, point, features=1)
bound = hard_bound(a, b, point[:, :1])
report.check(
    np.isclose(hard.eigenvalues[0], bound, rtol=1e-12, atol=0),
    f"one point attains the bound, {bound:.6g}",
)
report.control(
    under(hard, hard_bound(a, b, point[:, :1], cross=0)), "the bound without its cross term"
)

conditions.loglog(*ratios.T, ".")
conditions.axline((ratios.min(),) * 2, (ratios.max(),) * 2, color="black", linewidth=0.8)
conditions.set(xlabel="condition number, soft", ylabel="condition number, hard")
report.finish()
