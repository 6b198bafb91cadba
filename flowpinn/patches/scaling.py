"""The weight of each row, so that its residual is about the error that it causes.

A row is divided by the residual that an error of the fields' size would have, if that error varied
over the cell's *reach*. That is the cell's own width, except across a thin cell. There the
equations tie the fields to a longer length, and in the cell's own coordinates a flux could leak
through it for nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.patches.mesh import Mesh
from flowpinn.patches.sites import Site
from flowpinn.problem import State
from flowpinn.transfer import to_device

_WAVENUMBER = 3.0  # radians over a reach, of the errors that a cell has
# A cell with under this share of the largest's area counts for less, by a root of its area.
# Otherwise the residual of a singular corner, which no refinement lessens, would bend all the rest.
_SMALL = 0.03


class Terms(NamedTuple):
    """A site's terms about one state.

    Attributes:
        residuals: `(rows, terms)`.
        partials: `(terms, streams, points, fields)`, by the state's stack.
        gains: `(terms, streams, rows)`, their squares for fields of their sizes, on all sides.
        orders: `(streams, axes)`, the derivative that each stream is.
        owners: `(sides, rows)`, the cells.
    """

    names: list[str]
    residuals: Tensor
    partials: Tensor
    gains: Tensor
    orders: Tensor
    owners: Tensor

    @staticmethod
    def of(site: Site, state: State, sizes: Tensor) -> "Terms":
        linearised, rows = dict(site.constraint.linearise(state)), len(site.weights)
        residuals = torch.stack([term.residual for term in linearised.values()], dim=1)
        partials = torch.stack([term.partials for term in linearised.values()]).nan_to_num(0, 0, 0)
        gains = (partials.square() @ sizes.square()).unflatten(2, (-1, rows)).sum(dim=2)
        orders = to_device(state.derivative_set.indices, sizes)
        owners = to_device(site.probe.cells, sizes, torch.long).view(-1, rows)
        return Terms(list(linearised), residuals, partials, gains, orders, owners)

    def scales(self, reaches: Tensor) -> Tensor:
        """1 over what an error of unit size would cause at these reaches, `(rows, terms)`.

        The shorter of two cells counts. A row on which no field acts gets 0.
        """
        rates = _squared_rates(self.orders, reaches)[:, self.owners].amax(dim=1)
        return (self.gains * rates).sum(dim=1).rsqrt().nan_to_num(0, 0, 0).T


class Weighing:
    """The weights of a mesh's rows, given the terms of its equations.

    Attributes:
        cell_weights: `(cells,)`, how much more a cell's rows count than in its own coordinates.
    """

    def __init__(self, mesh: Mesh, equations: Sequence[tuple[Site, Terms]], like: Tensor) -> None:
        halves = to_device(mesh.cells.frames.halves, like)
        stretches, orders = halves.amax(dim=0) / halves, torch.ones_like(halves[0])
        for site, terms in equations if mesh.is_graded else ():
            stretches = stretches.minimum(balanced_stretches(site, terms, halves))
            orders = orders.maximum(terms.orders.amax(dim=0))
        self._reaches, self._thinness = halves * stretches, stretches.prod(dim=1)
        self._smallness = smallness(self._reaches)
        self.cell_weights = self._smallness * (stretches ** (orders - 1)).prod(dim=1)

    def __call__(self, site: Site, terms: Terms) -> Tensor:
        """`(rows, terms)`. In a thin cell, an equation counts by its integral across it."""
        factors = (
            self._smallness / self._thinness if site.constraint.is_equation else self._smallness
        )
        return (site.weights * factors[terms.owners].amax(dim=0))[:, None] * terms.scales(
            self._reaches
        )


def smallness(widths: Tensor) -> Tensor:
    """How much less than the largest each cell counts. On one axis none does: it has no corners."""
    areas = widths.prod(dim=1) if widths.shape[1] > 1 else torch.ones_like(widths[:, 0])
    return (areas / areas.max() / _SMALL).clamp(max=1).sqrt()


def _squared_rates(orders: Tensor, reaches: Tensor) -> Tensor:
    """The square of each derivative of an error of unit size, `(streams, cells)`."""
    return (2 * orders @ (_WAVENUMBER / reaches).log().T).exp()


def balanced_stretches(site: Site, terms: Terms, halves: Tensor) -> Tensor:
    """By how much each cell could widen along each axis, `(cells, axes)`, before the highest
    derivative along it would be outweighed by another part of some equation."""
    parts = halves.new_zeros(*terms.gains.shape[:2], len(halves))
    parts.index_add_(2, terms.owners[0], terms.gains * site.weights.square())
    parts = (parts * _squared_rates(terms.orders, halves))[..., None]  # (terms, streams, cells, 1)
    orders = terms.orders[:, None] * (parts > 0)
    gaps = orders.amax(dim=1, keepdim=True) - terms.orders[:, None]
    highest = (parts * (gaps == 0)).sum(dim=1, keepdim=True)
    stretches = torch.where((gaps > 0) & (parts > 0), (highest / parts) ** (0.5 / gaps), torch.inf)
    return stretches.amin(dim=(0, 1)).clamp(min=1)
