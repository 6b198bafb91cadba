"""Finding where autograd's derivative is not the true one.

If a function's slope jumps, or part of it is hidden from autograd, a residual can vanish at every
point without the equation holding.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from flowpinn.derivatives.derivative_set import DerivativeSet, MultiIndex, step_down
from flowpinn.derivatives.nested import nested_derivatives

_NODES = 1024


def find_flaw(
    function: Callable[[Tensor], Tensor],
    index: MultiIndex,
    through: Tensor,
    ends: tuple[float, float],
) -> tuple[int, Tensor] | None:
    """An output and a point at which ∂^index fails to integrate to the derivative below it.

    The search runs along a line, through a point and between two ends of the axis on which the two
    derivatives differ. A steep but smooth stretch is told apart by looking at it more closely.
    """
    lower, axis = step_down(index)
    derivative_set = DerivativeSet(len(index), [index])

    def mismatches(low: float, high: float) -> tuple[Tensor, Tensor, Tensor]:
        line = through.repeat(_NODES, 1)
        line[:, axis] = torch.linspace(low, high, _NODES, dtype=torch.float64).to(line)
        stack = nested_derivatives(function, line, derivative_set).detach()
        below, slope = stack[derivative_set.stream[lower]], stack[-1]
        integrals = (slope[1:] + slope[:-1]) / 2 * line[:, axis, None].diff(dim=0)
        precision = torch.finfo(line.dtype).eps
        spread = below.amax(dim=0) - below.amin(dim=0)
        noise = 1e-6 * spread + 1000 * precision * below.abs().amax(dim=0)
        return line, (below.diff(dim=0) - integrals).nan_to_num(torch.inf), noise.nan_to_num(0, 0)

    line, missed, noise = mismatches(*ends)
    for output, (worst, at) in enumerate(zip(*missed.abs().max(dim=0), strict=True)):
        if worst > noise[output]:
            closer = mismatches(line[at, axis].item(), line[at + 1, axis].item())[1]
            if not closer[:, output].sum().abs() < worst / 2:
                return output, line[at]
    return None
