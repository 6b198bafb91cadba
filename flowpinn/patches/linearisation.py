"""The weighted residuals of a collocation, and their Jacobian."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import scipy
import torch
from torch import Tensor

from flowpinn.patches.collocation import Collocation
from flowpinn.patches.coupling import CoupledFactor, Coupling
from flowpinn.patches.factor import Factor
from flowpinn.patches.jacobian import Jacobian
from flowpinn.patches.means import Means
from flowpinn.patches.roughness import Roughness
from flowpinn.patches.scaling import Terms, Weighing
from flowpinn.patches.sites import Site
from flowpinn.problem import Constraint, Cost, Observed, Problem
from flowpinn.problem.neighbours import counterpart
from flowpinn.problem.prior import PRIOR
from flowpinn.problem.spread import Dependence
from flowpinn.transfer import to_device

# Some polynomials of high degree are nearly zero on the part of its box that a cut cell fills.
# This ridge on the highest, falling geometrically with the degree, keeps their heads in bounds.
_CUT_RIDGE = 1e-6
# Times the fourth root of the level, the weight of a bound. It then lets a control pass by about as
# much as the cells miss the kink there. A firmer one takes more steps, and gains nothing.
_FIRMNESS = 0.02


@dataclass(frozen=True)
class Scaling:
    """The units of a least-squares problem.

    Attributes:
        sizes: `(fields,)`, the size against which an error in each field is measured.
        data: by term, the weight of each row of the data and of a prior, in the user's units.
        level: the weight of the data or the costs, over what errors of those sizes would add.
        origin, forgiven: a vector, and the share of its residuals that is forgiven. At a share of
            1 it is the solution, and lowering that leads from it to the solution of the problem.
    """

    sizes: Tensor
    data: Mapping[str, float] = field(default_factory=dict)
    level: float = 1.0
    origin: Tensor | None = None
    forgiven: float = 0.0


class Linearisation:
    """The residuals of a collocation and their Jacobian at a vector, with the rows' weights fixed.

    Attributes:
        residual: `(rows,)`, weighted.
        terms: each site's names, and `weights` their weights `(points, terms)`.
        spans: each site's rows.
        equations: the sites of the equations, with their unweighted terms.
        cost_scale: what a slow error of the fields' sizes would add to the root of the costs.
        units: the size of a unit change in each entry of a vector.
    """

    def __init__(
        self,
        collocation: Collocation,
        vector: Tensor,
        scaling: Scaling,
        weights: Sequence[Tensor] | None = None,
    ) -> None:
        """With the `weights` of another on the same collocation, their rows can be compared."""
        self.collocation, self.vector, self.scaling = collocation, vector, scaling
        sites = collocation.sites
        states = list(collocation.states(vector, sites))
        found = [
            Terms.of(site, state, scaling.sizes) for site, state in zip(sites, states, strict=True)
        ]
        self.terms = [terms.names for terms in found]
        self._of_values = [~t.gains[:, t.orders.any(dim=1)].flatten(1).any(dim=1) for t in found]
        pairs = list(zip(sites, found, strict=True))
        self.equations = [(site, terms) for site, terms in pairs if site.constraint.is_equation]
        self.weighing = Weighing(collocation.mesh, self.equations, vector)
        self.cost_scale = _cost_scale(pairs)
        self.weights: Sequence[Tensor] = weights or [
            _of_soft(site, terms, scaling, self.cost_scale)
            if site.constraint.is_soft
            else self.weighing(site, terms)
            for site, terms in pairs
        ]
        self._means = [
            None if site.groups is None else Means(site.groups, site.weights, own)
            for site, own in zip(sites, self.weights, strict=True)
        ]
        self._forgiven: Tensor | float = 0.0
        if scaling.origin is not None and scaling.forgiven:
            self._forgiven = scaling.forgiven * self.residual_at(scaling.origin)
        self.residual = self._weighted([terms.residuals for terms in found])
        ends = accumulate((weights.numel() for weights in self.weights), initial=0)
        self.spans = [slice(*pair) for pair in pairwise(ends)]
        heads, shifts = collocation.split(vector)
        self.units = collocation.vector(
            scaling.sizes[:, None].expand_as(heads), torch.ones_like(shifts)
        )

        self.jacobian = Jacobian(collocation.pattern([*map(len, self.terms)]), vector)
        self._by_past: Tensor | None = None
        by_shifts = None if collocation.unknowns is None else collocation.unknowns.slopes(shifts)
        for site, state, terms, own, span, means in zip(
            sites, states, found, self.weights, self.spans, self._means, strict=True
        ):
            sides = terms.partials.unflatten(2, (-1, len(own))) * own.T[:, None, None, :, None]
            if site.earlier is not None:
                self._by_past, sides = site.earlier.rows(sides[:, :, 0]), sides[:, :, 1:]
            slots = self.jacobian.pattern.slots[: sides.shape[2], span]
            rows = site.probe.rows(sides.flatten(2, 3)).view(*slots.shape, -1)
            for side in rows if means else ():
                means(side)
            self.jacobian.entries[slots.flatten()] = rows.view(slots.numel(), -1)
            for each in terms.far:
                inner = each.matrix(collocation.integrals.pulled)
                self.jacobian.couplings.append(Coupling(span, _outer(each, own), inner, means))
            if site.constraint.has_unknowns and by_shifts is not None:
                slopes = torch.stack([*site.constraint.unknown_slopes(state).values()], dim=1)
                slopes = slopes.nan_to_num(0, 0, 0) * by_shifts
                slopes = (own[..., None] * slopes).flatten(0, 1)
                self.jacobian.border[span] = means(slopes) if means else slopes

    def residual_at(self, vector: Tensor) -> Tensor:
        return self._residual(vector, [site.constraint for site in self.collocation.sites])

    def residual_under(self, other: Problem) -> Tensor:
        """At its own vector, under the conditions of a neighbouring problem."""
        sites = self.collocation.sites
        return self._residual(self.vector, [counterpart(s.constraint, other) for s in sites])

    def _residual(self, vector: Tensor, constraints: Sequence[Constraint]) -> Tensor:
        states = self.collocation.states(vector, self.collocation.sites)
        pairs = zip(constraints, states, strict=True)
        return self._weighted([torch.stack([*c.residuals(at).values()], dim=1) for c, at in pairs])

    def inherited(self, changes: Tensor) -> Tensor:
        """What changes `(cells, fields, width, K)` of the slab before add to the residuals."""
        added, last = (
            changes.new_zeros(len(self.residual), changes.shape[3]),
            self.collocation.sites[-1],
        )
        if self._by_past is not None and last.earlier is not None:
            owners = to_device(last.earlier.cells, changes, torch.long)
            added[self.spans[-1]] = (
                self._by_past.flatten(2) @ changes.flatten(1, 2)[owners]
            ).flatten(0, 1)
        return added

    def factorised(
        self, ridge: float, orthogonal: bool = False, of: Jacobian | None = None
    ) -> Factor:
        """Its Jacobian or a part `of` it, with this ridge on a unit change of every column."""
        jacobian = self.jacobian if of is None else of
        if not jacobian.couplings:
            return Factor(jacobian, self._ridges(ridge), orthogonal)
        masses = 1 / self.units
        self.collocation.split(masses)[0].mul_(self.collocation.volume.shares.sqrt()[:, None, None])
        return CoupledFactor(jacobian, self._ridges(ridge), masses, orthogonal)

    def _ridges(self, ridge: float) -> Tensor:
        """A cell whose rows count for less gets less of it, or it would hold that cell back."""
        trunk, mesh = self.collocation.trunk, self.collocation.mesh
        ridges = torch.full_like(self.units, ridge)
        of_heads = self.collocation.split(ridges)[0]
        if mesh.cut.any():
            degrees = np.minimum(trunk.powers[: trunk.width].sum(axis=1) / trunk.complete, 1)
            of_heads.clamp_(
                min=to_device(_CUT_RIDGE ** (2 - degrees) * mesh.cut[:, None, None], ridges)
            )
        of_heads *= (self.weighing.smallness[:, None] / self.weighing.boosts)[..., None]
        return ridges / self.units

    @cached_property
    def is_soft(self) -> Tensor:
        """Whether each row is soft: an observation, a cost or a prior."""
        flags = torch.zeros_like(self.residual, dtype=torch.bool)
        for site, span in zip(self.collocation.sites, self.spans, strict=True):
            flags[span] = site.constraint.is_soft
        return flags

    @cached_property
    def is_of_values(self) -> Tensor:
        """Whether each row is free of derivatives."""
        pairs = zip(self._of_values, self.weights, strict=True)
        return torch.cat([flags.repeat(len(weights)) for flags, weights in pairs])

    def noise_of(self, residual: Tensor) -> float:
        """The size of one row of the data. A step that gains its square is one standard error."""
        pairs = zip(self.collocation.sites, self.spans, strict=True)
        own = [residual[span] for site, span in pairs if isinstance(site.constraint, Observed)]
        return torch.cat(own).square().mean().sqrt().item()

    def by_cell(self, residual: Tensor) -> Tensor:
        """The norm of each cell's rows, without the data. Two cells share a link."""
        halves = (residual * ~self.is_soft).square() / 2
        totals = residual.new_zeros(self.collocation.shape[0])
        for owners in self.jacobian.pattern.owners:
            totals.index_add_(0, owners, halves)
        return totals.sqrt()

    def _weighted(self, residuals: Sequence[Tensor]) -> Tensor:
        parts = [(r * w).reshape(-1, 1) for r, w in zip(residuals, self.weights, strict=True)]
        parts = [(m(r) if m else r).flatten() for r, m in zip(parts, self._means, strict=True)]
        return torch.cat(parts) - self._forgiven


