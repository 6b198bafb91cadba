"""How far the residuals of each cell reach.

An error that stays in its cell adds to the whole by the root of that cell's area. But a cell that
does not resolve its fields also leaks, as a point source does, however small it is. What that does
to the rest depends on where it lies: much in the open, and little in the corner of two held walls.
The adjoint of the fit tells, and a few solves with the factor at hand give it for every cell.
"""

import torch

from flowpinn.adaptive.newton import Fit
from flowpinn.geometry import Stream, random_stream
from flowpinn.geometry.solids.charts import Array
from flowpinn.transfer import to_device

_DRAWS = 8  # random means of the cells; they give an influence to about a quarter


def influences(fit: Fit) -> Array:
    """For each cell, how far a unit residual in it moves the fields over the whole domain.

    For the masses M of the cells' means, that is the norm of its columns of M^½ (JᵀJ)⁻¹ Jᵀ.
    """
    linear, collocation = fit.linear, fit.linear.collocation
    assert fit.factor is not None
    cells, fields, _ = collocation.shape
    signs = random_stream(Stream.SENSITIVITY).choice([-1.0, 1.0], size=(cells, fields, _DRAWS))
    loads = fit.vector.new_zeros(len(fit.vector), _DRAWS)
    means = linear.jacobian.split(loads)[0].unflatten(1, (fields, -1))[:, :, 0]
    masses = collocation.volume.shares.sqrt()[:, None] / linear.weighing.boosts
    means.copy_(to_device(signs, loads) * masses[..., None])
    adjoints = linear.jacobian.times(fit.factor.solve(loads / linear.units[:, None]))
    by_cell = linear.by_cell(torch.linalg.vector_norm(adjoints, dim=1) / _DRAWS**0.5)
    return (by_cell * linear.weighing.cell_weights).nan_to_num(0, 0).cpu().numpy()
