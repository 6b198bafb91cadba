"""One more problem of each kind."""

import math

import numpy as np
import torch
from torch import cos, exp, sin

import flowpinn as fp

PI = math.pi


def pressed_tube():
    """Plane strain in a quarter of a steel tube under 50 MPa: a system on a cut ring."""
    lame, shear, pressure, inner, outer = 1.15e11, 7.7e10, 5e7, 0.02, 0.05
    load = pressure * inner**2 / (outer**2 - inner**2)

    def exact(x, y):
        strain = load / (2 * (lame + shear)) + load * outer**2 / (2 * shear * (x**2 + y**2))
        return strain * x, strain * y

    def balance(lap_u, lap_v, u_xx, u_xy, v_xy, v_yy):
        return (
            shear * lap_u + (lame + shear) * (u_xx + v_xy),
            shear * lap_v + (lame + shear) * (u_xy + v_yy),
        )

    def pressed_by(p):
        def traction(x, y, u_x, u_y, v_x, v_y):
            mean, twist = lame * (u_x + v_y) + p, shear * (u_y + v_x)
            return (mean + 2 * shear * u_x) * x + twist * y, twist * x + (
                mean + 2 * shear * v_y
            ) * y

        return traction

    ring = fp.Ball(x=0, y=0, radius=outer, name="skin") - fp.Ball(
        x=0, y=0, radius=inner, name="bore"
    )
    return fp.Problem(
        ring & fp.Box(x=(0, 1), y=(0, 1)),
        ["u", "v"],
        {
            "balance": fp.Equation(balance),
            "bore": fp.Equation(pressed_by(pressure), on="bore"),
            "skin": fp.Equation(pressed_by(0), on="skin"),
            "left": fp.Dirichlet("x_min", u=0, v_x=0),
            "bottom": fp.Dirichlet("y_min", v=0, u_y=0),
        },
        reference=exact,
    )


def breather():
    """A sine-Gordon breather on a Josephson junction, in metres and seconds."""
    length, period, omega = 2e-5, 3e-12, 0.6
    width = math.sqrt(1 - omega**2)

    def exact(t, x):
        return 4 * torch.atan(width / omega * sin(omega * t / period) / (width * x / length).cosh())

    def velocity(t, x):
        ratio = width / omega / (width * x / length).cosh()
        phase = omega * t / period
        return 4 * ratio * omega / period * cos(phase) / (1 + (ratio * sin(phase)) ** 2)

    return fp.Problem(
        fp.Box(t=(5e-12, 4e-11), x=(-1.6e-4, 1.6e-4)),
        ["phi"],
        {
            "junction": fp.Equation(
                lambda phi, phi_tt, phi_xx: period**2 * phi_tt - length**2 * phi_xx + sin(phi)
            ),
            "start": fp.Initial(phi=exact, phi_t=velocity),
            "ends": fp.Dirichlet("boundary", phi=exact),
        },
        reference=exact,
    )


def rail():
    """A rail on an elastic bed under a wheel of 100 kN: fourth order, with a decaying wave."""
    stiffness, bed, force, length = 6.4e6, 4e7, 1e5, 12.0
    beta = (bed / (4 * stiffness)) ** 0.25
    return fp.Problem(
        fp.Box(x=(0, length)),
        ["w"],
        {
            "bending": fp.Equation(lambda w, w_xxxx: stiffness * w_xxxx + bed * w),
            "wheel": fp.Dirichlet("x_min", w_x=0, w_xxx=force / (2 * stiffness)),
            "far": fp.Dirichlet("x_max", w=0, w_x=0),
        },
        # The infinite rail's, which is under 1e-5 of its peak at the far end.
        reference=lambda x: (
            force * beta / (2 * bed) * exp(-beta * x) * (cos(beta * x) + sin(beta * x))
        ),
    )


def shaken_floor():
    """A damped floor under a machine, for every speed from half to twice its resonance."""
    damping = 0.2

    def exact(t, r):
        gap, loss, own = 1 - r**2, 2 * damping * r, math.sqrt(1 - damping**2)
        a, b = gap / (gap**2 + loss**2), loss / (gap**2 + loss**2)
        free = a * cos(own * t) + (damping * a + b * r) / own * sin(own * t)
        return 1e-4 * (a * cos(r * t) + b * sin(r * t) - exp(-damping * t) * free)

    return fp.Problem(
        fp.Box(t=(0, 15)) * fp.Parameters(r=(0.5, 2)),
        ["y"],
        {
            "motion": fp.Equation(
                lambda t, r, y, y_t, y_tt: y_tt + 2 * damping * y_t + y - 1e-4 * cos(r * t)
            ),
            "rest": fp.Initial(y=0, y_t=0),
        },
        reference=exact,
    )


def morphogen():
    """The diffusivity and decay rate of a protein in an embryo, from guesses 100 times off."""
    diffusivity, decay, length = 4e-12, 3e-4, 5e-4
    reach, k = math.sqrt(diffusivity / decay), PI / (2 * length)

    def exact(t, x):
        steady = ((length - x) / reach).cosh() / math.cosh(length / reach)
        return 5e-5 * (steady + 0.5 * sin(3 * k * x) * exp(-(decay + 9 * diffusivity * k**2) * t))

    t, x = torch.from_numpy(np.random.default_rng(0).random((2, 40)) * [[7200], [length]])
    problem = fp.Problem(
        fp.Box(t=(0, 7200), x=(0, length)),
        ["c"],
        {
            "spread": fp.Equation(lambda D, rate, c, c_t, c_xx: c_t - D * c_xx + rate * c),
            "start": fp.Initial(c=exact),
            "source": fp.Dirichlet("x_min", c=5e-5),
            "tail": fp.Neumann("x_max", c=0),
            "images": fp.Data({"t": t, "x": x, "c": exact(t, x)}),
        },
        unknowns={"D": fp.Unknown(4e-10, positive=True), "rate": fp.Unknown(3e-6, positive=True)},
        reference=exact,
    )
    return problem, {"D": diffusivity, "rate": decay}
