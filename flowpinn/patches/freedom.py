"""Whether the conditions leave a mode of the fields free, as a missing one or a resonance does.

A free mode is seldom a polynomial, so the error with which the cells follow it still holds it a
little. That tells it from a mode that is only weakly held: more degrees loosen it further.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowpinn.patches.factor import Factor
from flowpinn.patches.linearisation import Linearisation
from flowpinn.transfer import to_device

RIDGE = 1e-14
"""Just above rounding, so that it holds only what nothing else does."""

# A gain is how many times its size a residual moves a mode. Past the first, the mode is worth
# examining. Past the second, Cholesky's method may have lost it, and its pivots need not show that.
# At the third, rounding is all that holds it.
_SUSPECT_GAIN, _DOUBTFUL_GAIN, _FREE_GAIN = 100.0, 1e6, 1e12
_LOOSENING = 2.5  # by two more degrees, which leave a mode that is truly held as it was
_ITERATIONS = 3  # of inverse iteration, for the loosest mode


class Loosest(NamedTuple):
    """The loosest mode: how far a unit residual moves each field in it, and its `heads`.

    Those are scaled so that the field which moves most does so by its size.
    """

    gains: Tensor
    heads: Tensor


def sound_factor(linear: Linearisation, rng: np.random.Generator) -> tuple[Factor, Loosest]:
    """A factor that holds even the loosest mode, and that mode."""
    factor = linear.factorised(RIDGE)
    loosest = _loosest(linear, factor, rng)
    if not loosest.gains.max() < _DOUBTFUL_GAIN and not factor.is_orthogonal:
        del factor  # two at once would not fit in the memory
        factor = linear.factorised(RIDGE, orthogonal=True)
        loosest = _loosest(linear, factor, rng)
    return factor, loosest


def free_fields(
    gains: Tensor, plain: Callable[[], Linearisation], rng: np.random.Generator
) -> Tensor:
    """Whether each field is in a free mode, given the same problem in `plain` fewer degrees."""
    gain = gains.max().item()
    is_free = gain >= _FREE_GAIN
    if _SUSPECT_GAIN < gain < _FREE_GAIN:
        is_free = gain > _LOOSENING * sound_factor(plain(), rng)[1].gains.max().item()
    return (gains > gain / _SUSPECT_GAIN) & is_free


def _loosest(linear: Linearisation, factor: Factor, rng: np.random.Generator) -> Loosest:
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
        gains = moves / linear.jacobian.times(mode).norm().clamp(min=1e-300)
        if gains.max() < _SUSPECT_GAIN / 10:  # a looser mode would already have taken over
            break
    return Loosest(gains, collocation.split(mode[:, 0])[0] / moves.max())
