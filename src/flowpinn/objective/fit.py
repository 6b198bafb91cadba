"""Whether a module can stand for the solution of a problem."""

import torch
from torch import Tensor

from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.models import Model
from flowpinn.objective.network import Network
from flowpinn.problem import Problem

_POINTS = 16


@torch.no_grad()
def check_fit(problem: Problem, network: Network) -> None:
    """Raise `ValueError` unless the module maps `(N, axes)` to `(N, fields)` point by point."""
    module, axes, fields = network.module, problem.axes, tuple(problem.fields)
    if isinstance(module, Model) and (module.axes, module.fields) != (axes, fields):
        raise ValueError(
            f"The model maps {module.axes} to {module.fields}, but the problem has axes {axes} "
            f"and fields {fields}. Build the model from this problem."
        )
    if network.like.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"The model is in {network.like.dtype}. Use float64 or float32.")
    sampler = Sampler(random_stream(Stream.PROBE))
    points = problem.domain.sample((), _POINTS, sampler).points.to(network.like)
    expected = (
        f"The model must map shape (N, {len(axes)}), with columns {', '.join(axes)}, "
        f"to shape (N, {len(fields)}), with columns {', '.join(fields)}"
    )
    try:
        together = module(points)
    except RuntimeError as error:
        raise ValueError(f"{expected}, but it raised: {error}") from error
    if not isinstance(together, Tensor) or together.shape != (_POINTS, len(fields)):
        got = tuple(together.shape) if isinstance(together, Tensor) else type(together).__name__
        raise ValueError(f"{expected}, but for N = {_POINTS} it returned {got}.")
    if not together.isfinite().all():
        raise ValueError("The model's output is not finite. Check its weights and its formula.")
    if isinstance(module, Model) and module.carries_derivatives:
        return
    # Loose enough for an adaptive solver, whose points share their steps.
    tolerance = 1e-3 * together.abs().max().item()
    if not torch.allclose(module(points[::2]), together[::2], rtol=0, atol=tolerance):
        raise ValueError(
            "The model's output at a point changes with the other points or from call to call, so "
            "its derivatives would be wrong. Remove batch normalisation and dropout."
        )
