"""Whether the equations forget their start before the first observation.

Run backwards, a diffusion is ill-posed: a fine pattern at the start has died away before it is
seen. A network's own tangents seldom hold such a pattern, so the linearised equations are asked
directly how fast each wave decays.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.linalg import eigvals

from flowpinn.geometry import TIME, Sample, Stream
from flowpinn.problem import Problem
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
    if not any(rate > hidden for rate in _decay_rates(problem, subject)):
        return 0.0
    return (2 * hidden * (end - start)) ** -0.5


@torch.no_grad()
def _decay_rates(problem: Problem, subject: Subject) -> Iterator[float]:
    """-Re λ of the solutions e^{λt + iξx}, with each coefficient at its mean over the domain.

    None are found unless there are as many equations as fields, of first order in time.
    """
    domain, time = problem.domain, problem.axes.index(TIME)
    sample = Sample.inside(domain.fixed_points(_POINTS, Stream.PROBE)).to(subject.like)
    rows = [
        (np.array(c.derivative_set.indices), partials.mean(dim=1).cpu().double().numpy())
        for c in problem.constraints
        if c.is_equation
        for _, partials in c.linearise(subject.state(sample, c.derivative_set)).values()
    ]
    if len(rows) != len(problem.fields) or any(orders[:, time].max() > 1 for orders, _ in rows):
        return
    for axis in map(problem.axes.index, domain.space_axes):
        for count in _HALF_WAVES:
            wave = np.zeros(len(problem.axes), complex)
            wave[[time, axis]] = 1, 0.5j * math.pi * count / domain.half_widths[axis].item()
            steady, changing = (
                np.array([((wave**o).prod(axis=1) * (o[:, time] == k)) @ p for o, p in rows])
                for k in (0, 1)
            )
            roots = eigvals(np.nan_to_num(steady), -np.nan_to_num(changing))
            yield from (-float(root.real) for root in roots[np.isfinite(roots)])
