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

# On one axis, a column of which the heads cannot follow the first share is one that the conditions
# determine, as they do an eigenvalue. From the second level on, no smaller share matters.
_DETERMINED, _LEADING = 0.03, 0.1
# Without the data, a start that is not stated is a free mode, and a step's rounding would be taken
# for the cells' error. With this ridge, each pass gains five digits or so. A Jacobian that is sound
# enough to be squared gets ten in one.
_LEAST_RIDGE, _PASSES = 1e-10, 3


def spare_unknowns(linear: Linearisation, ridge: float) -> Tensor | float:
    """Change the border of its Jacobian so, and return the residuals that no heads could remove.

    A condition of single rows is left as it is, since it may be what determines an unknown. Beside
    a singular cell, and wherever there are corners, no share tells that from the cells' error.
    """
    collocation, jacobian, level = linear.collocation, linear.jacobian, linear.scaling.level
    problem, trunk = collocation.mesh.layout.problem, collocation.trunk
    if not (problem.unknowns and problem.observed):
        return 0.0
    heads = collocation.split(linear.vector / linear.units)[0]
    is_plain = trunk.axes == 1 and not trunk.is_rough(heads).any()
    if is_plain and level >= _LEADING:
        return 0.0
    rows = ~linear.is_soft
    for site, span in zip(collocation.sites, linear.spans, strict=True):
        own = site.constraint
        rows[span] &= bool(own.symbols) and not isinstance(own, Pinned | Summary)
    held = jacobian.of_heads(rows)
    columns = torch.cat([linear.residual[:, None], jacobian.border], dim=1) * rows[:, None]
    factor, left = linear.factorised(max(ridge, _LEAST_RIDGE), of=held), columns
    for _ in range(_PASSES if factor.is_orthogonal else 1):
        left = left + held.times(factor.step(left))
    stated = [1 + at for at in problem.scalar_indices(problem.unknowns)]  # after the residuals
    if is_plain and (left.norm(dim=0) > _DETERMINED * columns.norm(dim=0))[stated].any():
        return 0.0
    # Cells that cannot follow a law's short waves show the data their aliases, which would fit the
    # noise. So what is left there still counts, as a misfit of that size would.
    left *= 1 - min(level, 1) * bool(problem.laws)
    jacobian.border -= left[:, 1:]
    return left[:, 0]
