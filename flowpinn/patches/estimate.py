"""The error of patches, from one Gauss-Newton step with two more degrees in every cell.

In its own features a fit has no step left to take. With richer ones, and on their Gauss points,
which were not fitted, the step is the error itself, but for the far smaller error of those. It
includes what reaches a cell from elsewhere, and in time it is carried from slab to slab.

The same factor answers random residuals of the size of the true ones. How far those move the
fields is their deviation, and the part of it that comes from the data is their `Scatter`.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.geometry import Sample, Stream, random_stream
from flowpinn.models.unknowns import Unknowns
from flowpinn.patches.collocation import Collocation, Slab
from flowpinn.patches.factor import Factor
from flowpinn.patches.freedom import RIDGE, free_fields, sound_factor
from flowpinn.patches.layout import Layout
from flowpinn.patches.linearisation import Linearisation, Scaling
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.peaks import Peak, hidden_sources, leaks, merged, peaks
from flowpinn.patches.probes import Piecewise
from flowpinn.patches.roughness import DOUBT, Roughness
from flowpinn.patches.sparing import spare_unknowns
from flowpinn.patches.trunk import Trunk
from flowpinn.patches.variations import Scatter
from flowpinn.problem import Constraint
from flowpinn.problem.prior import PRIOR
from flowpinn.transfer import to_device

MORE_DEGREES = {1: 2, 2: 2, 3: 1}  # by the number of axes; on three, two cost four times the solve
_MOST_LEFT = 0.85  # of the residuals; more than a singular point leaves is rounding, or noise
# Under the second level, a cost or noise pulls at the equations, and leaves residuals that no
# degree lessens. The first suits the kink at a bound.
_MOST_LEFT_IF_PULLED, _PULLING = 0.5, 0.01
_OPEN = 10.0  # times its size, that a field is taken to be uncertain in a mode that nothing holds
_ROUNDING = 1e-16  # the least residual that a row is taken to have
# Rounding leaves residuals of up to the first size, and an error of that share of their deviation.
_MOST_ROUNDING, _OF_DEVIATION = 2e-15, 0.3
_DRAWS = 4  # random residuals at once


@dataclass(frozen=True)
class Evidence:
    """What an estimate is made from.

    Attributes:
        noises: the deviation of each term of the `data`, which is its misfit if it is not noise.
        scales: by term, the residual that counts as 100%.
    """

    layout: Layout
    fields: Piecewise
    unknowns: Unknowns | None
    data: Mapping[Constraint, Sample]
    scaling: Scaling
    noises: Mapping[str, float]
    scales: Mapping[str, float]

    def linearised(self, slab: Slab, earlier: Slab | None, trunk: Trunk) -> Linearisation:
        """About the fields of a slab, in their own trunk or in one of more polynomials."""
        past, unknowns = earlier and earlier.widened(trunk), self.unknowns
        collocation = Collocation(slab.mesh, trunk, unknowns, past, is_fine=True)
        collocation.observe(self.data)
        shifts = slab.heads.new_zeros(0) if unknowns is None else unknowns.shifts.detach()
        vector = collocation.vector(slab.widened(trunk).heads, shifts)
        linear = Linearisation(collocation, vector, self.scaling)
        spare_unknowns(linear, RIDGE)
        problem = self.layout.problem
        for at, (name, value) in enumerate(unknowns.values().items() if unknowns else ()):
            if problem.costs and problem.scalars[name].is_at_bound(value):
                linear.jacobian.border[:, at] = 0  # or the step would take it past that
        return linear


class _Squares(NamedTuple):
    """Mean squares over one slab, `(fields,)`, in the units of the fields."""

    steps: Tensor
    deviations: Tensor
    scatters: Tensor
    residuals: Tensor
    leftovers: Tensor


class Estimate:
    """What the richer step says of some fields.

    Attributes:
        steps, deviations, scatters: `(fields,)`, their root mean squares in the fields' units.
        unknown_steps: `(unknowns,)`, for their weights.
        scatter: the covariance, if there are data or unknowns. `loose` changes of the heads
            `(cells, fields, width, draws)` add what the conditions' own residuals leave open.
        peaks, hidden: by term, the residuals that the step started from; see `peaks.py`.
    """

    def __init__(self, evidence: Evidence, seed: int) -> None:
        layout, (trunk, cells, heads) = evidence.layout, evidence.fields
        self._evidence, self._rng = evidence, random_stream(Stream.SENSITIVITY, seed)
        self.unknown_steps = heads.new_zeros(0)
        self.scatter: Scatter | None = None
        self.peaks: dict[str, Peak] = {}
        self.hidden = defaultdict[str, float](float)
        self._highest_level = _MOST_ROUNDING

        rich = Trunk(trunk.axes, trunk.degree + MORE_DEGREES[trunk.axes], heads)
        totals, volume = [], 0.0
        earlier: Slab | None = None
        changes: Tensor | None = None
        leaked = heads.new_zeros(1)
        for chosen, own in cells.slabs(layout.time if layout.marches else None):
            slab = Slab(Mesh(layout, own), trunk, heads[chosen.tolist()])
            linear = evidence.linearised(slab, earlier, rich)
            factor, (gains, mode) = sound_factor(linear, self._rng)
            changes, squares, rest = self._examined(linear, factor, changes)
            if layout.marches:
                is_rough = trunk.is_rough(slab.heads / evidence.scaling.sizes[:, None])
                leaked = leaked + leaks(linear, rest, is_rough & ~slab.mesh.cut)
            share = linear.collocation.volume.total
            del linear, factor  # so that another fits in the memory
            is_free = free_fields(
                gains, partial(evidence.linearised, slab, earlier, trunk), self._rng
            )
            squares = squares._replace(deviations=squares.deviations.where(~is_free, torch.inf))
            free = _OPEN * is_free.any() * mode[..., None]
            self.loose = torch.cat([changes[..., 1:] / _DRAWS**0.5, free], dim=3)
            earlier = slab
            totals.append(share * torch.stack(squares))
            volume += share
        whole = _Squares(*(torch.stack(totals).sum(dim=0) / volume).sqrt())
        # At a singular point, two more degrees leave much of the residuals, and so of the error.
        most = _MOST_LEFT_IF_PULLED if evidence.scaling.level < _PULLING else _MOST_LEFT
        left = (whole.leftovers / whole.residuals).nan_to_num(0).clamp(max=most)
        self.steps = (whole.steps / (1 - left)).maximum(whole.leftovers)
        self.steps = self.steps.maximum(leaked.abs().max() * evidence.scaling.sizes)
        # At the level of rounding, the step is one random draw, and may be small by luck.
        rounding = whole.deviations.nan_to_num(0, 0) * _MOST_ROUNDING / self._highest_level
        self.steps = self.steps.maximum(_OF_DEVIATION * rounding)
        self.deviations, self.scatters = whole.deviations.hypot(whole.scatters), whole.scatters

    def _examined(
        self, linear: Linearisation, factor: Factor, inherited: Tensor | None
    ) -> tuple[Tensor, _Squares, Tensor]:
        """One slab's changes to hand on, their mean squares, and the residuals that they leave.

        The changes are `(cells, fields, width, 1 + draws)`: the step, and the random answers.
        """
        collocation, residual, sizes = (
            linear.collocation,
            linear.residual,
            self._evidence.scaling.sizes,
        )
        self.peaks = merged(self.peaks, peaks(linear, residual))
        for term, share in hidden_sources(linear, self._evidence.scales).items():
            self.hidden[term] += share
        levels, noise = self._levels(linear)
        self._highest_level = max(self._highest_level, levels.max().item())
        signs = self._random(len(residual), _DRAWS)
        carried = torch.cat([residual[:, None], levels[:, None] * signs], dim=1)
        if inherited is not None:
            carried += linear.inherited(inherited)
        answers = factor.step(carried)
        # One more pass, since solving with RᵀR squares the rounding of the step.
        answers[:, :1] += factor.step(carried[:, :1] + linear.jacobian.times(answers[:, :1]))
        left = carried[:, 0] + linear.jacobian.times(answers[:, :1])[:, 0]
        changes, shifts = linear.jacobian.split(answers)
        self.unknown_steps, scatters = shifts[:, 0].abs(), torch.zeros_like(sizes)
        if len(shifts) or collocation.mesh.layout.problem.observed:
            self.scatter = Scatter(linear, factor, levels, noise, self._rng)
            scatters = self.scatter.squares

        step, loose = collocation.mean_squares(answers).tensor_split([1], dim=1)
        errors = torch.stack([linear.by_cell(carried[:, 0]), linear.by_cell(left)])
        before, after = (
            (errors / linear.weighing.cell_weights).square() @ collocation.volume.shares
        ).outer(sizes**2)
        found = _Squares(step[:, 0], loose.mean(dim=1), scatters, before, after)
        return changes.unflatten(1, collocation.shape[1:]), found, left

    def _levels(self, linear: Linearisation) -> tuple[Tensor, Tensor]:
        """The size of each row's residual: for the conditions, and for the data."""
        owners, noise = linear.jacobian.pattern.owners[0], torch.zeros_like(linear.residual)
        sites, scaling = linear.collocation.sites, self._evidence.scaling
        for site, names, weights, span in zip(
            sites, linear.terms, linear.weights, linear.spans, strict=True
        ):
            deviations = to_device([self._evidence.noises.get(name, 0) for name in names], noise)
            noise[span] = (weights * deviations).flatten()
            if isinstance(site.constraint, Roughness):
                noise[span] = DOUBT * scaling.data[PRIOR]
        counts = torch.zeros_like(linear.weighing.cell_weights).index_add_(
            0, owners, (~linear.is_soft).to(noise)
        )
        by_cell = linear.by_cell(linear.residual) / counts.clamp(min=1).sqrt()
        # What a thin cell's equations gain in weight says nothing of its values.
        stretches = linear.weighing.cell_weights / linear.weighing.smallness
        levels = by_cell[owners] / stretches[owners].where(linear.is_of_values, 1)
        return levels.clamp(min=_ROUNDING) * ~linear.is_soft, noise

    def _random(self, rows: int, columns: int) -> Tensor:
        return to_device(2.0 * self._rng.integers(2, size=(rows, columns)) - 1, self.unknown_steps)
