"""Steady problems in two dimensions or more."""

import math

import torch
from torch import cos, exp, sin

import flowpinn as fp

PI = math.pi


def flow_past_cylinder():
    """The potential of a stream past a wire of 50 µm."""
    speed, radius = 0.3, 5e-5

    def exact(x, y):
        return speed * x * (1 + radius**2 / (x**2 + y**2))

    channel = fp.Box(x=(-4e-4, 6e-4), y=(-2.5e-4, 2.5e-4))
    return fp.Problem(
        channel - fp.Ball(x=0, y=0, radius=radius, name="wire"),
        ["phi"],
        {
            "laplace": fp.Equation(lambda lap_phi: lap_phi),
            "far": fp.Dirichlet(["x_min", "x_max", "y_min", "y_max"], phi=exact),
            "wire": fp.Neumann("wire", phi=0),
        },
        reference=exact,
    )


def twisted_triangle():
    """Prandtl's stress function in an equilateral bar."""
    root = math.sqrt(3)
    return fp.Problem(
        fp.Polygon([(2, 0), (-1, root), (-1, -root)]),
        ["u"],
        {
            "torsion": fp.Equation(lambda lap_u: lap_u + 2),
            "skin": fp.Dirichlet("boundary", u=0),
        },
        reference=lambda x, y: (x + 1) * ((x - 2) ** 2 - 3 * y**2) / 6,
    )


def clamped_plate():
    """A round membrane of silicon, 1 mm wide, under pressure: fourth order."""
    rigidity, pressure, radius = 1.3e-5, 1e4, 5e-4
    return fp.Problem(
        fp.Ball(x=0, y=0, radius=radius, name="rim"),
        ["w"],
        {
            "bending": fp.Equation(
                lambda w_xxxx, w_xxyy, w_yyyy: rigidity * (w_xxxx + 2 * w_xxyy + w_yyyy) - pressure
            ),
            "level": fp.Dirichlet("rim", w=0),
            "flat": fp.Neumann("rim", w=0),
        },
        reference=lambda x, y: pressure * (radius**2 - x**2 - y**2) ** 2 / (64 * rigidity),
    )


def kovasznay():
    """Navier-Stokes flow behind a grid, at a Reynolds number of 40."""
    rate = 20 - math.sqrt(400 + 4 * PI**2)
    exact = {
        "u": lambda x, y: 1 - exp(rate * x) * cos(2 * PI * y),
        "v": lambda x, y: rate / (2 * PI) * exp(rate * x) * sin(2 * PI * y),
        "p": lambda x, y: (1 - exp(2 * rate * x)) / 2,
    }

    def momentum(u, v, u_x, u_y, v_x, v_y, p_x, p_y, lap_u, lap_v):
        return u * u_x + v * u_y + p_x - lap_u / 40, u * v_x + v * v_y + p_y - lap_v / 40

    return fp.Problem(
        fp.Box(x=(-0.5, 1), y=(-0.5, 1.5)),
        ["u", "v", "p"],
        {
            "momentum": fp.Equation(momentum),
            "mass": fp.Equation(lambda u_x, v_y: u_x + v_y),
            "walls": fp.Dirichlet("boundary", u=exact["u"], v=exact["v"]),
            "outlet": fp.Dirichlet("x_max", p=exact["p"]),
        },
        reference=lambda x, y: {name: field(x, y) for name, field in exact.items()},
    )


def cooled_sphere():
    """A pellet that makes heat and loses it to a coolant: 3D, with a Robin condition."""
    k, source, film, radius = 3.0, 1e6, 2e3, 5e-3
    surface = 580 + source * radius / (3 * film)
    return fp.Problem(
        fp.Ball(x=0, y=0, z=0, radius=radius),
        ["T"],
        {
            "conduction": fp.Equation(lambda lap_T: k * lap_T + source),
            "coolant": fp.Robin("boundary", T=(film, k, film * 580)),
        },
        reference=lambda x, y, z: surface + source * (radius**2 - x**2 - y**2 - z**2) / (6 * k),
    )


def inclusion():
    """A disc that conducts 20 times better than its surroundings, by an interface."""
    inner, radius = 20.0, 0.4

    def k(x, y):
        return torch.where(x**2 + y**2 < radius**2, inner, 1.0)

    def exact(x, y):
        contrast = (1 - inner) / (1 + inner)
        return x * (1 + contrast * radius**2 / (x**2 + y**2).clamp(min=radius**2))

    return fp.Problem(
        fp.Box(x=(-1, 1), y=(-1, 1)),
        ["u"],
        {
            "laplace": fp.Equation(lambda lap_u: lap_u),
            "joint": fp.Interface(
                lambda x, y: x**2 + y**2 - radius**2, flux=lambda x, y, u_n: k(x, y) * u_n
            ),
            "far": fp.Dirichlet("boundary", u=exact),
        },
        reference=exact,
    )


def hot_spot():
    """Poisson's equation with a narrow source."""

    def exact(x, y):
        return exp(-400 * ((x - 0.3) ** 2 + (y - 0.6) ** 2))

    def source(x, y):
        return 1600 * (400 * ((x - 0.3) ** 2 + (y - 0.6) ** 2) - 1) * exact(x, y)

    return fp.Problem(
        fp.Box(x=(0, 1), y=(0, 1)),
        ["u"],
        {
            "poisson": fp.Equation(lambda x, y, lap_u: lap_u - source(x, y)),
            "walls": fp.Dirichlet("boundary", u=exact),
        },
        reference=exact,
    )


def standing_sound():
    """Helmholtz's equation with a forcing of 3 by 4 wavelengths."""

    def exact(x, y):
        return sin(3 * PI * x) * sin(4 * PI * y)

    return fp.Problem(
        fp.Box(x=(-1, 1), y=(-1, 1)),
        ["u"],
        {
            "helmholtz": fp.Equation(
                lambda x, y, u, lap_u: lap_u + u - (1 - 25 * PI**2) * exact(x, y)
            ),
            "walls": fp.Dirichlet("boundary", u=0),
        },
        reference=exact,
    )


def fin_family():
    """A cooling fin for every fin parameter from 0.5 to 10 at once."""
    return fp.Problem(
        fp.Box(x=(0, 1)) * fp.Parameters(m=(0.5, 10)),
        ["u"],
        {
            "fin": fp.Equation(lambda m, u, lap_u: lap_u - m**2 * u),
            "root": fp.Dirichlet("x_min", u=1),
            "tip": fp.Neumann("x_max", u=0),
        },
        reference=lambda x, m: torch.cosh(m * (1 - x)) / torch.cosh(m),
    )
