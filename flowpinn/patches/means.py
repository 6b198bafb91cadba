"""More weight on the mean of a residual over each cell, face and stretch of wall.

What the polynomials cannot follow shows in the high moments of a residual, and hardly reaches the
next cell. Its mean is a source, or a leak through a face, and reaches everywhere. Plain least
squares trades the one for the other. With the means held, each cell keeps its balance, as in finite
volumes: a channel loses no mass, and a coarse cell spoils little but itself.

Two kinds of solve do without this. In a march, it makes the richer step of the estimate grow from
slab to slab. And data must be able to outweigh an equation whose unknowns are still far off.
"""

import torch
from torch import Tensor

_GAIN = (
    100.0  # a tenth of it left ten times the error of a front; more costs Cholesky's method digits
)


class Means:
    """The map r → r + (g - 1) q qᵀ r on the weighted rows of each group, for the gain g.

    The unit vector q makes qᵀ r a multiple of the residual's integral over the group.

    Args:
        groups: `(rows,)`, the number of each row's cell, face or stretch of wall.
        roots: `(rows,)`, those of the weights of its quadrature.
        weights: `(rows, terms)`, those that the rows already have.
    """

    def __init__(self, groups: Tensor, roots: Tensor, weights: Tensor) -> None:
        terms = weights.shape[1]
        means = (groups[:, None] * terms + torch.arange(terms, device=groups.device)).flatten()
        unit = (roots[:, None].square() / weights).nan_to_num(0, 0, 0).flatten()
        unit = (unit / means.bincount(unit.square()).sqrt()[means]).nan_to_num(0)
        places = torch.stack([torch.arange(len(means), device=groups.device), means])
        self._units = torch.sparse_coo_tensor(places, unit, check_invariants=False)

    def __call__(self, rows: Tensor) -> Tensor:
        """For `(rows · terms, K)`, which it changes in place."""
        return rows.addmm_(self._units, self._units.t() @ rows, alpha=_GAIN - 1)
