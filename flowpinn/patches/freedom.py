"""Whether the conditions leave a mode of the fields free, as a missing one or a resonance does.

A free mode is seldom a polynomial, so the error with which the cells follow it still holds it a
little. That tells it from a mode that is only weakly held: more degrees loosen it further.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from flowpinn.patches.factor import Factor
from flowpinn.patches.linearisation import Linearisation
from flowpinn.transfer import to_device

RIDGE = 1e-14
"""Just above rounding, so that it holds only what nothing else does."""
SUSPECT_GAIN = 100.0
"""A mode that residuals move by less than this many times their size is not worth examining."""

_LOOSENING = 2.5  # by two more degrees, which leave a mode that is truly held as it was
_FREE_GAIN = 1e12  # at which rounding is all that holds a mode
_ITERATIONS = 3  # of inverse iteration, for the loosest mode


def free_fields(
    rich: Linearisation,
    factor: Factor,
    plain: Callable[[], Linearisation],
    rng: np.random.Generator,
) -> Tensor:
    """Whether each field has a part in a free mode. `plain` gives the same with fewer degrees."""
    gains = _loosest(rich, factor, rng)
    gain = gains.max().item()
    is_free = gain >= _FREE_GAIN
    if SUSPECT_GAIN < gain < _FREE_GAIN:
        fewer = plain()
        is_free = gain > _LOOSENING * _loosest(fewer, fewer.factorised(RIDGE), rng).max().item()
    return (gains > gain / SUSPECT_GAIN) & is_free


def _loosest(linear: Linearisation, factor: Factor, rng: np.random.Generator) -> Tensor:
    """How far a unit residual moves each field, over its size, in the mode that it moves most."""
    collocation, units = linear.collocation, linear.units[:, None]
    sizes, shifts = collocation.split(linear.units)
    # A cut cell's polynomials are not orthonormal on it, so only its level counts.
    counted = ~collocation.mesh.cut[:, None, None] | (np.arange(collocation.shape[2]) == 0)
    masses = collocation.volume.shares[:, None, None] * to_device(counted, sizes) / sizes**2
    masses = collocation.vector(masses, torch.zeros_like(shifts))[:, None]
    mode = to_device(rng.normal(size=units.shape), units) * units
    for _ in range(_ITERATIONS):
        mode = factor.solve(masses * mode / (mode / units).norm())
    moves = collocation.volume.mean_square(collocation.split((mode / units)[:, 0])[0]).sqrt()
    return moves / linear.jacobian.times(mode).norm().clamp(min=1e-300)
