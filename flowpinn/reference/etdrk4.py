"""Fourth-order exponential time differencing (Cox and Matthews, 2002) for v' = L v + N(v)."""

import math
from collections.abc import Callable

import numpy as np

_TAYLOR_TERMS = 20


def phi(order: int, z: np.ndarray) -> np.ndarray:
    """φ_k(z) = Σ_j z^j / (j + k)!. Near zero the closed form cancels, so the series is summed."""
    small = np.abs(z) < 1
    near, far = np.where(small, z, 0), np.where(small, 1, z)
    series = np.polyval([1 / math.factorial(j + order) for j in range(_TAYLOR_TERMS)][::-1], near)
    closed = np.exp(far)
    for k in range(order):
        closed = (closed - 1 / math.factorial(k)) / far
    return np.where(small, series, closed)


class ETDRK4:
    """Fourth-order exponential time differencing for u_t = L u + N(u).

    Steps of one size for a diagonal L, which is treated exactly.
    """

    def __init__(
        self, linear: np.ndarray, nonlinear: Callable[[np.ndarray], np.ndarray], step: float
    ) -> None:
        z = step * linear
        phi1, phi2, phi3 = (step * phi(order, z) for order in (1, 2, 3))
        self._nonlinear = nonlinear
        self._whole, self._half, self._halfway = np.exp(z), np.exp(z / 2), step / 2 * phi(1, z / 2)
        self._weights = (phi1 - 3 * phi2 + 4 * phi3, 2 * phi2 - 4 * phi3, 4 * phi3 - phi2)

    def __call__(self, v: np.ndarray) -> np.ndarray:
        at_v = self._nonlinear(v)
        a = self._half * v + self._halfway * at_v
        at_a = self._nonlinear(a)
        at_b = self._nonlinear(self._half * v + self._halfway * at_a)
        at_c = self._nonlinear(self._half * a + self._halfway * (2 * at_b - at_v))
        first, middle, last = self._weights
        return self._whole * v + first * at_v + middle * (at_a + at_b) + last * at_c
