"""What solids share when they classify points in torch, so that a program can hold the test."""

from collections.abc import Mapping
from typing import TypeAlias

from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

TensorColumns: TypeAlias = Mapping[str, Tensor]
"""The coordinates `(N,)` of some points by axis, in float64."""


class UntraceableSolid(Exception):
    """A solid that can classify points only in NumPy."""


def is_traced() -> bool:
    """Whether the operations of torch are being recorded, in which case NumPy's would be lost."""
    return is_in_torch_dispatch_mode()


def traced_overlap_of(meets: Tensor, within: Tensor) -> Tensor:
    """1 for a box `within` a set, -1 for one that does not meet it, and otherwise 0."""
    return meets.long() + within.long() - 1
