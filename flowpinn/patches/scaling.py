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
from flowpinn.problem.spread import Dependence, dependences, far_gains
from flowpinn.transfer import to_device

_WAVENUMBER = 3.0  # radians over a reach, of the errors that a cell has
# A cell with under this share of the largest's area counts for less, by this power of its area, so
# that the residual of a singular point stays there. At the power ½, the inverse r^-λ of a singular
# power would cost next to nothing, and rounding would decide how much of it a solution has.
_SMALL, _SMALL_POWER = 0.03, 1 / 8
# An equation of a lower order than the others, such as that of mass, must hold in its slopes too.
_LOWER_ORDER = 5.0


class Terms(NamedTuple):
    """A site's terms about one state.

    Attributes:
        residuals: `(rows, terms)`.
        partials: `(terms, streams, points, fields)`, by the state's stack.
        gains: `(terms, streams, rows, fields)`, their squares for fields of their sizes, on all
            sides.
        orders: `(streams, axes)`, the derivative that each stream is.
        owners: `(sides, rows)`, the cells.
        far: how they depend on the fields at other points, and `far_gains` `(terms, rows)` is the
            square of what errors there would cause, or those of the unknowns if they read no field.
    """

    names: list[str]
    residuals: Tensor
    partials: Tensor
    gains: Tensor
    orders: Tensor
    owners: Tensor
    far: Sequence[Dependence]
    far_gains: Tensor | float

    @staticmethod
    def of(site: Site, state: State, sizes: Tensor) -> "Terms":
        linearised, rows = dict(site.constraint.linearise(state)), len(site.weights)
        residuals = torch.stack([term.residual for term in linearised.values()], dim=1)
        partials = torch.stack([term.partials for term in linearised.values()]).nan_to_num(0, 0, 0)
        gains = (partials * sizes).square().unflatten(2, (-1, rows)).sum(dim=2)
        orders = to_device(state.derivative_set.indices, sizes)
        owners = to_device(site.probe.cells, sizes, torch.long).view(-1, rows)
        far = dependences(site.constraint, state)
        distant = (far_gains(far, rows) @ sizes).square() if far else 0.0
        if site.constraint.has_unknowns and not site.constraint.symbols:
            distant = torch.stack([*site.constraint.unknown_gains(state).values()]).square()
        return Terms(list(linearised), residuals, partials, gains, orders, owners, far, distant)

    def scales(self, reaches: Tensor, boosts: Tensor | None = None) -> Tensor:
        """1 over what an error of unit size would cause at these reaches, `(rows, terms)`.

        The shorter of two cells counts. A row on which no field acts gets 0.
        """
        rates = _squared_rates(self.orders, reaches)[:, self.owners].amax(dim=1)
        gains = self.gains if boosts is None else self.gains * boosts[self.owners].amax(dim=0) ** 2
        return (
            ((gains.sum(dim=3) * rates).sum(dim=1) + self.far_gains).rsqrt().nan_to_num(0, 0, 0).T
        )