def _outer(dependence: Dependence, weights: Tensor) -> "scipy.sparse.csr_array":
    """The slopes of a site's weighted rows by the sums of one remote quantity."""
    (count, terms), spread = weights.shape, dependence.spread
    sides = len(spread.rows) // count
    slopes = (dependence.slopes.T * weights.repeat(sides, 1)).cpu().numpy().ravel()
    places = np.tile(np.arange(count * terms), sides), spread.rows.cpu().numpy().repeat(terms)
    return scipy.sparse.csr_array((slopes, places), shape=(count * terms, spread.count))


def _cost_scale(pairs: Sequence[tuple[Site, Terms]]) -> float:
    squares = 0.0
    for site, terms in pairs:
        if isinstance(cost := site.constraint, Cost) and not cost.is_bound:
            rates = to_device(
                cost.named_derivatives.powers(1 / cost.domain.half_widths), site.weights
            )
            gains = terms.gains.sum(dim=3).mean(dim=2) @ rates.square()
            squares += gains.sum().item() + torch.as_tensor(terms.far_gains).mean().item()
    return squares**0.5 or 1.0


def _of_soft(site: Site, terms: Terms, scaling: Scaling, cost_scale: float) -> Tensor:
    cost, rows = site.constraint, site.weights[:, None]
    if isinstance(cost, Roughness):
        return rows * scaling.data[PRIOR] * cost.precisions(terms.residuals, scaling.sizes)
    if not isinstance(cost, Cost):
        return rows * to_device([scaling.data[name] for name in terms.names], rows)
    weight = scaling.level / cost_scale
    if cost.is_bound:
        size = cost.measure**0.5 * scaling.sizes[cost.symbols[0].field].item()
        weight = _FIRMNESS * scaling.level**0.25 / size
    return rows.expand(-1, len(terms.names)) * weight / len(rows) ** 0.5
