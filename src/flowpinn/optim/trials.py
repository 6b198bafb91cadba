"""What a line search is shown of a trial that went wrong."""

import torch
from torch import Tensor


def tamed(loss: float, gradient: Tensor, usual: float) -> tuple[float, Tensor]:
    """The trial's loss and gradient, or a high plateau if they are not finite or far over `usual`.

    A line search would accept NaN; from a plateau it backs off.
    """
    if loss < 1e8 * usual and gradient.isfinite().all():
        return loss, gradient
    return 1e3 * usual, torch.zeros_like(gradient)
