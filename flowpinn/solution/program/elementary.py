"""The functions that ONNX or its runtime lacks in float64, in terms of those that it has."""

import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import scipy
import torch
from numpy.polynomial import Chebyshev, Polynomial
from torch import Tensor

# For this k, (1 + 2x) exp(x²) erfc x is nearly flat in (x - k) / (x + k), and a polynomial of this
# degree follows it to rounding.
_ERFC_SHIFT, _ERFC_DEGREE = 3.75, 24
_ERFC_ZERO = 30.0  # from here on erfc underflows
_ANGLE_STEPS = 3  # each cubes an error that starts under 0.34


def _erfc(x: Tensor) -> Tensor:
    def flat(t: Any) -> Any:
        return (1 + 2 * (at := _ERFC_SHIFT * (1 + t) / (1 - t))) * scipy.special.erfcx(at)

    size = x.abs().clamp(max=_ERFC_ZERO)
    t, total = (size - _ERFC_SHIFT) / (size + _ERFC_SHIFT), torch.zeros_like(x)
    series = Chebyshev.interpolate(flat, _ERFC_DEGREE).convert(kind=Polynomial)
    for coefficient in np.flip(series.coef).tolist():
        total = total * t + coefficient
    tail = total * torch.exp(-size * size) / (1 + 2 * size)
    return torch.where(x < 0, 2 - tail, tail)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """A rough angle, to which the sine of what it lacks is added again and again."""
    length = torch.hypot(x, y)
    cosine, sine = (x / length).where(length != 0, 1), (y / length).where(length != 0, 0)
    angle = (1 - cosine) * math.pi / 2
    angle = torch.where(y < 0, -angle, angle)
    for _ in range(_ANGLE_STEPS):
        angle = angle + sine * angle.cos() - cosine * angle.sin()
    return angle


def _atan(x: Tensor) -> Tensor:
    largest = 1 / torch.finfo(x.dtype).eps  # beyond which the angle is right to rounding
    return _atan2(x.clamp(-largest, largest), torch.ones_like(x))


def _expm1(x: Tensor) -> Tensor:
    """Near zero, e^x - 1 = tanh(x / 2) (e^x + 1) loses no digits."""
    return torch.tanh(x / 2) * (x.exp() + 1)


def _log1p(x: Tensor) -> Tensor:
    """The logarithm of the rounded sum, corrected by its slope for what was rounded away."""
    total = 1 + x
    return total.log() + ((x - (total - 1)) / total).nan_to_num(0, 0, 0)


ELEMENTARY: Mapping[str, Callable[..., Any]] = MappingProxyType(
    {
        "ne": lambda a, b: ~(a == b),
        "rsqrt": lambda x: x.sqrt().reciprocal(),
        "hypot": lambda x, y: (x * x + y * y).sqrt(),
        # The runtime would fuse x · Sigmoid(x) into a kernel that it has only in float32.
        "sigmoid": lambda x: (1 + torch.exp(-x)).reciprocal(),
        "expm1": _expm1,
        "exp2": lambda x: torch.exp(x * math.log(2)),
        "log1p": _log1p,
        "log2": lambda x: x.log() / math.log(2),
        "log10": lambda x: x.log() / math.log(10),
        "cos": lambda x: 1 - 2 * torch.sin(x / 2).square(),  # most runtimes lack it in float64
        "tan": lambda x: x.sin() / x.cos(),
        "sinh": lambda x: (_expm1(x) - _expm1(-x)) / 2,
        "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
        "atan": _atan,
        "atan2": _atan2,
        "asin": lambda x: _atan2(x, ((1 - x) * (1 + x)).sqrt()),
        "acos": lambda x: _atan2(((1 - x) * (1 + x)).sqrt(), x),
        "asinh": lambda x: x.sign() * _log1p(x.abs() + x * x / (1 + (1 + x * x).sqrt())),
        "acosh": lambda x: (x + ((x - 1) * (x + 1)).sqrt()).log(),
        "atanh": lambda x: (_log1p(x) - _log1p(-x)) / 2,
        "erf": lambda x: 1 - _erfc(x),
        "erfc": _erfc,
    }
)
