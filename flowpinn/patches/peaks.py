"""How large each term's residuals are over the cells, and where they peak."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from flowpinn.patches.collocation import Linearisation
from flowpinn.problem import Constraint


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
    shares = collocation.volume.shares[owners] * collocation.volume.total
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
