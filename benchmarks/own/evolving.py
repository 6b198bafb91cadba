"""Partial differential equations in time."""

import math

import torch
from torch import cos, cosh, exp, sin, tanh

import flowpinn as fp

PI = math.pi


def soil():
    """The yearly temperature wave in the ground, from day 100 to day 830, in seconds."""
    diffusivity, omega = 5e-7, 2 * PI / (365 * 86400)
    depth = math.sqrt(2 * diffusivity / omega)

    def exact(t, z):
        return 283 + 12 * exp(-z / depth) * cos(omega * t - z / depth)

    return fp.Problem(
        fp.Box(t=(100 * 86400, 830 * 86400), z=(0, 15)),
        ["T"],
        {
            "conduction": fp.Equation(lambda T_t, T_zz: T_t - diffusivity * T_zz),
            "start": fp.Initial(T=exact),
            "ends": fp.Dirichlet("boundary", T=exact),
        },
        reference=exact,
    )


def burgers_front():
    """A front that is a hundredth of the domain wide, and crosses half of it."""

    def exact(t, x):
        return 0.5 - 0.5 * tanh((x - 0.5 * t + 0.5) / 0.02)

    return fp.Problem(
        fp.Box(t=(0, 2), x=(-1, 1)),
        ["u"],
        {
            "burgers": fp.Equation(lambda u, u_t, u_x, u_xx: u_t + u * u_x - 0.005 * u_xx),
            "start": fp.Initial(u=exact),
            "ends": fp.Dirichlet("boundary", u=exact),
        },
        reference=exact,
    )


def two_solitons():
    """One Korteweg-de Vries soliton overtakes another."""

    def exact(t, x):
        top = 3 + 4 * cosh(2 * x - 8 * t) + cosh(4 * x - 64 * t)
        return 12 * top / (3 * cosh(x - 28 * t) + cosh(3 * x - 36 * t)) ** 2

    return fp.Problem(
        fp.Box(t=(-0.25, 0.25), x=(-12, 12)),
        ["u"],
        {
            "kdv": fp.Equation(lambda u, u_t, u_x, u_xxx: u_t + 6 * u * u_x + u_xxx),
            "start": fp.Initial(u=exact),
            "ends": fp.Dirichlet("boundary", u=exact),
            "calm": fp.Neumann("x_max", u=0),
        },
        reference=exact,
    )


def water_hammer():
    """Pressure and velocity in a closed pipe: a system whose fields are 1e6 apart in size."""
    density, speed, length, surge = 1000.0, 1200.0, 600.0, 2e5
    k = 2 * PI / length
    return fp.Problem(
        fp.Box(t=(0, 1.5), x=(0, length)),
        ["p", "v"],
        {
            "mass": fp.Equation(lambda p_t, v_x: p_t + density * speed**2 * v_x),
            "momentum": fp.Equation(lambda v_t, p_x: density * v_t + p_x),
            "start": fp.Initial(p=lambda x: 1e6 + surge * cos(k * x), v=0),
            "valves": fp.Dirichlet("boundary", v=0),
        },
        reference=lambda t, x: (
            1e6 + surge * cos(k * x) * cos(k * speed * t),
            surge / (density * speed) * sin(k * x) * sin(k * speed * t),
        ),
    )


def vibrating_beam():
    """Two modes of a hinged beam: second order in time and fourth in space."""

    def exact(t, x):
        return sin(PI * x) * cos(PI**2 * t) + 0.2 * sin(2 * PI * x) * cos(4 * PI**2 * t)

    return fp.Problem(
        fp.Box(t=(0, 0.6), x=(0, 1)),
        ["w"],
        {
            "beam": fp.Equation(lambda w_tt, w_xxxx: w_tt + w_xxxx),
            "start": fp.Initial(w=exact, w_t=0),
            "hinges": fp.Dirichlet("boundary", w=0, w_xx=0),
        },
        reference=exact,
    )


def drum():
    """The lowest mode of a round membrane, for two periods."""
    zero = 2.404825557695773

    def shape(x, y):
        # The power series of J0, which autograd can differentiate at the centre.
        square = -((zero / 2) ** 2) * (x**2 + y**2)
        return sum(square**j / math.gamma(j + 1) ** 2 for j in range(14))

    return fp.Problem(
        fp.Ball(x=0, y=0, radius=1, name="rim") * fp.Box(t=(0, 5)),
        ["u"],
        {
            "wave": fp.Equation(lambda u_tt, lap_u: u_tt - lap_u),
            "start": fp.Initial(u=shape, u_t=0),
            "rim": fp.Dirichlet("rim", u=0),
        },
        reference=lambda t, x, y: shape(x, y) * cos(zero * t),
    )


def plume():
    """A puff of pollutant that drifts and spreads over kilometres."""

    def exact(t, x, y):
        return 50 / t * exp(-((x - 0.5 * t) ** 2 + y**2) / (80 * t)) * 1e-5

    return fp.Problem(
        fp.Box(t=(600, 3600), x=(-1000, 3500), y=(-1500, 1500)),
        ["c"],
        {
            "transport": fp.Equation(lambda c_t, c_x, lap_c: c_t + 0.5 * c_x - 20 * lap_c),
            "start": fp.Initial(c=exact),
            "far": fp.Dirichlet("boundary", c=exact),
        },
        reference=exact,
    )


def beltrami():
    """Ethier and Steinman's unsteady flow in a cube, at a = d = Re = 1."""

    def turned(t, x, y, z):
        orders = (x, y, z), (y, z, x), (z, x, y)
        return [-exp(a - t) * sin(b + c) - exp(c - t) * cos(a + b) for a, b, c in orders]

    def exact(t, x, y, z):
        velocity = turned(t, x, y, z)
        return *velocity, -sum(each**2 for each in velocity) / 2

    def momentum(
        u, v, w, u_t, v_t, w_t, u_x, v_x, w_x, u_y, v_y, w_y, u_z, v_z, w_z,
        p_x, p_y, p_z, lap_u, lap_v, lap_w,
    ):  # fmt: skip
        return (
            u_t + u * u_x + v * u_y + w * u_z + p_x - lap_u,
            v_t + u * v_x + v * v_y + w * v_z + p_y - lap_v,
            w_t + u * w_x + v * w_y + w * w_z + p_z - lap_w,
        )

    given = {
        name: lambda t, x, y, z, at=at: turned(t, x, y, z)[at] for at, name in enumerate("uvw")
    }
    return fp.Problem(
        fp.Box(t=(0, 1), x=(-1, 1), y=(-1, 1), z=(-1, 1)),
        ["u", "v", "w", "p"],
        {
            "momentum": fp.Equation(momentum),
            "mass": fp.Equation(lambda u_x, v_y, w_z: u_x + v_y + w_z),
            "start": fp.Initial(**given),
            "walls": fp.Dirichlet("boundary", **given),
            "level": fp.Pin({"x": 0, "y": 0, "z": 0}, p=lambda t: -1.5 * exp(-2 * t)),
        },
        reference=exact,
    )


def invasion():
    """A Fisher-KPP wave, which runs into an unstable state."""

    def exact(t, x):
        return torch.sigmoid(5 * t / 6 - x / math.sqrt(6)) ** 2

    return fp.Problem(
        fp.Box(t=(0, 12), x=(-15, 40)),
        ["u"],
        {
            "fisher": fp.Equation(lambda u, u_t, u_xx: u_t - u_xx - u * (1 - u)),
            "start": fp.Initial(u=exact),
            "ends": fp.Dirichlet("boundary", u=exact),
        },
        reference=exact,
    )
