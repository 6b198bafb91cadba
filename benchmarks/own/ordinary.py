"""Ordinary differential equations."""

import math

import torch
from scipy import special
from torch import cos, exp, sin

import flowpinn as fp


def ringing_circuit():
    """A series RLC circuit in SI units, over 15 periods of a microsecond."""
    inductance, capacitance, resistance, charge = 1e-5, 2.5e-9, 2.0, 1e-6
    decay = resistance / (2 * inductance)
    omega = math.sqrt(1 / (inductance * capacitance) - decay**2)
    return fp.Problem(
        fp.Box(t=(0, 15e-6)),
        ["q"],
        {
            "loop": fp.Equation(
                lambda q, q_t, q_tt: inductance * q_tt + resistance * q_t + q / capacitance
            ),
            "start": fp.Initial(q=charge, q_t=0),
        },
        reference=lambda t: (
            charge * exp(-decay * t) * (cos(omega * t) + decay / omega * sin(omega * t))
        ),
    )


def population():
    """Logistic growth from one to a million, between the years 1900 and 2000."""
    return fp.Problem(
        fp.Box(t=(1900, 2000)),
        ["n"],
        {
            "growth": fp.Equation(lambda n, n_t: n_t - 0.25 * n * (1 - n / 1e6)),
            "start": fp.Initial(n=1),
        },
        reference=lambda t: 1e6 / (1 + (1e6 - 1) * exp(-0.25 * (t - 1900))),
    )


def pendulum():
    """Five swings from 143 degrees."""
    modulus = math.sin(1.25)

    def exact(t):
        sn = special.ellipj(special.ellipk(modulus**2) - t.numpy(), modulus**2)[0]
        return 2 * torch.asin(modulus * torch.from_numpy(sn))

    return fp.Problem(
        fp.Box(t=(0, 50)),
        ["angle"],
        {
            "swing": fp.Equation(lambda angle, angle_tt: angle_tt + sin(angle)),
            "start": fp.Initial(angle=2.5, angle_t=0),
        },
        reference=exact,
    )


def stiff_chain():
    """A → B → C, with rates a thousand times apart."""
    fast, slow = 1000.0, 1.0

    def exact(t):
        a, b = exp(-fast * t), fast / (fast - slow) * (exp(-slow * t) - exp(-fast * t))
        return a, b, 1 - a - b

    return fp.Problem(
        fp.Box(t=(0, 5)),
        ["a", "b", "c"],
        {
            "rates": fp.Equation(
                lambda a, b, a_t, b_t, c_t: (
                    a_t + fast * a,
                    b_t - fast * a + slow * b,
                    c_t - slow * b,
                )
            ),
            "start": fp.Initial(a=1, b=0, c=0),
        },
        reference=exact,
    )


def switched_heater():
    """A tank at 293 K whose heater is on from the 10th to the 40th minute."""

    def response(t, since):
        return 30 * (1 - exp(-(t - since).clamp(min=0) / 900))

    return fp.Problem(
        fp.Box(t=(0, 3600)),
        ["T"],
        {
            "balance": fp.Equation(
                lambda t, T, T_t: 900 * T_t + T - 293 - 30 * ((t > 600) & (t < 2400))
            ),
            "start": fp.Initial(T=293),
        },
        reference=lambda t: 293 + response(t, 600) - response(t, 2400),
    )


def boundary_layer():
    """Steady convection and diffusion at a Péclet number of 500."""
    return fp.Problem(
        fp.Box(x=(0, 1)),
        ["u"],
        {
            "transport": fp.Equation(lambda u_x, u_xx: u_x - u_xx / 500 - 1),
            "ends": fp.Dirichlet("boundary", u=0),
        },
        reference=lambda x: x - exp(500 * (x - 1)),
    )


def duct():
    """Sound of 2 kHz in a duct of 3 m: 17 wavelengths, and no forcing to show them."""
    k = 2 * math.pi * 2000 / 343
    return fp.Problem(
        fp.Box(x=(0, 3)),
        ["p"],
        {
            "helmholtz": fp.Equation(lambda p, p_xx: p_xx + k**2 * p),
            "speaker": fp.Dirichlet("x_min", p=20),
            "wall": fp.Neumann("x_max", p=0),
        },
        reference=lambda x: 20 * cos(k * (3 - x)) / math.cos(3 * k),
    )


def cantilever():
    """A steel beam under its own weight, in SI units: fourth order."""
    stiffness, load, length = 1.7e6, 400.0, 6.0
    return fp.Problem(
        fp.Box(x=(0, length)),
        ["w"],
        {
            "bending": fp.Equation(lambda w_xxxx: stiffness * w_xxxx - load),
            "clamp": fp.Dirichlet("x_min", w=0, w_x=0),
            "tip": fp.Dirichlet("x_max", w_xx=0, w_xxx=0),
        },
        reference=lambda x: (
            load * x**2 * (6 * length**2 - 4 * length * x + x**2) / (24 * stiffness)
        ),
    )


def layered_wall():
    """Brick, insulation and plaster, by a flux field."""
    edges, conductivities = (0, 0.2, 0.3, 0.32), (0.8, 0.04, 0.5)

    def k(x):
        return torch.where(x < 0.2, 0.8, torch.where(x < 0.3, 0.04, 0.5 + 0 * x))

    def resistance(x):
        layers = zip(edges, edges[1:], conductivities, strict=False)
        return sum((x.clamp(a, b) - a) / c for a, b, c in layers)

    return fp.Problem(
        fp.Box(x=(0, 0.32)),
        ["T", "q"],
        {
            "fourier": fp.Equation(lambda x, q, T_x: q + k(x) * T_x),
            "balance": fp.Equation(lambda q_x: q_x),
            "outside": fp.Dirichlet("x_min", T=-5),
            "inside": fp.Dirichlet("x_max", T=20),
        },
        reference=lambda x: {"T": -5 + 25 * resistance(x) / 2.79, "q": -25 / 2.79},
    )
