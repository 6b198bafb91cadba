"""Whether the equations forget their start before the first observation.

Run backwards, a diffusion is ill-posed: a fine pattern at the start has died away before it is
seen. A network's own tangents seldom hold such a pattern, so the linearised equations are asked
directly how fast each wave decays.
"""

import math

import numpy as np
import torch

from flowpinn.geometry import TIME, Sample, Stream
from flowpinn.problem import Problem
from flowpinn.problem.dispersion import growth_rates
from flowpinn.verdict.subject import Subject

_POINTS = 64
_HALF_WAVES = (4, 16, 64)  # across an axis; a finer pattern is beyond what a model could follow


def forgotten_share(problem: Problem, subject: Subject, seen: float, precision: float) -> float:
    """The error, over the whole span, that a pattern as large as the field could leave unseen.

    One that decays at the rate λ is under the `precision` of the data by the time `seen` if
    λ (seen - start) > ln(1 / precision). Its root mean square over a span T is 1 / √(2 λ T).
    """
    start, end = problem.domain.bounds[TIME]
    if seen <= start:
        return 0.0
    hidden = max(math.log(1 / precision), 1) / (seen - start)
    if not problem.domain.space_axes or min(_growth_rates(problem, subject), default=0) >= -hidden:
        return 0.0
    return (2 * hidden * (end - start)) ** -0.5


@torch.no_grad()
def _growth_rates(problem: Problem, subject: Subject) -> list[float]:
    """With each coefficient at its mean over the domain."""
    sample = Sample.inside(problem.domain.fixed_points(_POINTS, Stream.PROBE)).to(subject.like)
    equations = [
        (np.array(c.derivative_set.indices), partials.mean(dim=1).cpu().double().numpy())
        for c in problem.constraints
        if c.is_equation
        for _, partials in c.linearise(subject.state(sample, c.derivative_set)).values()
    ]
    return growth_rates(problem.domain, equations, _HALF_WAVES)
