"""Hard constraints, the decay under the neural tangent kernel.

For a model linear in θ, gradient flow gives the residuals r(τ) = exp(-K W τ) r(0), where W has
1/N_i for each term. The printed formulas omit W and assume that the network starts at zero. Having
one block rather than two does not in itself mean faster decay.
"""

import numpy as np
import torch
from _calculus import by, relative
from _linear_model import PROBLEM, linear_model
from _report import Report
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import flowpinn as fp

TIMES = np.linspace(0, 5, 11)


def residuals(model, theta, points):
    """By plain autograd of the model, in the kernel's order."""
    model.head.weight.data = torch.tensor(theta)[None]
    t, x = (torch.tensor(column, requires_grad=True) for column in points["heat"].T)
    u = model(torch.stack([t, x], dim=1))[:, 0]
    terms = [by(u, t) - by(by(u, x), x)]
    if "start" in points:
        start = torch.tensor(points["start"])
        terms.append(model(start)[:, 0] - torch.sin(start[:, 1]))
    return terms


def gradient_flow(model, theta, points):
    def descent(_, theta):
        loss = sum(term.square().mean() for term in residuals(model, theta, points)) / 2
        return -torch.autograd.grad(loss, model.head.weight)[0][0].numpy()

    path = solve_ivp(descent, TIMES[[0, -1]], theta, "DOP853", TIMES, rtol=1e-13, atol=1e-14).y.T
    return np.array([torch.cat(residuals(model, each, points)).detach().numpy() for each in path])


def decay(matrix, start):
    return np.array([expm(-matrix * time) @ start for time in TIMES])


def follows(predicted, actual):
    return relative(predicted, actual) < 1e-10


report = Report(__file__, __doc__)
decays, spectra = report.axes(2)
for name, model in (("soft", linear_model(False)), ("hard", linear_model(True))):
    theta = np.random.default_rng(0).normal(size=8)
    model.head.weight.data = torch.tensor(theta)[None]
    kernel = fp.diagnostics.ntk(PROBLEM, model, 64, boundary_points=16)
    actual = gradient_flow(model, theta, kernel.points)
    at_zero = torch.cat(residuals(model, 0 * theta, kernel.points)).detach().numpy()
    cases = {
        "exp(-K W τ) r(0)": decay(kernel.matrix * kernel.shares, kernel.residuals),
        "without W": decay(kernel.matrix, kernel.residuals),
        "from zero output": decay(kernel.matrix * kernel.shares, at_zero),
    }
    for judge, (case, predicted) in zip(
        [report.check, report.control, report.control], cases.items(), strict=True
    ):
        judge(
            follows(predicted, actual), f"{name}, {case}: off by {relative(predicted, actual):.1e}"
        )
    (line,) = decays.semilogy(TIMES, np.linalg.norm(cases["exp(-K W τ) r(0)"], axis=1), label=name)
    decays.semilogy(TIMES, np.linalg.norm(actual, axis=1), "o", color=line.get_color())
    kernel.plot(spectra, name)
    report.note(f"{name}: the eight rates run from {kernel.rates[0]:.2g} to {kernel.rates[7]:.2g}")
decays.set(xlabel="training time τ", ylabel="‖r‖", title="Lines predicted, dots integrated")
decays.legend()
report.finish()
