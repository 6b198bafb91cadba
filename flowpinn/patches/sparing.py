"""Keeping the cells' own error out of the unknowns.

That error depends on the unknowns. Beside data that count for little, it would draw them to where
it is least, as a singular corner draws a diffusivity to zero, and make them look surer than they
are. So their columns keep only the part that the heads could follow, were there no data.
"""

import torch
from torch import Tensor

from flowpinn.patches.linearisation import Linearisation
from flowpinn.problem.constraints import Summary
from flowpinn.problem.pins import Pinned


def spare_unknowns(linear: Linearisation, ridge: float) -> Tensor | float:
    """Change the border of its Jacobian so, and return the residuals that no heads could remove.

    A condition of single rows is left as it is, since it may be what determines an unknown. So is
    all on one axis unless a cell is singular. On two, a solution may need no fine cells where its
    neighbours would, at a corner or an outflow.
    """
    collocation, jacobian = linear.collocation, linear.jacobian
    problem, trunk = collocation.mesh.layout.problem, collocation.trunk
    if not (problem.unknowns and problem.observed):
        return 0.0
    heads = collocation.split(linear.vector / linear.units)[0]
    if trunk.axes == 1 and not trunk.is_rough(heads).any():
        return 0.0
    rows = ~linear.is_data
    for site, span in zip(collocation.sites, linear.spans, strict=True):
        own = site.constraint
        rows[span] &= bool(own.symbols) and not isinstance(own, Pinned | Summary)
    held = jacobian.of_heads(rows)
    columns = torch.cat([linear.residual[:, None], jacobian.border], dim=1) * rows[:, None]
    left = columns + held.times(linear.factorised(ridge, of=held).step(columns))
    # Cells that cannot follow a law's short waves show the data their aliases, which would fit the
    # noise. So what is left there still counts, as a misfit of that size would.
    left *= 1 - min(linear.scaling.level, 1) * bool(problem.laws)
    jacobian.border -= left[:, 1:]
    return left[:, 0]
