"""Four of NIST's problems for adaptive refinement, with their milder parameters.

The set is W. F. Mitchell's: Appl. Math. Comput. 220, 2013.
"""

import math

import torch
from torch import cos, exp, sin

import flowpinn as fp


def _on_the_unit_square(balance, exact):
    return fp.Problem(
        fp.Box(x=(0, 1), y=(0, 1)),
        ["u"],
        {"balance": fp.Equation(balance), "walls": fp.Dirichlet("boundary", u=exact)},
        reference=exact,
    )


def nist_analytic():
    """Poisson's equation for a polynomial of degree 20 along each axis."""

    def arches(x, y):
        return 4 * x * (1 - x), 4 * y * (1 - y)

    def source(x, y):
        a, b = arches(x, y)
        return (a * b) ** 8 * (b**2 * (1440 - 1520 * a) + a**2 * (1440 - 1520 * b))

    return _on_the_unit_square(
        lambda x, y, lap_u: lap_u - source(x, y), lambda x, y: math.prod(arches(x, y)) ** 10
    )


def nist_peak():
    """Poisson's equation for a bell in the middle, a twentieth of the square wide."""

    def exponent(x, y):
        return -1000 * ((x - 0.5) ** 2 + (y - 0.5) ** 2)

    def exact(x, y):
        return exp(exponent(x, y))

    return _on_the_unit_square(
        lambda x, y, lap_u: lap_u + 4000 * (1 + exponent(x, y)) * exact(x, y), exact
    )


def nist_wave_front():
    """Poisson's equation for a step along an arc, whose centre is just outside a corner."""

    def radius(x, y):
        return torch.hypot(x + 0.05, y + 0.05)

    def source(r):
        return 20 * (197 - 400 * r**2) / (r * (1 + (20 * r - 14) ** 2) ** 2)

    return _on_the_unit_square(
        lambda x, y, lap_u: lap_u - source(radius(x, y)),
        lambda x, y: torch.atan(20 * radius(x, y) - 14),
    )


def nist_oscillatory():
    """A Helmholtz equation whose five waves crowd into a corner, where the source is infinite."""

    def phase(x, y):
        return 1 / (0.1 / math.pi + torch.hypot(x, y))

    def balance(x, y, u, lap_u):
        k = phase(x, y)
        return lap_u + k**4 * u + (k**2 / torch.hypot(x, y) - 2 * k**3) * cos(k)

    return _on_the_unit_square(balance, lambda x, y: sin(phase(x, y)))
