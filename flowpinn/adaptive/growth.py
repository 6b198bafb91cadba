"""How long a slab may be, if it is to follow a disturbance that grows.

A fit damps a growth that its polynomials cannot follow, as an implicit integrator does. If the
disturbance is still under the tolerance, nothing else shows that: an epidemic that has dwindled
would never come back, and the verdict, which uses the same slabs, would not know.
"""

import math

import numpy as np

from flowpinn.patches.linearisation import Linearisation
from flowpinn.problem.dispersion import Coefficients, growth_rates

_E_FOLDS = 0.75  # for each degree; the polynomials follow so much growth to a few per cent
_HALF_WAVES = (1, 8, 32)  # the longest wave that fits, and some that a pattern may form at


def longest_slab(linear: Linearisation) -> float:
    """From each equation's mean coefficients, in the first and in the last third of a slab."""
    collocation = linear.collocation
    layout, rates = collocation.mesh.layout, [0.0]
    boxes = collocation.mesh.cells.boxes
    start, end = boxes.low[0, layout.time], boxes.high[0, layout.time]
    for middle in np.linspace(start, end, 7)[[1, 5]]:
        equations: dict[str, Coefficients] = {}
        for site, terms in reversed(linear.equations):  # so that whole cells replace cut ones
            is_near = (site.sample.points[:, layout.time] - middle).abs() <= (end - start) / 6
            means = terms.partials[:, :, is_near].mean(dim=2).cpu().numpy()
            orders = np.array(site.constraint.named_derivatives.indices)
            equations |= {
                name: (orders, mean) for name, mean in zip(terms.names, means, strict=True)
            }
        rates += growth_rates(layout.problem.domain, [*equations.values()], _HALF_WAVES)
    return _E_FOLDS * collocation.trunk.complete / max(rates) if max(rates) else math.inf
