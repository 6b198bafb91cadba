"""The residuals that train a `SequenceNetwork`."""

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import END, START, TIME, Sample
from flowpinn.models import SequenceNetwork
from flowpinn.objective.network import Network
from flowpinn.problem import Constraint, Soft


def member_residuals(
    model: SequenceNetwork, network: Network, constraint: Constraint, sample: Sample
) -> dict[str, Tensor]:
    """Each term's residuals `(members, N)`, with every member at its own time.

    What is given at one time, such as an initial velocity, binds member 0 alone.
    """
    at_one_time = isinstance(constraint, Soft) or bool({START, END} & {*constraint.region})
    streams = network.derivatives_for(constraint)
    stacks = model.member_derivatives(sample.points, streams).unbind(dim=1)
    later = [Sample(points, sample.normals) for points in model.member_points(sample.points)[1:]]
    samples = [sample] if at_one_time else [sample, *later]
    members = [
        constraint.residuals(network.state_of(each, streams, stack))
        for each, stack in zip(samples, stacks, strict=False)
    ]
    return {term: torch.stack([member[term] for member in members]) for term in members[0]}


def misalignment(model: SequenceNetwork, equation: Constraint, points: Tensor) -> Tensor:
    """mean (u_j(t + Δ) - u_{j+1}(t))², over the points whose t + Δ is within the problem."""
    axes, next_points = equation.domain.axes, model.member_points(points)[1]
    end, half_step = equation.domain.bounds[TIME][1], model.offsets[1].max() / 2
    kept = next_points[:, axes.index(TIME)] < end + half_step
    now, then = (
        model.member_derivatives(each[kept], DerivativeSet(len(axes)))[0]
        for each in (points, next_points)
    )
    gaps = then[:-1] - now[1:]
    return gaps.square().sum() / max(gaps.numel(), 1)
