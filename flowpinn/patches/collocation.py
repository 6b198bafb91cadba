"""All conditions on a mesh as one least-squares problem in its heads and the unknowns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import Sample
from flowpinn.models.unknowns import Unknowns
from flowpinn.patches.integration import Integrals
from flowpinn.patches.jacobian import Pattern
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.probes import PointProbe
from flowpinn.patches.roughness import roughness_site
from flowpinn.patches.sites import Site, Sites
from flowpinn.patches.trunk import Trunk
from flowpinn.patches.volume import Volume
from flowpinn.problem import Constraint, Cost, State


class Slab(NamedTuple):
    """A slab that is already solved."""

    mesh: Mesh
    trunk: Trunk
    heads: Tensor

    def widened(self, trunk: Trunk) -> "Slab":
        """The same fields in its own trunk, or in one of more polynomials."""
        if trunk is self.trunk:
            return self
        series = self.trunk.series(self.heads)
        return Slab(self.mesh, trunk, pad(series, (0, trunk.width - series.shape[2])))


class Collocation:
    """The residuals of a problem at the Gauss points of a mesh, and at any rows that it `observe`s.

    Its vectors hold the heads `(cells, fields, width)` and then the weights of the `unknowns`.
    The rows go site by site, and within a site point by point and then term by term. Its
    integrals have a finer rule if it `is_fine`.
    """

    def __init__(
        self,
        mesh: Mesh,
        trunk: Trunk,
        unknowns: Unknowns | None = None,
        earlier: Slab | None = None,
        is_fine: bool = False,
    ) -> None:
        self.integrals = Integrals(mesh, trunk, is_fine)
        self.mesh, self.trunk, self.unknowns = mesh, trunk, unknowns
        self.shape = len(mesh.cells), len(mesh.layout.problem.fields), trunk.width
        self.volume, sites = Volume(mesh, trunk), Sites(mesh, trunk)
        costs, rule = mesh.layout.problem.costs, (self.integrals.cubature, len(trunk.rule[0]))
        nodes: dict[Constraint, Sample] = {cost: cost.on(*rule) for cost in costs}
        self.sites = [*sites.of_conditions(), *sites.scattered(nodes)]
        self._start: Tensor | None = None
        for site in sites.after(earlier.mesh) if earlier else ():
            assert earlier is not None
            assert site.earlier is not None
            self.sites.append(site)
            self._start = site.earlier.stack(earlier.heads)
        self._pattern: Pattern | None = None
        self.given: Tensor | None = None
        """Without `unknowns`, the values that those are held at. By default, their guesses."""

    def observe(self, rows: Mapping[Constraint, Sample]) -> None:
        """Add those of the data and of a prior. Costs have the cells' own Gauss points."""
        given = {c: sample for c, sample in rows.items() if not isinstance(c, Cost)}
        self.sites += Sites(self.mesh, self.trunk).scattered(given)
        if self.mesh.layout.is_open:
            self.sites.append(roughness_site(self.mesh, self.trunk, self.volume.shares))

    def misfits(self, vector: Tensor, constraint: Constraint, sample: Sample) -> dict[str, Tensor]:
        """The residuals of a constraint at any points."""
        sites = [*Sites(self.mesh, self.trunk).scattered({constraint: sample})]
        return constraint.residuals(next(self.states(vector, sites)))

    def mean_squares(self, changes: Tensor) -> Tensor:
        """That of each field under each of some changes `(columns, K)`, as `(fields, K)`."""
        heads = changes[: int(np.prod(self.shape))].unflatten(0, self.shape)
        return self.volume.mean_square(heads.mT.flatten(1, 2)).view(self.shape[1], -1)

    def vector(self, heads: Tensor, shifts: Tensor) -> Tensor:
        return torch.cat([heads.flatten(), shifts])

    def split(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """The heads and the unknowns' weights."""
        own = int(np.prod(self.shape))
        return vector[:own].view(self.shape), vector[own:]

    def states(
        self, vector: Tensor, sites: Sequence[Site], integrals: Integrals | None = None
    ) -> Iterator[State]:
        heads, shifts = self.split(vector)
        around = (integrals or self.integrals).of(heads)
        values = self.given if self.unknowns is None else self.unknowns.at(shifts)
        for site in sites:
            stack = site.probe.stack(heads)
            if site.earlier is not None and self._start is not None:
                stack = torch.cat([self._start, stack], dim=1)
            yield State(site.sample, site.constraint.named_derivatives, stack, values, around)

    def first_non_finite(self, vector: Tensor) -> str:
        """The first residual that is not finite, with its place and the fields there."""
        problem, heads = self.mesh.layout.problem, self.split(vector)[0]
        for site, state in zip(self.sites, self.states(vector, self.sites), strict=True):
            for term, residual in site.constraint.residuals(state).items():
                for row in (~residual.isfinite()).nonzero()[:1, 0].tolist():
                    point, owner = (
                        site.sample.points[row : row + 1],
                        site.probe.cells[row : row + 1],
                    )
                    probe = PointProbe(
                        self.trunk, self.mesh.cells, owner, point, DerivativeSet(point.shape[1])
                    )
                    fields = zip(problem.fields, probe.stack(heads)[0, 0].tolist(), strict=True)
                    values = ", ".join(f"{name}={value:.3g}" for name, value in fields)
                    found = f"{residual[row].item()} at {problem.domain.describe(point[0])}"
                    return f"the residual of {term!r} is {found}, where {values}"
        return ""

    def pattern(self, terms: Sequence[int]) -> Pattern:
        """That of sites with these numbers of terms, which never change."""
        if self._pattern is None:
            pairs = []
            for site, count in zip(self.sites, terms, strict=True):
                sides = site.probe.cells.reshape(-1, len(site.weights)).repeat(count, axis=1)
                pairs.append(sides if len(sides) == 2 else np.r_[sides, np.full_like(sides, -1)])
            (first, second), (cells, fields, width) = np.hstack(pairs), self.shape
            border = 0 if self.unknowns is None else len(self.unknowns.names)
            self._pattern = Pattern(first, second, cells, fields * width, border, self.trunk.like)
        return self._pattern
