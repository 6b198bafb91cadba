"""Residual flows, B.2 to B.4.

For an L-Lipschitz field, the map z ↦ z0 + ∫ T(z, k) dk contracts by Lδ on a span δ, and its fixed
point is the flow. This is true as printed.
"""

import numpy as np
import torch
from _calculus import lipschitz_bound, normal
from _report import Report
from scipy.integrate import cumulative_simpson

import flowpinn as fp
from flowpinn.derivatives import Jet

NODES, ITERATIONS = 129, 12


def picard(field, start, span):
    """The last iterate `(nodes, width)`, and the sup distance from each iterate to the next."""
    depths = np.linspace(0, span, NODES)
    path, distances = np.tile(start, (NODES, 1)), []
    for _ in range(ITERATIONS):
        velocities = np.array([field(z, k) for z, k in zip(path, depths, strict=True)])
        path, last = start + cumulative_simpson(velocities, x=depths, axis=0, initial=0), path
        distances.append(np.linalg.norm(path - last, axis=1).max())
    return path, np.array(distances)


def worst_ratio(distances):
    measurable = distances[:-1] > 1e-13
    return np.nan_to_num(distances[1:] / distances[:-1], nan=np.inf)[measurable].max()


def contracts(distances, factor):
    return worst_ratio(distances) <= factor


def field_of(flow):
    def field(z, k):
        return flow.velocity(Jet.of_values(torch.from_numpy(z)[None]), torch.tensor(k)).value[0]

    return lambda z, k: field(z, k).numpy()


report = Report(__file__, __doc__)
ax = report.axes(1)
for seed in range(3):
    span = 0.8 / lipschitz_bound(fp.ODEFlow(8, seed=seed).field)
    flow = fp.ODEFlow(8, steps=NODES - 1, horizon=span, seed=seed).requires_grad_(False)
    start = normal(seed, 1, 8)
    path, distances = picard(field_of(flow), start[0].numpy(), span)
    gap = abs(path - flow.path(start)[:, 0].numpy()).max()
    report.check(
        contracts(distances, 0.8),
        f"field {seed}: iterates contract by {worst_ratio(distances):.2f}, Lδ = 0.8",
    )
    report.check(gap < 1e-9, f"field {seed}: their limit is {gap:.0e} from the solver's path")
    ax.semilogy(distances[distances > 0], marker=".", label=f"field {seed}")

# z' = z² from 2 has the slope 4 at its start, but no Lipschitz constant: it blows up at k = 1/2.
_, distances = picard(lambda z, k: z**2, np.array([2.0]), 0.6)
report.control(
    contracts(distances, 4 * 0.6),
    f"z' = z² with L = 4, δ = 0.6: a ratio of {worst_ratio(distances):.0e}",
)
ax.semilogy(distances, marker=".", label="z' = z²")
ax.semilogy(0.8 ** np.arange(ITERATIONS), "k--", linewidth=0.8, label="(Lδ)ⁿ")
ax.set(xlabel="iteration", ylabel="distance to the next iterate", ylim=(1e-17, 1e8))
ax.legend(fontsize="small")
report.finish()
