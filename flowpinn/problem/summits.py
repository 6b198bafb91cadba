"""Points on the narrow peaks of a condition, which a sample would pass by.

A Gaussian pulse is nothing but rounding six widths from its centre. Its exponent, though, is
smooth and wide, and leads there from anywhere. So do the arguments of a pair of steps.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from flowpinn.errors import FunctionError
from flowpinn.geometry import Sample
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.given import flat_state
from flowpinn.problem.symbols import Coordinate

_SHORT_TAILED = {"exp", "exp2", "cosh", "tanh", "sigmoid", "special_expit", "erf", "erfc"}
_SHORT_TAILED |= {"special_erf", "special_erfc", "special_ndtr"}
_TAIL = 8.0  # at a larger argument, such a function is within 1e-3 of its limit
_FLANK = 20.0  # and past this one, within 1e-8
_STARTS, _MOST_STARTS = 16, 1024  # the nearest points of each peak, and of all together
_STEPS = 40  # of Newton's method, which only halves the distance to the top of a Gaussian
_NUDGE = 1e-8  # of an axis, for differences


class _Arguments(TorchFunctionMode):
    """Collects the arguments `(N, K)` of short-tailed functions, where they go point by point."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.found = [torch.empty(count, 0, dtype=torch.float64)]

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        count = len(self.found[0])
        if getattr(function, "__name__", "") in _SHORT_TAILED and args:
            argument = args[0].as_subclass(Tensor)
            if argument.shape[:1] == (count,):
                self.found.append(argument.detach().cpu().double().reshape(count, -1))
        return function(*args, **(kwargs or {}))


def summits(constraint: Constraint, sample: Sample, levels: Tensor) -> Sample:
    """Copies of some points of a sample, moved onto the peaks that few of them meet.

    The fields are constant at their `levels`. On a wall, points move only along a flat one.
    """

    def arguments(at: Sample) -> Tensor:
        with _Arguments(len(at.points)) as mode:
            constraint.residuals(flat_state(at, constraint.derivative_set, levels))
        return torch.cat(mode.found, dim=1).nan_to_num(torch.inf)

    symbols = (symbol for each in constraint.functions for symbol in each.symbols.values())
    if len(sample.points) > _STARTS and any(isinstance(each, Coordinate) for each in symbols):
        with suppress(FunctionError):  # it may refuse a point that is nudged out of the domain
            sizes, nearest = arguments(sample).abs().topk(_STARTS, dim=0, largest=False)
            columns = ((sizes[-1] > _TAIL) & (sizes[0] < sizes[-1])).nonzero()[:, 0]
            rows = nearest[:, columns].flatten()[:_MOST_STARTS]
            if len(rows):
                own = torch.arange(len(rows)), columns.repeat(_STARTS)[: len(rows)]
                return _climbed(constraint, sample[rows], lambda at: arguments(at)[own])
    return sample[:0]


def _climbed(constraint: Constraint, start: Sample, argument: Callable[[Sample], Tensor]) -> Sample:
    """Step towards the zero of each point's argument, and keep every step on the peak's flank.

    A cell beside the top may hold only some of that flank.
    """
    domain, (points, normals) = constraint.domain, (start.points, start.normals)
    nudges, values = _NUDGE * domain.half_widths, argument(start)
    shares, trail = torch.ones_like(values), [start[:0]]
    for _ in range(_STEPS):
        if not (is_far := (values.abs() > 1) & (shares > 1e-3)).any():
            break
        nudged = (argument(Sample(points + nudge, normals)) for nudge in nudges.diag())
        slopes = torch.stack([each - values for each in nudged], dim=1) * (normals == 0)
        steps = (shares * values / slopes.square().sum(dim=1))[:, None] * slopes * nudges
        moved = points - steps.nan_to_num(0, 0, 0)
        moved = moved.where(constraint.admits(moved)[:, None], points)
        reached = argument(Sample(moved, normals))
        gains = is_far & (reached.abs() < values.abs())
        points, values = moved.where(gains[:, None], points), reached.where(gains, values)
        shares = torch.where(gains, 1, shares / 4)
        trail.append(Sample(points, normals)[gains & (values.abs() <= _FLANK)])
    return Sample.join(trail)
