"""Unknown coefficients and functions, from observations without noise."""

import math

import numpy as np
import torch
from torch import cos, exp, sin

import flowpinn as fp

PI = math.pi


def _scattered(count, **bounds):
    rng = np.random.default_rng(0)
    return {axis: torch.from_numpy(rng.uniform(*ends, count)) for axis, ends in bounds.items()}


def diffusivity():
    """A diffusivity of 1.2e-6 m²/s, from a first guess of 1."""

    def exact(t, x):
        return 300 + 40 * exp(-1.2e-6 * (PI / 0.05) ** 2 * t) * sin(PI * x / 0.05)

    sensors = _scattered(60, t=(0, 400), x=(0, 0.05))
    problem = fp.Problem(
        fp.Box(t=(0, 400), x=(0, 0.05)),
        ["T"],
        {
            "conduction": fp.Equation(lambda alpha, T_t, T_xx: T_t - alpha * T_xx),
            "start": fp.Initial(T=exact),
            "ends": fp.Dirichlet("boundary", T=300),
            "sensors": fp.Data(sensors | {"T": exact(**sensors)}),
        },
        unknowns={"alpha": fp.Unknown(1.0, positive=True)},
        reference=exact,
    )
    return problem, {"alpha": 1.2e-6}


def spring():
    """The stiffness and damping of a spring, from six periods and no initial values."""
    mass, stiffness, damping = 250.0, 1e6, 900.0
    decay = damping / (2 * mass)
    omega = math.sqrt(stiffness / mass - decay**2)

    def exact(t):
        return 2e-3 * exp(-decay * t) * cos(omega * t + 0.4)

    times = torch.linspace(0, 0.6, 80, dtype=torch.float64)
    problem = fp.Problem(
        fp.Box(t=(0, 0.6)),
        ["y"],
        {
            "motion": fp.Equation(lambda c, k, y, y_t, y_tt: mass * y_tt + c * y_t + k * y),
            "record": fp.Data({"t": times, "y": exact(times)}),
        },
        unknowns={"k": fp.Unknown(1e4, positive=True), "c": fp.Unknown(0.0)},
        reference=exact,
    )
    return problem, {"k": stiffness, "c": damping}


def river():
    """The speed and dispersion of a river, from a tracer at three stations."""

    def exact(t, x):
        return 40 / torch.sqrt(t) * exp(-((x - 0.7 * t) ** 2) / (4 * 12 * t))

    t, x = torch.cartesian_prod(torch.linspace(400, 2000, 30), torch.tensor([500, 800, 1100.0])).T
    t, x = t.double(), x.double()
    problem = fp.Problem(
        fp.Box(t=(400, 2000), x=(-300, 2300)),
        ["c"],
        {
            "transport": fp.Equation(lambda v, D, c_t, c_x, c_xx: c_t + v * c_x - D * c_xx),
            "start": fp.Initial(c=exact),
            "ends": fp.Dirichlet("boundary", c=exact),
            "stations": fp.Data({"t": t, "x": x, "c": exact(t, x)}),
        },
        unknowns={"v": fp.Unknown(0.2, bounds=(0, 5)), "D": fp.Unknown(50.0, positive=True)},
        reference=exact,
    )
    return problem, {"v": 0.7, "D": 12.0}


def film_coefficient():
    """An unknown in a boundary condition: the heat transfer at the skin of a pipe."""
    k, film, inner, outer = 45.0, 800.0, 0.02, 0.05

    def exact(x, y):
        resistance = math.log(outer / inner) + k / (film * outer)
        return 450 - 150 * torch.log(torch.hypot(x, y) / inner) / resistance

    where = _scattered(6, radius=(0.03, outer), angle=(0, 2 * PI))
    x, y = where["radius"] * cos(where["angle"]), where["radius"] * sin(where["angle"])
    problem = fp.Problem(
        fp.Ball(x=0, y=0, radius=outer, name="skin") - fp.Ball(x=0, y=0, radius=inner, name="bore"),
        ["T"],
        {
            "conduction": fp.Equation(lambda lap_T: lap_T),
            "steam": fp.Dirichlet("bore", T=450),
            "air": fp.Equation(lambda h, T, T_n: k * T_n + h * (T - 300), on="skin"),
            "probes": fp.Data({"x": x, "y": y, "T": exact(x, y)}),
        },
        unknowns={"h": fp.Unknown(10.0, positive=True)},
        reference=exact,
    )
    return problem, {"h": film}


def conductivity_profile():
    """An unknown function: k(x) in (k u')' = f, from u."""

    def k(x):
        return 2 + sin(3 * x)

    def source(x):
        return (3 * cos(3 * x) + k(x)) * exp(x)

    x = torch.linspace(0, 1, 40, dtype=torch.float64)
    return fp.Problem(
        fp.Box(x=(0, 1)),
        ["u", "k"],
        {
            "balance": fp.Equation(lambda x, k, k_x, u_x, u_xx: k_x * u_x + k * u_xx - source(x)),
            "known": fp.Dirichlet("x_min", k=2),
            "profile": fp.Data({"x": x, "u": exp(x)}),
        },
        reference=lambda x: (exp(x), k(x)),
    )
