"""Whether a module can stand for the solution of a problem."""

import torch
from torch import Tensor, nn

from flowpinn.derivatives.derivative_set import DerivativeSet, step_down
from flowpinn.derivatives.flaws import find_flaw
from flowpinn.geometry import Stream
from flowpinn.models import Model
from flowpinn.objective.gradient_check import gradient_error
from flowpinn.objective.network import Network
from flowpinn.problem import Problem
from flowpinn.problem.interfaces import InterfaceConstraint

_POINTS = 16


@torch.no_grad()
def check_fit(problem: Problem, network: Network, smooth: bool = True) -> None:
    """Raise `ValueError` unless the module maps `(N, axes)` to `(N, fields)`, point by point
    and, if `smooth`, with the derivatives that the problem needs."""
    module = network.module
    if isinstance(module, Model):
        module.check_built_for(problem)
    if network.like.dtype not in (torch.float32, torch.float64):
        raise ValueError(f"The model is in {network.like.dtype}. Use float64 or float32.")
    if network.like.dtype == torch.float32 and any(
        isinstance(constraint, InterfaceConstraint) for constraint in network.constraints(problem)
    ):
        raise ValueError("float32 cannot tell the two sides of an interface apart. Use float64.")
    points = problem.domain.fixed_points(_POINTS, Stream.PROBE).to(network.like)
    values = _checked_output(problem, module, points)
    if network.carrier is None:
        _check_pointwise(module, points, values)
        if any(p.requires_grad for p in module.parameters()):
            if smooth:
                _check_smooth(problem, network, points[0])
            _check_gradients(problem, module, points)


def _checked_output(problem: Problem, module: nn.Module, points: Tensor) -> Tensor:
    axes, fields = problem.axes, problem.fields
    expected = (
        f"The model must map one tensor of shape (N, {len(axes)}), with columns {', '.join(axes)}, "
        f"to shape (N, {len(fields)}), with columns {', '.join(fields)}"
    )
    try:
        values = module(points)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"{expected}, but it raised: {error}") from error
    if not isinstance(values, Tensor) or values.shape != (len(points), len(fields)):
        got = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
        raise ValueError(f"{expected}, but for N = {len(points)} it returned {got}.")
    if not values.isfinite().all():
        raise ValueError("The model's output is not finite. Check its weights and its formula.")
    return values


def _check_pointwise(module: nn.Module, points: Tensor, together: Tensor) -> None:
    # Loose enough for an adaptive solver, whose points share their steps.
    tolerance = 1e-3 * together.abs().max().item()
    if not torch.allclose(module(points[::2]), together[::2], rtol=0, atol=tolerance):
        raise ValueError(
            "The model's output at a point changes with the other points or from call to call, so "
            "its derivatives would be wrong. Remove batch normalisation and dropout."
        )


def _check_gradients(problem: Problem, module: nn.Module, points: Tensor) -> None:
    needed = (index for c in problem.constraints for index in c.derivative_set.indices)
    if error := gradient_error(Network(module), points, DerivativeSet(len(problem.axes), needed)):
        raise ValueError(
            f"torch's gradients of this model's derivatives are {error:.1%} off their finite "
            "differences, so it would train wrongly. That happens with nn.LayerNorm, F.layer_norm "
            "and F.instance_norm, and with a weight that is detached. Remove it, or write a norm "
            "out as (z - z.mean(-1, keepdim=True)) / z.std(-1, keepdim=True)."
        )


def _check_smooth(problem: Problem, network: Network, through: Tensor) -> None:
    needed = {
        index for c in problem.constraints for index in c.derivative_set.indices if any(index)
    }
    for index in sorted(needed):
        lower, axis = step_down(index)
        ends = problem.domain.inner_ends(axis)
        if found := find_flaw(network.module, index, through, ends):
            names = [problem.vocabulary.spell(found[0], each) for each in (index, lower)]
            raise ValueError(
                f"The problem needs {names[0]}, but the model's {names[1]} jumps or is hidden from "
                f"autograd near {problem.domain.describe(found[1])}. Use smooth torch functions, "
                "such as tanh or sine in place of ReLU."
            )
