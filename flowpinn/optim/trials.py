"""Line searches, and what they are shown of a trial that went wrong."""

import math
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

_Slope = TypeVar("_Slope", float, Tensor)

_EVALUATIONS = 25


def clipped(loss: float, slope: _Slope, usual: float) -> tuple[float, _Slope]:
    """The trial's loss and slope, or a high plateau if they are not finite or far over `usual`.

    A line search would accept NaN; from a plateau it backs off.
    """
    is_finite = slope.isfinite().all() if isinstance(slope, Tensor) else math.isfinite(slope)
    if loss < 1e8 * usual and is_finite:
        return loss, slope
    return 1e3 * usual, torch.zeros_like(slope) if isinstance(slope, Tensor) else 0.0


def wolfe_length(trial: Callable[[float], tuple[float, float]], slope: float) -> float:
    """A length near 1 that meets the strong Wolfe conditions, or else the best that was tried.

    `trial(length)` is the change of the loss there and its slope; at 0 that is `slope` < 0.
    """
    # torch offers its search only as part of L-BFGS, whose first trial on a slope of -1 is 1.
    length = torch.zeros(1, dtype=torch.float64)
    search = torch.optim.LBFGS(
        [length],
        max_iter=1,
        max_eval=_EVALUATIONS,  # the default would leave the search no retries
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def closure() -> float:
        change, incline = trial(length.item()) if length else (0, slope)
        length.grad = torch.full_like(length, incline / -slope)
        return change / -slope

    search.step(closure)
    return length.item()
