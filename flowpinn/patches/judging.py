"""The verdict on patches: the same tests as for a flow, on evidence from every cell."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import Sample, Sampler, Stream
from flowpinn.geometry.boxes import Points
from flowpinn.models.unknowns import Unknowns
from flowpinn.patches.estimate import Estimate, Evidence
from flowpinn.patches.integration import Integrals
from flowpinn.patches.layout import Layout
from flowpinn.patches.linearisation import Scaling
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.model import Patches
from flowpinn.patches.probes import Piecewise
from flowpinn.patches.samples import Samples
from flowpinn.patches.volume import Volume
from flowpinn.patches.weights import data_weights, level_for
from flowpinn.problem import Break, Constraint, Cost, Observed, Problem, State, rms
from flowpinn.problem.prior import PRIOR
from flowpinn.problem.spread import Surroundings
from flowpinn.verdict import (
    TOLERANCE,
    Reading,
    Readings,
    ResidualMonitor,
    Uncertainty,
    Verdict,
    conclude,
)

_YIELDING = 3.0  # by which the data count for less in the estimate; more would bias the unknowns
_LEVELS = 2  # more halvings after the first; three remove a third of the error of even r^0.1
_OF_NOISE = 0.5  # a step of this share of what the noise leaves is not worth taking


@dataclass(frozen=True)
class PatchesSubject:
    """Patches as the verdict sees them."""

    module: Patches
    mesh: Mesh
    unknowns: Callable[[], Tensor] | None
    samples: Samples
    shows_own_errors = True

    @property
    def like(self) -> Tensor:
        return self.module.heads.detach()

    def moments(self, points: Tensor, /) -> tuple[Tensor, Tensor]:
        """Over the cells, since the points could miss a layer that holds all of a field."""
        volume, heads = Volume(self.mesh, self.module.trunk), self.like
        return volume.mean(heads), volume.spread(heads)

    def constraints(self, problem: Problem) -> Sequence[Constraint]:
        return problem.constraints

    def sample(
        self, constraint: Constraint, count: int, sampler: Sampler, breaks: Sequence[Break], /
    ) -> Sample:
        return self.samples.by_constraint[constraint].to(self.like)

    def state(self, sample: Sample, derivative_set: DerivativeSet) -> State:
        stack = self.module.derivatives(sample.points, derivative_set)
        unknowns = None if self.unknowns is None else self.unknowns()
        return State(sample, derivative_set, stack, unknowns, self._surroundings)

    @cached_property
    def _surroundings(self) -> Surroundings:
        return Integrals(self.mesh, self.module.trunk, is_fine=True).of(self.like)


class Judgement(NamedTuple):
    """A verdict, the fields' `sizes` that it is relative to, and the `error` worth lessening.

    Beside that, an error as large as `hidden` is lost in the noise of the data.
    """

    verdict: Verdict
    sizes: Tensor
    error: float
    hidden: float = 0.0


@torch.no_grad()
def judge_patches(
    layout: Layout,
    model: Patches,
    unknowns: Unknowns | None,
    samples: Samples,
    seed: int = 0,
    tolerance: float | None = None,
    points: Points = (),
    level: float | None = None,
) -> Judgement:
    """The verdict, with what refinement needs to know of it.

    `points` may be singular, and `level` is the weight that a cost had in the fit, if it is known.
    """
    problem, subject = (
        layout.problem,
        PatchesSubject(model, Mesh(layout, model.cells), unknowns, samples),
    )
    readings = ResidualMonitor(problem, subject, Stream.VERDICT, seed).read()
    sizes = readings.sizes
    if not (readings.largest <= TOLERANCE or problem.unknowns):
        return Judgement(conclude(problem, subject, readings, _unasked, tolerance), sizes, math.inf)

    evidence = _evidence(subject, unknowns, readings, level)
    fields = graded(layout, evidence.fields, points)
    estimate = Estimate(replace(evidence, fields=fields), seed)
    readings = replace(readings, terms=_with_cells(readings.terms, estimate))
    steps, scatters = estimate.steps.hypot(readings.rounding) / sizes, estimate.scatters / sizes
    uncertainty = Uncertainty(
        deviations=(estimate.deviations / sizes).tolist(),
        steps=steps.tolist(),
        scatters=scatters.tolist(),
        unknown_steps=estimate.unknown_steps.tolist(),
        unknown_ranges=_ranges(problem, subject, unknowns, readings),
        unknown_values=[] if unknowns is None else unknowns().tolist(),
        unknown_slopes=[] if unknowns is None else unknowns.slopes().tolist(),
    )
    if (scatter := estimate.scatter) is not None:
        uncertainty = replace(
            uncertainty,
            unknown_deviations=scatter.unknown_deviations.tolist(),
            unknown_scatters=scatter.unknown_scatters.tolist(),
            variations=scatter.variations(estimate.loose),
        )
    verdict = conclude(problem, subject, readings, lambda: uncertainty, tolerance)
    error, at = (steps - _OF_NOISE * scatters).clamp(min=0).max(dim=0)
    return Judgement(verdict, sizes, error.item(), _OF_NOISE * scatters[at].item())


def _unasked() -> Uncertainty:
    raise AssertionError("Large residuals need no estimate, unless there are unknowns.")


@torch.no_grad()
def evidence_about(problem: Problem, model: Patches) -> Evidence:
    """That of a finished model, with the unknowns at their guesses."""
    unknowns = Unknowns(problem).to(model.heads) if problem.unknowns else None
    mesh, samples = Mesh(Layout(problem), model.cells), Samples(problem, seed=0)
    subject = PatchesSubject(model, mesh, unknowns, samples)
    readings = ResidualMonitor(problem, subject, Stream.VERDICT, seed=0).read()
    return _evidence(subject, unknowns, readings)


def _evidence(
    subject: PatchesSubject,
    unknowns: Unknowns | None,
    readings: Readings,
    level: float | None = None,
) -> Evidence:
    """The fields, with the weights under which one step tells their error."""
    model, mesh, sizes = subject.module, subject.mesh, readings.sizes
    data = {term: r for term, r in readings.terms.items() if isinstance(r.constraint, Observed)}
    misfits = {term: r.misfit for term, r in data.items()}
    scaling, problem = Scaling(sizes), mesh.layout.problem
    if problem.soft:
        shares = (misfits[term] / (r.scale or 1) for term, r in data.items())
        tails = model.trunk.tail(model.heads, sizes) * ~mesh.cut
        # Less than in the fit, so that the step shows how far they have bent the equations.
        level = (level or level_for(mesh, tails, max(shares, default=1))) / _YIELDING
        weights = data_weights(problem, sizes, misfits, level) if data else {}
        scaling = Scaling(sizes, weights, level)
    scales = {term: r.scale for term, r in readings.terms.items()}
    noises = misfits | {PRIOR: 1.0}
    return Evidence(
        mesh.layout, model.piecewise, unknowns, readings.condensed, scaling, noises, scales
    )


def graded(layout: Layout, fields: Piecewise, points: Points) -> Piecewise:
    """The same fields, on cells that go further towards the singular points.

    The error of such a point reaches the whole field, and more degrees show next to none of it.
    """
    trunk, cells, _ = fields
    foci, can_halve = cells.boxes.ends_at(points), partial(layout.can_halve, spare=0)
    if not (marks := (foci != 0) & can_halve(cells.boxes)).any():
        return fields
    levels = np.full(len(marks), _LEVELS)
    finer = Mesh.of(layout, cells.boxes.graded(marks, foci, 0 * foci, levels, can_halve)).cells
    return Piecewise(trunk, finer, fields.on(trunk, finer))


def _with_cells(terms: Mapping[str, Reading], estimate: Estimate) -> dict[str, Reading]:
    """Each term's reading on the samples, or on the cells' Gauss points where that is worse."""
    worse = dict(terms)
    for term, peak in estimate.peaks.items():
        if peak.constraint.is_soft:
            continue
        found = worse.setdefault(term, Reading(peak.constraint, 0, 1, peak.where, 0))
        relative = max(peak.square**0.5, estimate.hidden[term])
        if not relative <= found.relative:
            worse[term] = replace(found, relative=relative, peak=peak.where)
    return worse


def _ranges(
    problem: Problem, subject: PatchesSubject, unknowns: Unknowns | None, readings: Readings
) -> list[float]:
    """The change of each unknown's weight that would spoil some term entirely."""
    if unknowns is None:
        return []
    effects = [torch.zeros_like(unknowns.shifts)]
    for constraint in (
        c for c in problem.constraints if c.has_unknowns and not isinstance(c, Cost)
    ):
        state = subject.state(
            subject.samples.by_constraint[constraint].to(subject.like), constraint.derivative_set
        )
        for term, slopes in constraint.unknown_slopes(state).items():
            effects.append((rms(slopes, dim=0) / readings.terms[term].scale).nan_to_num(0, 0))
    return (1 / (torch.stack(effects).amax(dim=0) * unknowns.slopes())).tolist()
