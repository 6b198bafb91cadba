"""How fast waves grow or decay under the linearised equations, with their coefficients frozen."""

import math
from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from flowpinn.geometry import TIME, Domain

Coefficients = tuple[NDArray[np.int_], NDArray[np.float64]]
"""One equation: its derivatives `(streams, axes)`, and their factors `(streams, fields)`."""


def growth_rates(
    domain: Domain, equations: Sequence[Coefficients], half_waves: Sequence[int]
) -> list[float]:
    """Re λ of the solutions e^{λt + iξx}, for so many half waves across each axis of space.

    None are found unless there are as many equations as fields.
    """
    time, count = domain.axes.index(TIME), len(equations)
    order = max((orders[:, time].max() for orders, _ in equations), default=0)
    if not order or count != equations[0][1].shape[1]:
        return []
    rates, size = [], order * count
    for wave in _waves(domain, half_waves):
        # Σ Aₖ λᵏ v = 0 is a pencil in (v, λv, …), whose last rows hold the equations.
        symbol = np.zeros((count, order + 1, count), complex)
        for row, (orders, factors) in zip(symbol, equations, strict=True):
            np.add.at(row, orders[:, time], (wave**orders).prod(axis=1)[:, None] * factors)
        symbol = np.nan_to_num(symbol).reshape(count, -1)
        steady, changing = np.eye(size, k=count, dtype=complex), np.eye(size, dtype=complex)
        steady[-count:], changing[-count:, -count:] = -symbol[:, :size], symbol[:, size:]
        roots = scipy.linalg.eigvals(steady, changing, check_finite=False)
        rates += roots.real[np.isfinite(roots)].tolist()
    return rates


def _waves(domain: Domain, half_waves: Sequence[int]) -> list[NDArray[np.complex128]]:
    """The factor by which a derivative along each axis multiplies a wave, with 1 for time."""
    still = np.array([axis == TIME for axis in domain.axes], complex)
    steps = np.diag(0.5j * math.pi / domain.half_widths.numpy())
    across = (steps[domain.axes.index(axis)] for axis in domain.space_axes)
    return [still + count * step for step in across for count in half_waves] or [still]
