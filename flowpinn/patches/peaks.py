"""How large each term's residuals are over the cells, and where they peak."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.geometry.solids.charts import Mask
from flowpinn.patches.linearisation import Linearisation
from flowpinn.problem import Constraint
from flowpinn.problem.given import flat_state
from flowpinn.transfer import to_device

_THIN = 1e-3  # of an axis: a verdict's own points may all miss a thinner cell
_OF_SOURCE = 3.0  # polynomials that swing about a singular source leave up to so many times of it


class Peak(NamedTuple):
    """One term's residuals, each over what an error of the fields' size would cause in its cell.

    `square` is the sum of their squares times their cells' shares of the bounding box. The
    `largest` of those parts lies at the point `where`.
    """

    constraint: Constraint
    square: float
    largest: float
    where: Tensor


def peaks(linear: Linearisation, residual: Tensor) -> dict[str, Peak]:
    """By term. All that joins the cells counts as one."""
    collocation, owners = linear.collocation, linear.jacobian.pattern.owners[0]
    shares = (
        collocation.volume.shares * collocation.volume.total / linear.weighing.cell_weights**2
    )[owners]
    squares, found = (residual.square() * shares).nan_to_num(math.inf), dict[str, Peak]()
    for site, names, span in zip(collocation.sites, linear.terms, linear.spans, strict=True):
        by_term = squares[span].view(-1, len(names))
        if site.constraint not in collocation.mesh.layout.problem.constraints:
            names, by_term = [site.constraint.name], by_term.sum(dim=1, keepdim=True)
        largest, rows = by_term.max(dim=0)
        columns = zip(
            by_term.sum(dim=0).tolist(), largest.tolist(), site.sample.points[rows], strict=True
        )
        own = (Peak(site.constraint, *column) for column in columns)
        found = merged(found, dict(zip(names, own, strict=True)))
    return found


def merged(first: Mapping[str, Peak], second: Mapping[str, Peak]) -> dict[str, Peak]:
    """Those of two parts of a domain together."""
    both = {**first, **second}
    for term in first.keys() & second.keys():
        higher = max(first[term], second[term], key=lambda peak: peak.largest)
        both[term] = higher._replace(square=first[term].square + second[term].square)
    return both


def hidden_sources(linear: Linearisation, scales: Mapping[str, float]) -> dict[str, float]:
    """By equation, the integral of its residual over thin cells, in units of its scale.

    In a thin cell's own coordinates, a sheet of sources costs next to nothing. So a shock, or a
    condition too many, can hide there. A singular point holds such a source rightly, and is told
    apart by counting no cell for more than its length. So does a cell in which the equation's own
    source is singular, and what that explains is not counted.
    """
    collocation, found = linear.collocation, dict[str, float]()
    widths = 2 * collocation.mesh.cells.frames.halves / collocation.mesh.layout.widths
    if widths.shape[1] == 1 or widths.min() > _THIN:
        return found
    areas = to_device(widths.prod(axis=1, keepdims=True), linear.residual)
    levels = to_device(collocation.mesh.layout.problem.scales.offsets, areas)
    lengths = to_device((widths.max(axis=1) * (widths.min(axis=1) <= _THIN))[:, None], areas)
    for site, terms in linear.equations:
        flat = flat_state(site.sample, site.constraint.named_derivatives, levels)
        sources = torch.stack([*site.constraint.residuals(flat).values()], dim=1)
        excess = (
            terms.residuals.nan_to_num(0).abs() - _OF_SOURCE * sources.nan_to_num(0, 0, 0).abs()
        )
        means = areas.new_zeros(len(areas), len(terms.names))
        means.index_add_(0, terms.owners[0], excess * site.weights[:, None] ** 2)
        shares = means.clamp(min=0) * areas / to_device([scales[n] for n in terms.names], areas)
        totals = shares.nan_to_num(0).minimum(lengths).sum(dim=0).tolist()
        for name, share in zip(terms.names, totals, strict=True):
            found[name] = found.get(name, 0) + share
    return found


def leaks(linear: Linearisation, residual: Tensor, is_rough: Mask) -> Tensor:
    """By term, how far its net residual in these cells of a slab moves the fields' mean.

    At a singular front, such as the edge of a damp patch, least squares in any degree would sooner
    lose a little mass than move the front. So no richer step shows that error, though it adds up.
    """
    collocation, layout = linear.collocation, linear.collocation.mesh.layout
    assert layout.time is not None
    shares = collocation.volume.shares * collocation.volume.total * to_device(is_rough, residual)
    spans = zip(collocation.sites, linear.weights, linear.spans, strict=True)
    own = [(weights, span) for site, weights, span in spans if site.constraint.is_equation]
    found: dict[str, Tensor] = {}
    for (site, terms), (weights, span) in zip(linear.equations, own, strict=True):
        is_rate = (terms.orders.sum(dim=1) == 1) & (terms.orders[:, layout.time] == 1)
        inertias = terms.gains[:, is_rate].sum(dim=(1, 3)).sqrt().T
        rates = (residual[span].view_as(weights) / (weights * inertias)).nan_to_num(0, 0, 0)
        moves = (shares[terms.owners[0]] * site.weights**2) @ rates * layout.widths[layout.time]
        for name, move in zip(terms.names, moves, strict=True):
            found[name] = found.get(name, 0) + move
    return torch.stack([*found.values()])
