"""Five of the catalogue's problems, stated so that any library can take them up.

`xp` is torch or jax.numpy, and `d(field, i, j)` is a field's derivative i times by t and j by x.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Equation:
    """Periodic in x, unless the ends are `cold`. Time runs from 0 to `end`."""

    end: float
    span: tuple[float, float]
    residuals: Callable
    start: Callable
    fields: int = 1
    cold: bool = False


def _schrodinger(d):
    u, v = d(0, 0, 0), d(1, 0, 0)
    density = u**2 + v**2
    return [d(0, 1, 0) + d(1, 0, 2) + density * v, d(1, 1, 0) - d(0, 0, 2) - density * u]


EQUATIONS = {
    "heat": Equation(
        1.0,
        (0.0, 1.0),
        lambda d: [d(0, 1, 0) - 0.1 * d(0, 0, 2)],
        lambda xp, x: [xp.sin(math.pi * x)],
        cold=True,
    ),
    "convection": Equation(
        1.0,
        (0.0, 2 * math.pi),
        lambda d: [d(0, 1, 0) + 50 * d(0, 0, 1)],
        lambda xp, x: [xp.sin(x)],
    ),
    "allen_cahn_case2": Equation(
        1.0,
        (-1.0, 1.0),
        lambda d: [d(0, 1, 0) - 1e-3 * d(0, 0, 2) + 4 * (d(0, 0, 0) ** 3 - d(0, 0, 0))],
        lambda xp, x: [x**2 * xp.sin(2 * math.pi * x)],
    ),
    "schrodinger": Equation(
        2.0,
        (-math.pi, math.pi),
        _schrodinger,
        lambda xp, x: [2 / (2 - math.sqrt(2) * xp.cos(x)) - 1, 0 * x],
        fields=2,
    ),
    "kuramoto_sivashinsky": Equation(
        20.0,
        (0.0, 32 * math.pi),
        lambda d: [d(0, 1, 0) + d(0, 0, 0) * d(0, 0, 1) + d(0, 0, 2) + d(0, 0, 4)],
        lambda xp, x: [xp.cos(x / 16) * (1 + xp.sin((x - 1) / 16))],
    ),
}
