"""How a network follows a small change of its problem, from the factor of the verdict's step."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from flowpinn.errors import ConvergenceWarning, ProblemError
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.models import HardConstraints, Windowed
from flowpinn.objective.chunked import CHUNK_ENTRIES
from flowpinn.objective.network import Network
from flowpinn.objective.objective import Batch, Objective
from flowpinn.objective.sensitivity import REACH, Tall, on_cpu, standardised
from flowpinn.objective.surrogate import SurrogateJacobian
from flowpinn.objective.variations import FlowVariations
from flowpinn.problem import Problem
from flowpinn.problem.neighbours import Neighbours, counterpart
from flowpinn.verdict import ResidualMonitor

_MOST_LEFT = 3e-3  # of the change in the residuals, that the tangents may fail to undo


def response(problem: Problem, network: Network, changes: Sequence[Neighbours]) -> FlowVariations:
    """One variation for each change: δ = -J⁺ ∂r/∂p."""
    if isinstance(network.module, Windowed):
        raise ProblemError(
            "A solution in time windows has no gradient. Solve it without windows, or on patches."
        )
    network = network.for_a_verdict
    readings = ResidualMonitor(problem, network, Stream.VERDICT, 0).read()
    # Values that are built in cannot follow their conditions, but those of a stand-in can.
    is_hard = any(isinstance(part, HardConstraints) for part in network.module.modules())
    is_own = network.shows_own_errors and not is_hard
    tangents = network if is_own else SurrogateJacobian(problem, network, readings)
    sampler, size = Sampler(random_stream(Stream.SENSITIVITY)), tangents.size
    objective, batch = standardised(problem, tangents, readings, sampler)
    actual = replace(objective, network=network)
    # As large as the residuals, for which the reach of the weights is meant.
    units = torch.tensor([each.size for each in changes]).double() * max(readings.largest, 1e-8)
    tall = Tall(torch.eye(size, size + len(changes), dtype=torch.float64) / REACH)
    for _, _, chunk in objective.chunks(batch, CHUNK_ENTRIES):
        slopes = torch.stack([each.slope(partial(_under, actual, chunk)) for each in changes], 1)
        tall.add(torch.cat([on_cpu(objective.linearise(chunk)[1]), on_cpu(slopes) * units], dim=1))
    own, right = tall.triangle().tensor_split([size], dim=1)
    if not (left := right[size:].norm(dim=0) / right.norm(dim=0)).nan_to_num(0).max() <= _MOST_LEFT:
        warnings.warn(
            f"The gradient is rough: this model leaves {left.max():.0e} of the change in its "
            "conditions unmet. Train it further, or solve on patches.",
            ConvergenceWarning,
            stacklevel=5,
        )
    steps = torch.linalg.solve_triangular(own[:size], right[:size], upper=True)
    return FlowVariations.of(tangents, -steps / units)


@torch.no_grad()
def _under(objective: Objective, chunk: Batch, other: Problem) -> Tensor:
    samples = {counterpart(c, other): sample for c, sample in chunk.samples.items()}
    return objective.vector(replace(chunk, samples=samples))
