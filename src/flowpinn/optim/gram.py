"""The symmetric product A Aᵀ, which is most of a Gauss-Newton step."""

import torch
from torch import Tensor

_BLOCK = 128


def gram(matrix: Tensor) -> Tensor:
    """A Aᵀ. torch has no symmetric product, so form one triangle in strips, for half the work."""
    size = len(matrix)
    if matrix.device.type != "cpu":
        return matrix @ matrix.T
    result = matrix.new_empty(size, size)
    for start in range(0, size, _BLOCK):
        stop = start + _BLOCK
        torch.mm(matrix[start:stop], matrix[:stop].T, out=result[start:stop, :stop])
        result[:start, start:stop] = result[start:stop, :start].T
    return result
