"""Made-up fields, on which a condition can be tried before any model exists."""

import torch

from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.symbols import State


def trial_state(constraint: Constraint, fields: int, count: int) -> State:
    """Points of a constraint with arbitrary, repeatable values in (0.25, 0.75) for the fields."""
    rng = random_stream(Stream.PROBE)
    sample = constraint.sample(count, Sampler(rng))
    shape = (len(constraint.derivative_set), len(sample.points), fields)
    return State(
        sample, constraint.derivative_set, torch.from_numpy(rng.uniform(0.25, 0.75, shape))
    )
