"""A few numbers that change if a condition's function does, even in a very small place.

A function may read variables that change later, and a file holds no code. So a problem is known
again by what its conditions return on made-up fields.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from flowpinn.problem.constraints import Constraint, Continuity
from flowpinn.problem.trial import trial_state

# More points than a verdict and the search for breaks take together, within a bounded stack.
_INTERIOR_POINTS, _BOUNDARY_POINTS, _PAIRS = 2**16, 2**13, 2**10
_MOST_ENTRIES, _FEWEST_POINTS = 2**19, 2**10
_FAINT = 1e-9  # fields this much smaller leave the forcing to show, however large their terms are
_FINEST = 1e-4  # of those terms: a forcing is not looked at more closely, as it may be rounding
# Two spellings of one formula round differently, and this is a change of 1e-5 at one point.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Snapshot:
    """What a condition's functions return, in few enough numbers to store and to compare.

    Weighted means over many points, of the made-up `inputs` and of the residuals that they give.

    Two snapshots can be compared only if their inputs agree. Another version of a sampler may draw
    other points.
    """

    inputs: list[float]
    outputs: list[float]

    def is_comparable(self, other: "Snapshot") -> bool:
        return _agree(self.inputs, other.inputs)

    def matches(self, other: "Snapshot") -> bool:
        return self.is_comparable(other) and _agree(self.outputs, other.outputs)


@torch.no_grad()
def take_snapshot(constraint: Constraint, fields: int, unknowns: Tensor) -> Snapshot:
    """The snapshot of a constraint as its functions are now, at these values of the unknowns."""
    most = _INTERIOR_POINTS if constraint.is_equation else _BOUNDARY_POINTS
    most = _PAIRS if isinstance(constraint, Continuity) else most
    count = max(
        min(most, _MOST_ENTRIES // (len(constraint.derivative_set) * fields)), _FEWEST_POINTS
    )
    state = replace(trial_state(constraint, fields, count), unknowns=unknowns)
    domain, stack = constraint.domain, state.stack
    places = (state.sample.points - domain.centre) / domain.half_widths
    # The made-up values serve as weights, so that no symmetry can hide a change.
    weights = stack[0, :, 0] / len(places)
    usual, faint = (constraint.residuals(replace(state, stack=f * stack)) for f in (1, _FAINT))
    outputs = []
    for term in usual:
        least = 1e-300
        for residual in (usual[term].nan_to_num(0, 0, 0), faint[term].nan_to_num(0, 0, 0)):
            # Under asinh in units of the median, a singular point cannot drown the others.
            unit = (residual.abs().median() + 1e-6 * residual.abs().mean()).item() + least
            outputs += [
                math.log(unit),
                ((residual / unit).asinh() @ weights[: len(residual)]).item(),
            ]
            least = _FINEST * unit
    return Snapshot([len(places), *(weights @ places).tolist()], outputs)


def _agree(first: list[float], second: list[float]) -> bool:
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(abs(a - b) <= _ROUNDING for a, b in pairs)
