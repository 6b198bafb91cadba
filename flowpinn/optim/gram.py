"""The symmetric product A Aᵀ, which is most of a Gauss-Newton step."""

from torch import Tensor

_SMALLEST_SPLIT = 160


def gram(matrix: Tensor) -> Tensor:
    return add_gram(matrix.new_zeros(len(matrix), len(matrix)), matrix)


def add_gram(total: Tensor, matrix: Tensor) -> Tensor:
    """total += A Aᵀ. torch has no symmetric product, so form one triangle, for half the work."""
    if matrix.device.type != "cpu" or len(matrix) < _SMALLEST_SPLIT:
        return total.addmm_(matrix, matrix.T)
    half = len(matrix) // 48 * 24  # BLAS works in tiles whose sizes divide 24
    add_gram(total[:half, :half], matrix[:half])
    add_gram(total[half:, half:], matrix[half:])
    total[:half, half:] = total[half:, :half].addmm_(matrix[half:], matrix[:half].T).T
    return total
