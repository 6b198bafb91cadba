"""NIST's harder problems for adaptive refinement: singular points, thin layers and steep fronts.

The set is W. F. Mitchell's: Appl. Math. Comput. 220, 2013.
"""

import math

import torch
from torch import cos, exp, sin

import flowpinn as fp

_UNIT, _SQUARE = fp.Box(x=(0, 1), y=(0, 1)), fp.Box(x=(-1, 1), y=(-1, 1))
_ELBOW = _SQUARE - fp.Box(x=(0, 1), y=(-1, 0))


def _held(shape, law, exact):
    conditions = {"law": law, "walls": fp.Dirichlet("boundary", u=exact)}
    return fp.Problem(shape, ["u"], conditions, reference=exact)


def _poisson(shape, *parts):
    """Each part gives one term of the solution, and its Laplacian."""
    law = fp.Equation(lambda x, y, lap_u: lap_u - sum(part(x, y)[1] for part in parts))
    return _held(shape, law, lambda x, y: sum(part(x, y)[0] for part in parts))


def _wedge(opening):
    """The harmonic function that vanishes on both sides of a corner of that many half turns."""

    def part(x, y):
        angle = torch.atan2(y, x)
        angle = torch.where(angle < (opening / 2 - 1) * math.pi, angle + 2 * math.pi, angle)
        return torch.hypot(x, y) ** (1 / opening) * sin(angle / opening), 0

    return part


def _bell(rate, a, b):
    def part(x, y):
        square = (x - a) ** 2 + (y - b) ** 2
        return exp(-rate * square), 4 * rate * (rate * square - 1) * exp(-rate * square)

    return part


def _ring(rate, a, b, radius):
    def part(x, y):
        r = torch.hypot(x - a, y - b)
        depth = rate * (r - radius)
        return depth.atan(), rate / (1 + depth**2) * (1 / r - 2 * rate * depth / (1 + depth**2))

    return part


def nist_corner():
    """r^(2/3) in an L."""
    return _poisson(_ELBOW, _wedge(1.5))


def nist_slit():
    """√r at the tip of a slit."""
    return _poisson(_SQUARE - fp.Slit(x=(0, 1), y=0), _wedge(2))


def nist_sharp_peak():
    """A bell that is 0.003 wide."""
    return _poisson(_UNIT, _bell(1e5, 0.51, 0.117))


def nist_steep_front():
    """A circular front that is 0.001 thick."""
    return _poisson(_UNIT, _ring(1000, -0.05, -0.05, 0.7))


def nist_boundary_line():
    """x^0.6, which is singular all along one wall."""
    return _poisson(_UNIT, lambda x, y: (x**0.6, -0.24 * x**-1.4))


def nist_multiple():
    """A corner, a front through it, a peak on the front, and a layer."""
    return _poisson(
        _ELBOW,
        _wedge(1.5),
        _ring(200, 0, -0.75, 0.75),
        _bell(1000, -math.sqrt(5) / 4, -0.25),
        lambda x, y: (exp(-100 * (1 + y)), 1e4 * exp(-100 * (1 + y))),
    )


def nist_boundary_layer():
    """Two outflow layers that are 0.001 thick."""
    thickness = 1e-3

    def exact(x, y):
        return torch.expm1((x - 1) / thickness) * torch.expm1((y - 1) / thickness) * waves(x, y)[0]

    def waves(x, y):
        return cos(math.pi * (x + y)), -math.pi * sin(math.pi * (x + y))

    def balance(x, y, u_x, u_y, lap_u):
        (wave, slope), a, b = waves(x, y), exp((x - 1) / thickness), exp((y - 1) / thickness)
        smooth = (a - 1) * (b - 1) * (2 * thickness * math.pi**2 * wave + 3 * slope)
        layers = a * (b - 1) * (wave / thickness - 2 * slope) - 2 * b * (a - 1) * slope
        return 2 * u_x + u_y - thickness * lap_u - smooth - layers

    return _held(_SQUARE, fp.Equation(balance), exact)


def nist_kellogg():
    """Kellogg's chessboard of two conductivities, at whose centre the solution is r^0.1."""
    power, ratio = 0.1, 1 / math.tan(0.1 * math.pi / 4) ** 2

    def exact(x, y):
        """A cosine about each good conductor's diagonal, and a sine about each poor one's."""
        angle = torch.atan2(y.abs(), x.abs()) - math.pi / 4
        good, poor = -cos(power * angle) * x.sign(), sin(power * angle) * y.sign()
        edge = power * math.pi / 4
        around = torch.where(x * y > 0, good * math.sin(edge), -poor * math.cos(edge))
        return torch.hypot(x, y) ** power * around

    def conductivity(x, y):
        return torch.where(x * y > 0, x.new_tensor(ratio), 1)

    flux = {
        "x": lambda x, y, u_x: -conductivity(x, y) * u_x,
        "y": lambda x, y, u_y: -conductivity(x, y) * u_y,
    }
    return _held(_SQUARE, fp.Conservation(flux), exact)
