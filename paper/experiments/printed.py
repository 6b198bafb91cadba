"""Conditions and weights as the papers print them, where the library's own differ."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

import flowpinn as fp
from flowpinn.geometry import Region, Sample, Sampler
from flowpinn.problem.conditions import Context
from flowpinn.problem.constraints import Constraint, PeriodicConstraint
from flowpinn.problem.expression import Expression
from flowpinn.training.weighting import Memory, StepView, Weighting


class PeriodicInValue(fp.Periodic):
    """Matches values alone, which leaves an equation of higher order with many solutions."""

    def bind(self, name: str, context: Context) -> PeriodicConstraint:
        vocabulary = context.vocabulary
        matched = {field: Expression.of_name(field, vocabulary) for field in vocabulary.fields}
        return PeriodicConstraint(name, context.domain, self.axis, matched)


class SelfAdaptiveFromOne(fp.SelfAdaptive):
    """The hard-constraints paper weights the seam's points too, and its notebooks start at 1."""

    def applies_to(self, constraint: Constraint) -> bool:
        return True

    def first_weights(self, count: int, rng: np.random.Generator) -> Tensor:
        return torch.ones(count)


class SelfAdaptiveAsInTorch(SelfAdaptiveFromOne):
    """The notebooks leave Adam's ε at torch's default, so well-fitted points stay light."""

    epsilon: ClassVar[float] = 1e-8


@dataclass(frozen=True)
class EqualPoints(Weighting):
    """Weighs all points alike. As a rule for points, it makes a stage keep those of the last."""

    weighs: ClassVar[str] = "points"

    def row_weights(self, view: StepView, memory: Memory) -> dict[str, Tensor]:
        return {}


class _GriddedBox(fp.Box):
    """A box over (t, x) whose grids have `times` rows, where the library's own are square."""

    times: int

    def sample(self, region: Region, count: int, sampler: Sampler) -> Sample:
        if region or sampler.kind != "grid":
            return super().sample(region, count, sampler)
        rows, columns = (sampler(n, 1)[:, 0] for n in (self.times, round(count / self.times)))
        return Sample.inside(self._stretch(torch.cartesian_prod(rows, columns)))


def on_a_grid(problem: fp.Problem, times: int) -> fp.Problem:
    domain = _GriddedBox(**problem.domain.bounds)
    domain.times = times
    return replace(problem, domain=domain)


class _EdgedBox(fp.Box):
    """A box over (t, x) whose N Latin-hypercube points gain √N at the start and √N on the seam."""

    def sample(self, region: Region, count: int, sampler: Sampler) -> Sample:
        drawn = super().sample(region, count, sampler)
        if region or sampler.kind != "latin":
            return drawn
        each, zero = math.isqrt(count), torch.zeros(1, dtype=torch.float64)
        start = torch.cartesian_prod(zero, torch.linspace(0, 1, each).to(zero))
        seam = torch.cartesian_prod(torch.linspace(0, 1, each + 1).to(zero)[1:], zero)
        return Sample.join([drawn, *(Sample.inside(self._stretch(u)) for u in (start, seam))])


def with_edge_points(problem: fp.Problem) -> fp.Problem:
    """The notebooks ask for the equation at the start too, where a network could otherwise leap."""
    return replace(problem, domain=_EdgedBox(**problem.domain.bounds))


def with_printed_losses(problem: fp.Problem) -> fp.Problem:
    """Periodicity in value alone, and a term of its own for each wall."""
    conditions = {}
    for name, condition in problem.conditions.items():
        if isinstance(condition, fp.Periodic):
            conditions[name] = PeriodicInValue(condition.axis)
        elif isinstance(condition, fp.Dirichlet):
            for face in problem.domain.region(condition.on):
                conditions[face] = fp.Dirichlet(face, **condition.values)
        else:
            conditions[name] = condition
    return replace(problem, conditions=conditions)


def without_seams(problem: fp.Problem) -> fp.Problem:
    """For a model with periodic features, whose loss never looks at the seam.

    `fp.HardConstraints` then leaves any corner of the initial values there, as the printed ansatz
    does, where it would otherwise smooth it.
    """
    kept = {name: c for name, c in problem.conditions.items() if not isinstance(c, fp.Periodic)}
    return replace(problem, conditions=kept)
