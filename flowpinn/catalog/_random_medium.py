"""The medium of two materials in PINNacle's heat and wave tasks, drawn again from its seed."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from flowpinn.transfer import to_device

SEED = 20220722
PIXELS = 256


def gaussian_field() -> np.ndarray:
    """g, with amplitudes 1/|k|², zero mean and unit deviation. g[r, c] lies at (c, r) / 255."""
    real, imaginary = np.random.RandomState(SEED).standard_normal((2, PIXELS, PIXELS))
    k = np.fft.fftfreq(PIXELS, 1 / PIXELS)
    squares = k[:, None] ** 2 + k**2
    g = np.fft.ifft2((real + 1j * imaginary) * (squares > 0) / (squares + 1e-10)).real
    return (g - g.mean()) / g.std()


def two_materials(high: float, span: tuple[float, float]) -> Callable[[Tensor, Tensor], Tensor]:
    """The function on span × span that is `high` where the nearest g is positive, and else 1."""
    levels = torch.from_numpy(np.where(gaussian_field() > 0, float(high), 1.0))

    def pixel(x: Tensor) -> Tensor:
        fraction = (x - span[0]) / (span[1] - span[0])
        return (fraction * (PIXELS - 1)).round().long().clamp(0, PIXELS - 1)

    return lambda x, y: to_device(levels, x)[pixel(y), pixel(x)]
