"""Moving numbers to the device on which they are needed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def as_tensor(values: Any) -> Tensor:
    """A tensor as it is, or else numbers, lists or an array in float64, which it may share."""
    if isinstance(values, Tensor):
        return values
    array = np.asarray(values, np.float64, order="C")
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def to_device(values: object, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The values on the device of `like`, in `dtype` or else in its precision.

    It does not wait for the work that a GPU has queued.
    """
    if isinstance(values, Tensor) and like.is_cpu:
        values = values.cpu()  # before any change to float64, which Apple's GPUs lack
    tensor = torch.as_tensor(values, dtype=dtype or like.dtype)
    # In the other direction, the host could read the copy before it had arrived.
    return tensor.to(like.device, non_blocking=like.is_cuda)


class OnOneDevice(TorchFunctionMode):
    """Within it, an operation on tensors of several devices takes them all to one first."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        operands = [*args, *kwargs.values()]
        operands += [each for part in operands if isinstance(part, list | tuple) for each in part]
        devices = {operand.device for operand in operands if isinstance(operand, Tensor)}
        if len(devices) > 1:
            args, kwargs = self._moved(args), {k: self._moved(v) for k, v in kwargs.items()}
        return function(*args, **kwargs)

    def _moved(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._moved, value))
        return value.to(self._device) if isinstance(value, Tensor) else value
