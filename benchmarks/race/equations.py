"""The problems of the race, stated so that any library can take them up.

`xp` is NumPy, torch, jax.numpy or a namespace of NGSolve's functions. `d(field, i, j)` is a field's
derivative, i times along the first axis and j times along the second. Time is the first axis.
`given(f)` is the value of a known function `f(xp, *coordinates)` at the same points.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Equation:
    """`operator(d, given, *unknowns)` = `source` in `box`, less any `notch` and `holes`.

    Attributes:
        operator: returns a list, with one entry for each field. Only the first has a source.
        start: the fields at t = 0, from `(xp, x)`. Without it the problem is steady.
        walls: the first fields' values on the walls, which is the only place where a runner may
            evaluate it. Without it the problem is periodic in x.
        notch: whether the lower right quarter of the box is cut out.
        holes: the centre and radius of each.
        guesses: the first guess of each unknown.
        sensors: returns points, `(N, axes)`, and the first field's measured values there.
        viscosity: that of an incompressible flow, for libraries that have its equations built in.
    """

    box: tuple[tuple[float, float], ...]
    operator: Callable
    source: Callable | None = None
    start: Callable | None = None
    walls: Callable | None = None
    fields: int = 1
    linear: bool = True
    notch: bool = False
    holes: tuple[tuple[tuple[float, float], float], ...] = ()
    guesses: tuple[float, ...] = ()
    sensors: Callable | None = None
    viscosity: float | None = None

    def residuals(self, d, given, *unknowns):
        first, *rest = self.operator(d, given, *unknowns)
        return [first - given(self.source) if self.source else first, *rest]

    @cached_property
    def derivatives(self):
        """The arguments of each call to `d`, in ascending order."""
        asked = set()
        self.operator(lambda *index: asked.add(index) or 1.0, lambda _: 1.0, *self.guesses)
        return sorted(asked)

    def order(self, field, axis):
        return max(orders[axis] for each, *orders in self.derivatives if each == field)


def lowered(orders):
    """The last axis along which a derivative is taken, and its orders without that one step."""
    axis = max(axis for axis, order in enumerate(orders) if order)
    return axis, (*orders[:axis], orders[axis] - 1, *orders[axis + 1 :])


def _zero(xp, *at):
    return [0 * at[0]]


def _laplacian(d, field=0):
    return d(field, 2, 0) + d(field, 0, 2)


def _distance(xp, x, y, centre=(0, 0)):
    return xp.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2)


def _schrodinger(d, _):
    u, v = d(0, 0, 0), d(1, 0, 0)
    density = u**2 + v**2
    return [d(0, 1, 0) + d(1, 0, 2) + density * v, d(1, 1, 0) - d(0, 0, 2) - density * u]


def _arches_source(xp, x, y):
    a, b = 4 * x * (1 - x), 4 * y * (1 - y)
    return (a * b) ** 8 * (b**2 * (1440 - 1520 * a) + a**2 * (1440 - 1520 * b))


def _peak_source(xp, x, y):
    exponent = -1000 * ((x - 0.5) ** 2 + (y - 0.5) ** 2)
    return -4000 * (1 + exponent) * xp.exp(exponent)


_FRONT_CENTRE = (-0.05, -0.05)


def _front_source(xp, x, y):
    r = _distance(xp, x, y, _FRONT_CENTRE)
    return 20 * (197 - 400 * r**2) / (r * (1 + (20 * r - 14) ** 2) ** 2)


def _phase(xp, x, y):
    return 1 / (0.1 / math.pi + _distance(xp, x, y))


def _oscillatory_source(xp, x, y):
    k = _phase(xp, x, y)
    return (2 * k**3 - k**2 / _distance(xp, x, y)) * xp.cos(k)


def _wedge(xp, x, y):
    """The angle is measured from the diagonal, so that it jumps only inside the notch."""
    angle = xp.atan2(-x - y, y - x) + 0.75 * math.pi
    return [(x**2 + y**2) ** (1 / 3) * xp.sin(2 / 3 * angle)]


_THICKNESS = 1e-3


def _layers(xp, x, y):
    return xp.exp((x - 1) / _THICKNESS), xp.exp((y - 1) / _THICKNESS), xp.cos(math.pi * (x + y))


def _layer_walls(xp, x, y):
    a, b, wave = _layers(xp, x, y)
    return [(a - 1) * (b - 1) * wave]


def _layer_source(xp, x, y):
    (a, b, wave), slope = _layers(xp, x, y), -math.pi * xp.sin(math.pi * (x + y))
    smooth = (a - 1) * (b - 1) * (2 * _THICKNESS * math.pi**2 * wave + 3 * slope)
    return smooth + a * (b - 1) * (wave / _THICKNESS - 2 * slope) - 2 * b * (a - 1) * slope


_HOLES = tuple(((x, y), 0.1) for x in (-0.3, 0.3) for y in (-0.3, 0.3))


def _wires(xp, x, y):
    """The potential of a line charge at the centre of each hole."""
    return [sum(xp.log(_distance(xp, x, y, centre)) for centre, _ in _HOLES)]


_VISCOSITY = 0.01


def _navier_stokes(d, _):
    def carried(field):
        transport = d(0, 0, 0) * d(field, 1, 0) + d(1, 0, 0) * d(field, 0, 1)
        return transport - _VISCOSITY * _laplacian(d, field)

    return [carried(0) + d(2, 1, 0), carried(1) + d(2, 0, 1), d(0, 1, 0) + d(1, 0, 1)]


DIFFUSIVITY = 0.1


def _thermometers():
    t, x = np.random.default_rng(0).random((2, 60))
    return np.column_stack([t, x]), np.exp(-DIFFUSIVITY * math.pi**2 * t) * np.sin(math.pi * x)


def _heat(d, _, diffusivity=DIFFUSIVITY):
    return [d(0, 1, 0) - diffusivity * d(0, 0, 2)]


def _arch(xp, x):
    return [xp.sin(math.pi * x)]


def _poisson(d, _):
    return [_laplacian(d)]


_UNIT, _SQUARE = ((0.0, 1.0),) * 2, ((-1.0, 1.0),) * 2
EQUATIONS = {
    "heat": Equation(_UNIT, _heat, start=_arch, walls=_zero),
    "convection": Equation(
        ((0.0, 1.0), (0.0, 2 * math.pi)),
        lambda d, _: [d(0, 1, 0) + 50 * d(0, 0, 1)],
        start=lambda xp, x: [xp.sin(x)],
    ),
    "allen_cahn_case2": Equation(
        ((0.0, 1.0), (-1.0, 1.0)),
        lambda d, _: [d(0, 1, 0) - 1e-3 * d(0, 0, 2) + 4 * (d(0, 0, 0) ** 3 - d(0, 0, 0))],
        start=lambda xp, x: [x**2 * xp.sin(2 * math.pi * x)],
        linear=False,
    ),
    "schrodinger": Equation(
        ((0.0, 2.0), (-math.pi, math.pi)),
        _schrodinger,
        start=lambda xp, x: [2 / (2 - math.sqrt(2) * xp.cos(x)) - 1, 0 * x],
        fields=2,
        linear=False,
    ),
    "kuramoto_sivashinsky": Equation(
        ((0.0, 20.0), (0.0, 32 * math.pi)),
        lambda d, _: [d(0, 1, 0) + d(0, 0, 0) * d(0, 0, 1) + d(0, 0, 2) + d(0, 0, 4)],
        start=lambda xp, x: [xp.cos(x / 16) * (1 + xp.sin((x - 1) / 16))],
        linear=False,
    ),
    "burgers_1d": Equation(
        ((0.0, 1.0), (-1.0, 1.0)),
        lambda d, _: [d(0, 1, 0) + d(0, 0, 0) * d(0, 0, 1) - 0.01 / math.pi * d(0, 0, 2)],
        start=lambda xp, x: [-xp.sin(math.pi * x)],
        walls=_zero,
        linear=False,
    ),
    "nist_analytic": Equation(_UNIT, _poisson, _arches_source, walls=_zero),
    # The bell is under 1e-100 on the walls.
    "nist_peak": Equation(_UNIT, _poisson, _peak_source, walls=_zero),
    "nist_wave_front": Equation(
        _UNIT,
        _poisson,
        _front_source,
        walls=lambda xp, x, y: [xp.atan(20 * _distance(xp, x, y, _FRONT_CENTRE) - 14)],
    ),
    "nist_oscillatory": Equation(
        _UNIT,
        lambda d, given: [_laplacian(d) + d(0, 0, 0) * given(lambda *at: _phase(*at) ** 4)],
        _oscillatory_source,
        walls=lambda xp, x, y: [xp.sin(_phase(xp, x, y))],
    ),
    "nist_corner": Equation(_SQUARE, _poisson, walls=_wedge, notch=True),
    "nist_boundary_layer": Equation(
        _SQUARE,
        lambda d, _: [2 * d(0, 1, 0) + d(0, 0, 1) - _THICKNESS * _laplacian(d)],
        _layer_source,
        walls=_layer_walls,
    ),
    "four_holes": Equation(((-0.5, 0.5),) * 2, _poisson, walls=_wires, holes=_HOLES),
    # The lid's parabola is zero on the sides, and the factor y makes it so on the floor.
    "ns_2d_c": Equation(
        _UNIT,
        _navier_stokes,
        walls=lambda xp, x, y: [4 * x * (1 - x) * y, 0 * x],
        fields=3,
        linear=False,
        viscosity=_VISCOSITY,
    ),
    "boundary_layer": Equation(
        ((0.0, 1.0),),
        lambda d, _: [d(0, 1) - d(0, 2) / 500],
        lambda xp, x: 1 + 0 * x,
        walls=_zero,
    ),
    "inverse_heat": Equation(
        _UNIT, _heat, start=_arch, walls=_zero, linear=False, guesses=(1.0,), sensors=_thermometers
    ),
}

# Every library that can state an equation warms up on this one, or on something as small.
TRIVIAL = Equation(_UNIT, _poisson, walls=lambda xp, x, y: [x + y])
