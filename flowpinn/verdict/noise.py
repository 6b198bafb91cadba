"""Telling the noise in observations from a misfit of the model."""

import math

import numpy as np
import scipy
import torch
from torch import Tensor

from flowpinn.problem import rms

FEWEST = 20  # observations from which noise can be recognised
_LOUDEST = 0.2  # of the field's spread; more is taken for noise only if the user says so
_MARGIN = 4.0  # standard deviations, so that pure noise is next to never taken for a misfit


def split_noise(
    misfits: Tensor, places: Tensor, stated: float | None, spread: float
) -> tuple[float, float]:
    """The deviation of the noise in `(N,)` misfits, and of the part that it cannot explain.

    Unless it is stated, noise is what differs between nearest neighbours among `places`.
    """
    count, total = len(misfits), rms(misfits).item()
    if stated is not None:
        allowed = stated * (1.1 + _MARGIN / math.sqrt(2 * count))
        return stated, math.sqrt(max(total**2 - allowed**2, 0))
    if count < FEWEST or not 0 < total < _LOUDEST * spread:
        return 0.0, total
    coordinates = places.cpu().numpy()
    nearest = np.asarray(scipy.spatial.KDTree(coordinates).query(coordinates, k=2)[1])
    # Where a place is repeated, a point need not be its own nearest.
    others = np.where(nearest[:, 0] == np.arange(count), nearest[:, 1], nearest[:, 0])
    noise = rms(misfits - misfits[torch.from_numpy(others)]).item() / math.sqrt(2)
    correlation = 1 - (noise / total) ** 2
    if correlation < min(_MARGIN * math.sqrt(2 / count), 0.75):
        return total, 0.0
    return noise, total * math.sqrt(correlation)