class Weighing:
    """The weights of a mesh's rows, given the terms of its equations.

    Attributes:
        smallness: `(cells,)`, how much less than the largest each cell counts.
        cell_weights: `(cells,)`, how much more a cell's rows count than in its own coordinates.
        boosts: `(cells, fields)`, how many times its size a field is expected to be off by.
    """

    def __init__(self, mesh: Mesh, equations: Sequence[tuple[Site, Terms]], like: Tensor) -> None:
        halves = to_device(mesh.cells.frames.halves, like)
        self._orders = torch.cat([terms.orders for _, terms in equations]).amax(dim=0).clamp(min=1)
        self._stretches = halves.amax(dim=0) / halves
        for site, terms in equations if mesh.is_graded else ():
            self._stretches = self._stretches.minimum(balanced_stretches(site, terms, halves))
        self._reaches = halves * self._stretches
        self.smallness = smallness(self._reaches)
        self.cell_weights = self.smallness * (self._stretches ** (self._orders - 1)).prod(dim=1)
        self.boosts = halves.new_ones(len(halves), len(mesh.layout.problem.fields))
        self._is_steady_system = self.boosts.shape[1] > 1 and not mesh.layout.marches
        if self._is_steady_system:
            self.boosts = _boosts(equations, self._reaches)

    def __call__(self, site: Site, terms: Terms) -> Tensor:
        """`(rows, terms)`. In a thin cell, an equation counts by its integral across it.

        One that lacks the highest derivative across it counts by its value, since a layer of its
        residual, however thin, would let a pressure jump.
        """
        weights = (site.weights * self.smallness[terms.owners].amax(dim=0))[:, None]
        if not site.constraint.is_equation:
            boosts = self.boosts if self._is_steady_system else None
            return weights * terms.scales(self._reaches, boosts)
        weights, stretches = weights * terms.scales(self._reaches), self._stretches[:, None]
        if self._is_steady_system:
            is_used = terms.gains.any(dim=(2, 3))[..., None]
            has_highest = (is_used & (terms.orders >= self._orders)).any(dim=1)
            weights = weights * torch.where(has_highest.any(dim=1), 1, _LOWER_ORDER)
            stretches = stretches.where(has_highest, 1)
        return weights / stretches.prod(dim=2)[terms.owners[0]]


def smallness(widths: Tensor) -> Tensor:
    """How much less than the largest each cell counts. On one axis none does: it has no corners."""
    areas = widths.prod(dim=1) if widths.shape[1] > 1 else torch.ones_like(widths[:, 0])
    return (areas / areas.max() / _SMALL).clamp(max=1) ** _SMALL_POWER


def _boosts(equations: Sequence[tuple[Site, Terms]], reaches: Tensor) -> Tensor:
    """How many times its size each field must be to matter in some equation, `(cells, fields)`.

    In a cell of width h, an error U of a velocity goes with one of νU / h in the pressure. These
    are the weights of Agmon, Douglis and Nirenberg, found from the linearised equations.
    """
    shares = reaches.new_zeros(len(reaches), equations[0][1].gains.shape[3])
    for site, terms in equations:
        rates = _squared_rates(terms.orders, reaches)[:, terms.owners[0]] * site.weights.square()
        parts = reaches.new_zeros(len(terms.names), *shares.shape)
        parts.index_add_(1, terms.owners[0], torch.einsum("tsrf,sr->trf", terms.gains, rates))
        shares = shares.maximum((parts / parts.amax(dim=2, keepdim=True)).nan_to_num(0).amax(dim=0))
    return shares.rsqrt().nan_to_num(1, 1)


def _squared_rates(orders: Tensor, reaches: Tensor) -> Tensor:
    """The square of each derivative of an error of unit size, `(streams, cells)`."""
    return (2 * orders @ (_WAVENUMBER / reaches).log().T).exp()


def balanced_stretches(site: Site, terms: Terms, halves: Tensor) -> Tensor:
    """By how much each cell could widen along each axis, `(cells, axes)`, before the highest
    derivative along it would be outweighed by another part of some equation."""
    parts = halves.new_zeros(*terms.gains.shape[:2], len(halves))
    parts.index_add_(2, terms.owners[0], terms.gains.sum(dim=3) * site.weights.square())
    parts = (parts * _squared_rates(terms.orders, halves))[..., None]  # (terms, streams, cells, 1)
    orders = terms.orders[:, None] * (parts > 0)
    gaps = orders.amax(dim=1, keepdim=True) - terms.orders[:, None]
    highest = (parts * (gaps == 0)).sum(dim=1, keepdim=True)
    stretches = torch.where((gaps > 0) & (parts > 0), (highest / parts) ** (0.5 / gaps), torch.inf)
    return stretches.amin(dim=(0, 1)).clamp(min=1)
