"""Problems that were written after the flows' defaults were settled, and took no part in them."""

import math

import numpy as np
import torch
from torch import cos, exp, sin

import flowpinn as fp

PI = math.pi


def orbit():
    """Two turns of a satellite on an ellipse of eccentricity 0.4, in SI units."""
    gravity, axis, e = 3.986e14, 1.2e7, 0.4
    rate = math.sqrt(gravity / axis**3)

    def exact(t):
        anomaly = rate * t
        for _ in range(60):
            anomaly = rate * t + e * sin(anomaly)
        return axis * (cos(anomaly) - e), axis * math.sqrt(1 - e**2) * sin(anomaly)

    def pull(x, y, x_tt, y_tt):
        strength = gravity / (x**2 + y**2) ** 1.5
        return x_tt + strength * x, y_tt + strength * y

    speed = rate * axis * math.sqrt((1 + e) / (1 - e))
    return fp.Problem(
        fp.Box(t=(0, 4 * PI / rate)),
        ["x", "y"],
        {"pull": fp.Equation(pull), "perigee": fp.Initial(x=axis * (1 - e), y=0, x_t=0, y_t=speed)},
        reference=exact,
    )


def soap_film():
    """Scherk's minimal surface over a hexagon of wire: nonlinear in the highest derivatives."""
    size = 0.03

    def exact(x, y):
        return size * torch.log(cos(y / size) / cos(x / size))

    def curvature(h_x, h_y, h_xx, h_xy, h_yy):
        return (1 + h_y**2) * h_xx - 2 * h_x * h_y * h_xy + (1 + h_x**2) * h_yy

    angles = np.arange(6) * PI / 3
    return fp.Problem(
        fp.Polygon(x=1.2 * size * np.cos(angles), y=1.2 * size * np.sin(angles)),
        ["h"],
        {"film": fp.Equation(curvature), "wire": fp.Dirichlet("boundary", h=exact)},
        reference=exact,
    )


def hinged_slab():
    """A concrete slab of 6 by 4 m under a wavy load: fourth order, with moments on its edges."""
    rigidity, load, a, b = 2e7, 5e3, PI / 6, PI / 2

    def shape(x, y):
        return load * sin(a * x) * sin(b * y)

    def bending(x, y, w_xxxx, w_xxyy, w_yyyy):
        return rigidity * (w_xxxx + 2 * w_xxyy + w_yyyy) - shape(x, y)

    return fp.Problem(
        fp.Box(x=(0, 6), y=(0, 4)),
        ["w"],
        {"bending": fp.Equation(bending), "hinges": fp.Dirichlet("boundary", w=0, lap_w=0)},
        reference=lambda x, y: shape(x, y) / (rigidity * (a**2 + b**2) ** 2),
    )


def pulsing_artery():
    """Blood in a channel under a pulsing pressure, once every start has died away."""
    viscosity, half, omega, drive = 3.3e-6, 4e-3, 2 * PI * 1.2, 2.0
    k = complex(1, 1) * math.sqrt(omega / (2 * viscosity))

    def exact(t, y):
        profile = 1 - (k * y).cosh() / complex(np.cosh(k * half))
        return (drive / (1j * omega) * profile * exp(1j * omega * t)).real

    return fp.Problem(
        fp.Box(t=(10, 10 + 2 * PI / omega), y=(-half, half)),
        ["u"],
        {
            "flow": fp.Equation(
                lambda t, u_t, u_yy: u_t - viscosity * u_yy - drive * cos(omega * t)
            ),
            "walls": fp.Dirichlet("boundary", u=0),
            "beat": fp.Periodic("t"),
        },
        reference=exact,
    )


def cable():
    """The speed and loss of a signal on a line, from two probes: the telegrapher's equation."""
    speed, loss, length = 2e8, 4e5, 300.0
    k = 2 * PI / length
    omega = math.sqrt((speed * k) ** 2 - loss**2)

    def exact(t, x):
        return 5e-3 * exp(-loss * t) * (cos(omega * t) + loss / omega * sin(omega * t)) * sin(k * x)

    times = torch.linspace(0, 3e-6, 25, dtype=torch.float64)
    t, x = torch.cartesian_prod(times, times.new_tensor([60, 200])).T
    problem = fp.Problem(
        fp.Box(t=(0, 3e-6), x=(0, length)),
        ["V"],
        {
            "line": fp.Equation(lambda c, g, V_t, V_tt, V_xx: V_tt + 2 * g * V_t - c**2 * V_xx),
            "start": fp.Initial(V=exact, V_t=0),
            "shorts": fp.Dirichlet("boundary", V=0),
            "probes": fp.Data({"t": t, "x": x, "V": exact(t, x)}),
        },
        unknowns={"c": fp.Unknown(1e8, bounds=(0, 3e8)), "g": fp.Unknown(0.0)},
        reference=exact,
    )
    return problem, {"c": speed, "g": loss}
