"""The symmetric product A Aᵀ, which is most of a Gauss-Newton step."""

from torch import Tensor

_BLOCK = 128


def gram(matrix: Tensor) -> Tensor:
    return add_gram(matrix.new_zeros(len(matrix), len(matrix)), matrix)


def add_gram(total: Tensor, matrix: Tensor) -> Tensor:
    """total += A Aᵀ. torch has no symmetric product, so form one triangle, for half the work."""
    if matrix.device.type != "cpu":
        return total.addmm_(matrix, matrix.T)
    for start in range(0, len(matrix), _BLOCK):
        stop = start + _BLOCK
        total[start:stop, :stop].addmm_(matrix[start:stop], matrix[:stop].T)
        total[:start, start:stop] = total[start:stop, :start].T
    return total
