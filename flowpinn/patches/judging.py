"""The verdict on patches: the same tests as for a flow, on evidence from every cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import Sample, Sampler, Stream
from flowpinn.models.unknowns import Unknowns
from flowpinn.patches.collocation import Scaling
from flowpinn.patches.estimate import Estimate
from flowpinn.patches.layout import Layout
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.model import Patches
from flowpinn.patches.scouts import Scouts
from flowpinn.patches.weights import data_weights, level_for
from flowpinn.problem import Break, Constraint, Observed, Problem, State, rms
from flowpinn.verdict import Reading, Readings, ResidualMonitor, Uncertainty, Verdict, conclude

_YIELDING = 3.0
_OF_NOISE = 0.03  # a step of this share of what the noise leaves is not worth taking


@dataclass(frozen=True)
class _Subject:
    """Patches as the verdict sees them."""

    module: Patches
    unknowns: Unknowns | None
    scouts: Scouts
    shows_own_errors = True

    @property
    def like(self) -> Tensor:
        return self.module.heads.detach()

    def constraints(self, problem: Problem) -> Sequence[Constraint]:
        return problem.constraints

    def sample(
        self, constraint: Constraint, count: int, sampler: Sampler, breaks: Sequence[Break], /
    ) -> Sample:
        return self.scouts.samples[constraint].to(self.like)

    def state(self, sample: Sample, derivative_set: DerivativeSet) -> State:
        stack = self.module.derivatives(sample.points, derivative_set)
        return State(
            sample, derivative_set, stack, None if self.unknowns is None else self.unknowns()
        )


class Judgement(NamedTuple):
    """A verdict, the fields' `sizes` that it is relative to, and the `error` worth lessening."""

    verdict: Verdict
    sizes: Tensor
    error: float


@torch.no_grad()
def judge_patches(
    layout: Layout,
    model: Patches,
    unknowns: Unknowns | None,
    scouts: Scouts,
    seed: int = 0,
    tolerance: float | None = None,
) -> Judgement:
    """The verdict, with what refinement needs to know of it."""
    problem, subject = layout.problem, _Subject(model, unknowns, scouts)
    readings = ResidualMonitor(problem, subject, Stream.VERDICT, seed).read()
    sizes = readings.magnitudes.where(readings.magnitudes > 0, 1)
    data = {t: r for t, r in readings.terms.items() if isinstance(r.constraint, Observed)}
    # A misfit may be noise too, in rows too few to show it.
    misfits = {term: (r.noise**2 + (r.relative * r.scale) ** 2) ** 0.5 for term, r in data.items()}
    areas = (2 * model.cells.frames.halves / layout.widths).prod(axis=1) * ~Mesh(
        layout, model.cells
    ).cut
    error = (areas @ model.trunk.tails(model.heads / sizes[:, None]).sum(axis=1)) ** 0.5
    largest = max((misfits[term] / (r.scale or 1) for term, r in data.items()), default=0)
    # Less than they had in the fit, so that the step shows how far they have bent the equations.
    weights = data_weights(problem, sizes, misfits, level_for(error, largest) / _YIELDING)
    estimate = Estimate(
        layout,
        model.piecewise,
        unknowns,
        scouts.data,
        Scaling(sizes, weights),
        misfits,
        {t: r.scale for t, r in readings.terms.items()},
        seed,
    )
    terms = dict(readings.terms)
    for term, peak in ((t, p) for t, p in estimate.peaks.items() if t not in data):
        found = terms.setdefault(term, Reading(peak.constraint, 0, 1, peak.where, 0))
        relative = max(peak.square**0.5, estimate.hidden[term])
        if not relative <= found.relative:
            terms[term] = replace(found, relative=relative, peak=peak.where)
    readings = replace(readings, terms=terms)

    rounding = torch.finfo(sizes.dtype).eps / 4 * readings.means.abs()
    steps = estimate.steps.maximum(estimate.leftovers).hypot(rounding) / sizes

    def uncertainty() -> Uncertainty:
        return Uncertainty(
            deviations=(estimate.deviations / sizes).tolist(),
            steps=steps.tolist(),
            scatters=(estimate.scatters / sizes).tolist(),
            unknown_deviations=estimate.unknown_deviations.tolist(),
            unknown_steps=estimate.unknown_steps.tolist(),
            unknown_scatters=estimate.unknown_scatters.tolist(),
            unknown_ranges=_ranges(problem, subject, readings),
            unknown_values=[] if unknowns is None else unknowns().tolist(),
            unknown_slopes=[] if unknowns is None else unknowns.slopes().tolist(),
        )

    verdict = conclude(problem, subject, readings, uncertainty, tolerance)
    return Judgement(
        verdict, sizes, (steps - _OF_NOISE * estimate.scatters / sizes).clamp(min=0).max().item()
    )


def _ranges(problem: Problem, subject: _Subject, readings: Readings) -> list[float]:
    """The change of each unknown's weight that would spoil some term entirely."""
    if subject.unknowns is None:
        return []
    effects = [torch.zeros_like(subject.unknowns.shifts)]
    for constraint in (c for c in problem.constraints if c.has_unknowns):
        state = subject.state(
            subject.scouts.samples[constraint].to(subject.like), constraint.derivative_set
        )
        for term, slopes in constraint.unknown_slopes(state).items():
            effects.append((rms(slopes, dim=0) / readings.terms[term].scale).nan_to_num(0, 0))
    return (1 / (torch.stack(effects).amax(dim=0) * subject.unknowns.slopes())).tolist()
