"""Scattered points of every constraint, beside the Gauss points of the cells."""

import torch
from torch import Tensor

from flowpinn.geometry import Sample, Sampler, Stream, random_stream
from flowpinn.patches.collocation import Collocation
from flowpinn.patches.integration import Integrals
from flowpinn.patches.scaling import Terms
from flowpinn.patches.sites import Sites
from flowpinn.problem import Constraint, Problem, Soft
from flowpinn.problem.constraints import Continuity, Summary
from flowpinn.problem.summits import summits
from flowpinn.transfer import to_device
from flowpinn.verdict.readings import BOUNDARY_POINTS, scoring_points

_LINE_POINTS, _FEW_FIELDS = 8192, 4  # on one axis, so many take a few milliseconds


class Samples:
    """A sample of each constraint, on which the verdict is read.

    Refinement heeds the same points, since they notice what Gauss points pass by.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        sampler, inside = Sampler(random_stream(Stream.VERDICT, seed)), scoring_points(problem)
        if len(problem.axes) == 1 and len(problem.fields) <= _FEW_FIELDS and not problem.remotes:
            inside = _LINE_POINTS
        self.by_constraint: dict[Constraint, Sample] = {
            c: c.sample(inside if c.is_equation else min(inside, BOUNDARY_POINTS), sampler)
            for c in problem.constraints
        }
        self._searching, levels = dict[Constraint, Sample](), problem.scales.offsets
        for c, sample in self.by_constraint.items():
            is_point = len(problem.axes) == 1 and not c.is_equation
            if not (is_point or isinstance(c, Soft | Continuity | Summary)):
                self._searching[c] = Sample.join([sample, summits(c, sample, levels)])
        self.by_constraint |= self._searching

    def findings(self, collocation: Collocation, vector: Tensor, sizes: Tensor) -> Tensor:
        """For each cell, the root mean square of the scaled residuals of its worst constraint."""
        worst = vector.new_zeros(collocation.shape[0])
        sites = list(Sites(collocation.mesh, collocation.trunk).scattered(self._searching))
        halves = to_device(collocation.mesh.cells.frames.halves, vector)
        finer = Integrals(collocation.mesh, collocation.trunk, is_fine=True)
        for site, state in zip(sites, collocation.states(vector, sites, finer), strict=True):
            terms = Terms.of(site, state, sizes)
            squares = (terms.residuals * terms.scales(halves)).nan_to_num(1).square().sum(dim=1)
            sums = torch.zeros_like(worst).index_add_(0, terms.owners[0], squares)
            worst = worst.maximum(
                sums / terms.owners[0].bincount(minlength=len(worst)).clamp(min=1)
            )
        return worst.sqrt()
