"""Of two solutions, the one in which fields that start positive stay so.

A fast reaction has solutions with negative concentrations close beside the true one, and
Gauss-Newton cannot tell them apart.
"""

import torch
from torch import Tensor

from flowpinn.adaptive.newton import Fit
from flowpinn.patches.probes import Piecewise, projected
from flowpinn.transfer import to_device


def shortfall(fit: Fit, origin: Piecewise, sizes: Tensor) -> float:
    """How far below zero any field goes that is positive in `origin`, over its size."""
    is_whole = to_device(~fit.linear.collocation.mesh.cut[:, None], sizes)
    return (-_values(fit.fields) * is_whole * _is_positive(origin) / sizes).max().item()


def clipped(fit: Fit, origin: Piecewise) -> Tensor:
    """The fit's vector, with those fields raised to zero wherever they are negative."""
    fields, collocation = fit.fields, fit.linear.collocation
    is_whole = to_device(~collocation.mesh.cut[:, None], fit.vector)
    lift = -_values(fields).clamp(max=0) * is_whole * _is_positive(origin)
    heads = fields.heads + projected(fields.trunk, lift.flatten(0, 1))
    return collocation.vector(heads, collocation.split(fit.vector)[1])


def _is_positive(fields: Piecewise) -> Tensor:
    return _values(fields).amin(dim=(0, 1)) > 0


def _values(fields: Piecewise) -> Tensor:
    """At the Gauss points, `(points, cells, fields)`."""
    table = fields.trunk.at_nodes(((0,) * fields.trunk.axes,))[:, 0]
    return torch.einsum("nw,cfw->ncf", table, fields.heads)
