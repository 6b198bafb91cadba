"""Conservation laws with shocks or sharp fronts, each with its exact solution."""

import math

import torch
from scipy import optimize
from torch import where

import flowpinn as fp


def _riemann(domain, law, exact, **states):
    """Two states that meet at x = 0, between ends that no wave reaches."""
    start = {name: lambda x, pair=pair: where(x < 0, *pair) for name, pair in states.items()}
    conditions = {
        "law": law,
        "start": fp.Initial(**start),
        "ends": fp.Dirichlet("boundary", **start),
    }
    return fp.Problem(domain, [*states], conditions, reference=exact)


def sod_tube():
    """Sod's shock tube (J. Comput. Phys. 27, 1978): a fan, a contact and a shock, for γ = 1.4."""
    sound = math.sqrt(1.4)

    def energy(rho, u, p):
        return 2.5 * p + rho * u**2 / 2

    def across_fan(p):
        return 5 * sound * (1 - p ** (1 / 7))

    def across_shock(p):
        return (p - 0.1) * math.sqrt(2 / (2.4 * 0.125 * (p + 0.1 / 6)))

    middle = optimize.brentq(lambda p: across_fan(p) - across_shock(p), 0.1, 1)
    wind = across_fan(middle)
    front = (middle - 0.1) / (0.125 * wind)

    def exact(t, x):
        u = ((sound + x / t) / 1.2).clamp(0, wind)
        cooling, is_reached = 1 - 0.2 * u / sound, x < front * t
        rho = where(x < wind * t, cooling**5, 0.125 * front / (front - wind))
        return where(is_reached, rho, 0.125), u * is_reached, where(is_reached, cooling**7, 0.1)

    law = fp.Conservation(
        {"x": lambda rho, u, p: (rho * u, rho * u**2 + p, u * (energy(rho, u, p) + p))},
        density=lambda rho, u, p: (rho, rho * u, energy(rho, u, p)),
    )
    states = {"rho": (1.0, 0.125), "u": (0.0, 0.0), "p": (1.0, 0.1)}
    return _riemann(fp.Box(t=(0, 0.2), x=(-0.5, 0.5)), law, exact, **states)


def dam_break():
    """Ten metres of water released onto two, in metres and seconds, by Stoker's solution."""
    g, deep, shallow = 9.81, 10.0, 2.0
    celerity = math.sqrt(g * deep)

    def across_fan(h):
        return 2 * (celerity - math.sqrt(g * h))

    def across_bore(h):
        return (h - shallow) * math.sqrt(g * (h + shallow) / (2 * h * shallow))

    middle = optimize.brentq(lambda h: across_fan(h) - across_bore(h), shallow, deep)
    current = across_fan(middle)

    def exact(t, x):
        u = (2 / 3 * (celerity + x / t)).clamp(0, current)
        is_reached = x < middle * current / (middle - shallow) * t
        return where(is_reached, (celerity - u / 2) ** 2 / g, shallow), u * is_reached

    law = fp.Conservation(
        {"x": lambda h, u: (h * u, h * u**2 + g * h**2 / 2)}, density=lambda h, u: (h, h * u)
    )
    return _riemann(fp.Box(t=(0, 40), x=(-500, 500)), law, exact, h=(deep, shallow), u=(0.0, 0.0))


def inviscid_burgers():
    """A block on a background that flows backwards: a transonic fan behind it, a shock ahead."""

    def block(x):
        return where((x > -0.4) & (x < 0.2), 1.0, -0.5)

    def exact(t, x):
        return where(x < 0.2 + t / 4, ((x + 0.4) / t).clamp(-0.5, 1), -0.5)

    conditions = {
        "law": fp.Conservation({"x": lambda u: u**2 / 2}, density=lambda u: u),
        "start": fp.Initial(u=block),
        "inlet": fp.Dirichlet("x_max", u=-0.5),
    }
    return fp.Problem(fp.Box(t=(0, 0.75), x=(-1, 1)), ["u"], conditions, reference=exact)


def spreading_moisture():
    """A damp patch in a dry bar, whose diffusivity vanishes with it: Barenblatt's solution."""
    diffusivity, power, width = 1.1e-9, 1.2, 5e-3
    age = power * width**2 / (2 * (power + 2) * diffusivity)

    def exact(t, x):
        spread = (1 + t / age) ** (1 / (power + 2))
        return torch.relu(1 - (x / (width * spread)) ** 2) ** (1 / power) / spread

    law = fp.Conservation(
        {"x": lambda u, u_x: -diffusivity * u.abs() ** power * u_x}, density=lambda u: u
    )
    conditions = {"law": law, "start": fp.Initial(u=exact), "ends": fp.Neumann("boundary", u=0)}
    return fp.Problem(fp.Box(t=(0, 86400), x=(0, 0.02)), ["u"], conditions, reference=exact)


def breaking_wave():
    """A sine on a current of 0.7 breaks at t = 1/π, and its shock then passes the periodic seam."""

    def exact(t, x):
        drifted = (x - 0.7 * t + 1) % 2 - 1
        low, high = torch.zeros_like(x), torch.ones_like(x)
        for _ in range(50):  # for the foot of the characteristic, on the near side of the shock
            foot = (low + high) / 2
            is_short = foot + t * torch.sin(math.pi * foot) < drifted.abs()
            low, high = where(is_short, foot, low), where(is_short, high, foot)
        return 0.7 + drifted.sign() * torch.sin(math.pi * foot)

    conditions = {
        "law": fp.Conservation({"x": lambda u: u**2 / 2}, density=lambda u: u),
        "start": fp.Initial(u=lambda x: 0.7 + torch.sin(math.pi * x)),
        "wrap": fp.Periodic("x"),
    }
    return fp.Problem(fp.Box(t=(0, 1.5), x=(-0.5, 1.5)), ["u"], conditions, reference=exact)


def waterflood():
    """Buckley and Leverett's flux is not convex, so a fan ends in a shock, which then leaves."""

    def share(s):
        return s**2 / (s**2 + (1 - s) ** 2)

    def exact(t, x):
        speed = (x / t).clamp(min=1e-12)
        product = (1 + 2 * speed - (1 + 4 * speed).sqrt()) / (4 * speed)  # s (1 - s)
        return where(speed < (1 + math.sqrt(2)) / 2, 0.5 + (0.25 - product).relu().sqrt(), 0)

    conditions = {
        "law": fp.Conservation({"x": share}, density=lambda s: s),
        "start": fp.Initial(s=0),
        "inlet": fp.Dirichlet("x_min", s=1),
    }
    return fp.Problem(fp.Box(t=(0, 1), x=(0, 1)), ["s"], conditions, reference=exact)


def reflected_bore():
    """A stream one metre deep meets a wall, and a bore runs back against it."""
    g, speed = 9.81, 2.0
    deep = optimize.brentq(lambda h: (h - 1) * math.sqrt(g * (h + 1) / (2 * h)) - speed, 1, 5)

    def exact(t, x):
        is_behind = x > -speed / (deep - 1) * t
        return where(is_behind, deep, 1.0), where(is_behind, 0.0, speed)

    conditions = {
        "law": fp.Conservation(
            {"x": lambda h, q: (q, q**2 / h + g * h**2 / 2)}, density=lambda h, q: (h, q)
        ),
        "start": fp.Initial(h=1, q=speed),
        "inlet": fp.Dirichlet("x_min", q=speed),
        "wall": fp.Dirichlet("x_max", q=0),
    }
    return fp.Problem(fp.Box(t=(0, 20), x=(-100, 0)), ["h", "q"], conditions, reference=exact)
