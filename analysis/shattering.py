"""Residual flows, Theorems 3.1 and C.1, and Figure 6.

In a wide random MLP, ‖J‖² changes by a factor χ = σ_w² E[tanh'(g)²] per layer. Jacobians at nearby
inputs decorrelate in the chaotic phase, χ > 1. The paper has the phases swapped and claims this
for both; in the ordered phase nothing decorrelates.
"""

import math

import numpy as np
import torch
from _calculus import linear_layers
from _report import Report
from scipy import integrate, stats

import flowpinn as fp

WIDTH, DEPTH, SETTLED = 600, 100, 20
PHASES = {"ordered": (0.8, 0.3), "chaotic": (2.5, 0.3)}
PROBLEM = fp.catalog.heat()


def gaussian_mean(function, variance):
    return integrate.quad(lambda g: function(variance**0.5 * g) * stats.norm.pdf(g), -9, 9)[0]


def chi(sigma_w, sigma_b):
    variance = 1.0
    for _ in range(40):
        variance = sigma_w**2 * gaussian_mean(lambda h: np.tanh(h) ** 2, variance) + sigma_b**2
    return sigma_w**2 * gaussian_mean(lambda h: np.cosh(h) ** -4, variance)


@torch.no_grad()
def measure(flow, sigma_w, sigma_b):
    model, generator = fp.Model(PROBLEM, flow=flow), torch.Generator().manual_seed(0)
    for layer in linear_layers(model):
        layer.weight.normal_(0, sigma_w / math.sqrt(layer.weight.shape[1]), generator=generator)
        layer.bias.normal_(0, sigma_b, generator=generator)
    return fp.diagnostics.decorrelation(PROBLEM, model, points=64, distance=0.1)


def growth(result):
    logarithms = np.log(result.squared_norm[SETTLED:])
    return math.exp(np.polyfit(np.arange(len(logarithms)), logarithms, 1)[0])


def grows_by(result, factor):
    return abs(growth(result) / factor - 1) < 0.03


def decorrelates(result):
    return abs(result.cosine[-10:].mean()) < 0.05


report = Report(__file__, __doc__)
axes = report.axes(2, rows=2)
for phase, (sigma_w, sigma_b) in PHASES.items():
    result, factor = (
        measure(fp.PlainFlow(WIDTH, DEPTH, "tanh"), sigma_w, sigma_b),
        chi(sigma_w, sigma_b),
    )
    result.plot(axes[0], f"MLP, {phase}")
    report.check(
        grows_by(result, factor), f"{phase}: growth {growth(result):.3f}, χ = {factor:.3f}"
    )
    report.control(grows_by(result, sigma_w**2), f"{phase}: σ_w² = {sigma_w**2:.3g} in place of χ")
    judge = report.check if phase == "chaotic" else report.control
    judge(decorrelates(result), f"{phase}: the cosine at depth {DEPTH} is {result.cosine[-1]:.3f}")

for phase, alpha in (("ordered", 0.1), ("chaotic", 0.1), ("chaotic", 1)):
    result = measure(fp.EulerFlow(WIDTH, DEPTH, alpha=alpha, activation="tanh"), *PHASES[phase])
    name = f"residual, {phase} weights, α = {alpha}"
    result.plot(axes[1], name)
    report.note(f"{name}: growth {growth(result):.3f}, cosine {result.cosine[-1]:.3f}")
report.finish()
