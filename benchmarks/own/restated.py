"""Problems in any units: of length, of time, and of the field, whose zero may move too."""

from functools import partial

import numpy as np
import torch
from torch import cos, exp, pi, sin

import flowpinn as fp

UNITS = {
    "plain": {"metre": 1, "second": 1, "kelvin": 1, "zero": 0},
    "small": {"metre": 1e-6, "second": 1e-3, "kelvin": 1e-6, "zero": 0},
    "large": {"metre": 1e3, "second": 1e6, "kelvin": 1e5, "zero": 1e6},
}


def _rod(metre, second, kelvin, zero, inverse):
    def exact(t, x):
        return zero + kelvin * exp(-0.1 * pi**2 * (t / second - 2)) * sin(pi * x / metre)

    true = 0.1 * metre**2 / second
    conditions = {
        "heat": fp.Equation(lambda u_t, u_xx, k=true: u_t - k * u_xx),
        "start": fp.Initial(u=exact),
        "ends": fp.Dirichlet("boundary", u=zero),
    }
    if inverse:
        t, x = torch.from_numpy(np.random.default_rng(0).random((2, 30)))
        t, x = second * (2 + t), metre * x
        conditions["readings"] = fp.Data({"t": t, "x": x, "u": exact(t, x)})
    unknowns = {"k": fp.Unknown(10 * true, positive=True)} if inverse else {}
    domain = fp.Box(t=(2 * second, 3 * second), x=(0, metre))
    return fp.Problem(domain, ["u"], conditions, unknowns=unknowns, reference=exact)


def _disc(metre, second, kelvin, zero):
    def wave(x, y):
        return kelvin * cos(2 * x / metre) * exp(y / metre)

    def exact(x, y):
        return zero + wave(x, y)

    conditions = {
        "poisson": fp.Equation(lambda x, y, lap_u: (metre**2 * lap_u + 3 * wave(x, y)) / second),
        "rim": fp.Dirichlet("boundary", u=exact),
    }
    return fp.Problem(fp.Ball(x=metre, y=0, radius=metre), ["u"], conditions, reference=exact)


def _string(metre, second, kelvin, zero):
    def exact(t, x):
        return zero + kelvin * cos(4 * pi * t / second) * sin(2 * pi * x / metre)

    conditions = {
        "wave": fp.Equation(lambda u_tt, u_xx: u_tt - (2 * metre / second) ** 2 * u_xx),
        "start": fp.Initial(u=exact, u_t=0),
        "ends": fp.Dirichlet("boundary", u=zero),
    }
    return fp.Problem(fp.Box(t=(0, second), x=(0, metre)), ["u"], conditions, reference=exact)


FAMILIES = {
    "heat": partial(_rod, inverse=False),
    "inverse heat": partial(_rod, inverse=True),
    "Poisson on a disc": _disc,
    "wave": _string,
}
