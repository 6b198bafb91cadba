"""Handing numbers to a GPU without waiting for the work that it has queued."""

import torch
from torch import Tensor


def sent(values: object, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The values on the device of `like`, in `dtype` or else in its precision."""
    if isinstance(values, Tensor) and like.is_cpu:
        values = values.cpu()  # before any change to float64, which Apple's GPUs lack
    tensor = torch.as_tensor(values, dtype=dtype or like.dtype)
    # In the other direction, the host could read the copy before it had arrived.
    return tensor.to(like.device, non_blocking=like.is_cuda)
