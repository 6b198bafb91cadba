"""Problems of the kinds that users ask about in public, on which one global network does badly.

A reference with no closed form is computed at its first call.
"""

import math
from functools import cache

import numpy as np
import torch
from scipy import integrate, optimize, special
from torch import cos, exp, sin
from torch.special import erfc, erfcx

import flowpinn as fp

PI = math.pi


def _reactor(jacket):
    start = {"c": 0.877, "T": 324.5}

    def rates(c, T):
        reaction = 7.2e10 * c * math.e ** (-8750 / T)  # for arrays and tensors alike
        return 1 - c - reaction, 350 - T + (5e4 * reaction + 500 * (jacket - T)) / 239

    def balances(c, T, c_t, T_t):
        feeding, warming = rates(c, T)
        return {"mass": c_t - feeding, "heat": T_t - warming}

    @cache
    def marched():
        options = {"method": "DOP853", "dense_output": True, "rtol": 1e-13, "atol": 1e-15}
        return integrate.solve_ivp(
            lambda _, y: rates(*y), (0, 10), [*start.values()], **options
        ).sol

    return fp.Problem(
        fp.Box(t=(0, 10)),
        ["c", "T"],
        {"tank": fp.Equation(balances), "start": fp.Initial(**start)},
        reference=lambda t: tuple(marched()(t.numpy())),
    )


def reactor_280():
    """A stirred tank with a reaction that gives off heat. A jacket at 280 K quenches it."""
    return _reactor(280.0)


def reactor_305():
    """The same tank with its jacket at 305 K, where it ignites again and again."""
    return _reactor(305.0)


def growing_film():
    """Solvent diffuses to an electrode and builds a film there: a field of time alone."""
    diffusivity, depth, uptake, bulk, molar_volume, thinnest = 1e-14, 1e-6, 2e-8, 4500.0, 1e-5, 5e-9
    biot, unit = uptake * depth / diffusivity, depth**2 / diffusivity
    switch = 0.005  # until then the far end is not felt, and from then on 40 modes are plenty

    def mismatch(k):
        return k / math.tan(k) + biot

    roots = [optimize.brentq(mismatch, j * PI - 2, j * PI - 1e-3, xtol=1e-15) for j in range(1, 41)]

    def exact(t, x):
        early, late, s = (t / unit).clamp(1e-30, switch), (t / unit).clamp(min=switch), x / depth
        z, reach = biot * early.sqrt(), s / (2 * early.sqrt())
        half_space = torch.erf(reach) + exp(-(reach**2)) * erfcx(reach + z)
        slab = (1 + biot * s) / (1 + biot)
        taken = (erfcx(z) - 1 + 2 * z / math.sqrt(PI)) / biot**2 + (late - switch) / (1 + biot)
        for k in roots:
            size = -2 * math.cos(k) / (k - math.sin(k) * math.cos(k))
            left = exp(-(k**2) * late)
            slab = slab + size * left * sin(k * (1 - s))
            taken = taken + size * math.sin(k) * (math.exp(-(k**2) * switch) - left) / k**2
        c = torch.where(t / unit < switch, half_space, slab)
        return bulk * c, thinnest + molar_volume * uptake * bulk * unit * taken

    return fp.Problem(
        fp.Box(t=(0, 200), x=(0, depth)),
        ["c", "film"],
        {
            "diffusion": fp.Equation(lambda c_t, c_xx: c_t - diffusivity * c_xx),
            "level": fp.Equation(lambda film_x: film_x),
            "deposit": fp.Equation(
                lambda c, film_t: film_t - molar_volume * uptake * c, on="x_min"
            ),
            "electrode": fp.Robin("x_min", c=(uptake, diffusivity, 0)),
            "reservoir": fp.Dirichlet("x_max", c=bulk),
            "start": fp.Initial(c=bulk, film=thinnest),
        },
        reference=exact,
    )


def long_wave():
    """An oscillation of 135 periods that is fixed only at its middle."""
    return fp.Problem(
        fp.Box(x=(-300, 300)),
        ["y"],
        {
            "swing": fp.Equation(lambda y, y_xx: y_xx + 2 * y),
            "crest": fp.Pin({"x": 0}, y=1, y_x=0),
        },
        reference=lambda x: cos(math.sqrt(2) * x),
    )


def long_wave_in_time():
    """The right half of that wave, from initial values."""
    return fp.Problem(
        fp.Box(t=(0, 300)),
        ["y"],
        {"swing": fp.Equation(lambda y, y_tt: y_tt + 2 * y), "crest": fp.Initial(y=1, y_t=0)},
        reference=lambda t: cos(math.sqrt(2) * t),
    )


def tracer_slug():
    """Tracer enters 30 m of aquifer for two days, so the inlet's value jumps twice."""
    dispersion = 0.1

    def opened(age, x):
        """Ogata and Banks's solution for a column with no end. Next to nothing gets to 30 m."""
        since = age.clamp(min=1e-30)
        behind, mirrored = ((x + way * since) / (4 * dispersion * since).sqrt() for way in (-1, 1))
        return (age >= 0) * (erfc(behind) + exp(-(behind**2)) * erfcx(mirrored)) / 2

    return fp.Problem(
        fp.Box(t=(0, 15), x=(0, 30)),
        ["c"],
        {
            "transport": fp.Equation(lambda c_t, c_x, c_xx: c_t + c_x - dispersion * c_xx),
            "start": fp.Initial(c=0),
            "well": fp.Dirichlet("x_min", c=lambda t: (t < 2).to(t.dtype)),
            "far": fp.Neumann("x_max", c=0),
        },
        reference=lambda t, x: opened(t, x) - opened(t - 2, x),
    )


def clad_rod():
    """A fuel rod in (r, z), 180 radii long: a nonlinear core, an interface, and 1/r on the axis."""
    core, outer, length, cold, sleeve, fade = 0.45, 0.5, 90.0, 0.08, 0.3, 900.0
    power, ripple, coolant = 300.0, -150.0, 300.0
    k = 2 * PI / length * np.arange(1, 16)

    def conductivity(r, T):
        return torch.where(r < core, cold * exp((coolant - T) / fade), sleeve)

    def balance(r, z, T, T_r, T_z, T_rr, T_zz):
        spreading = T_rr + T_r / r + T_zz - (r < core) * (T_r**2 + T_z**2) / fade
        source = power + ripple * cos(2 * PI * z / length)
        return conductivity(r, T) * spreading + (r < core) * source

    # Kirchhoff's potential in the core, and the rise in the sleeve, are series of Bessel functions.
    driven, mean_flux = np.r_[ripple, np.zeros(len(k) - 1)] / k**2, power * core / 2
    blend = special.k0(k * outer) / special.i0(k * outer)

    def rise(r, z, fluxes):
        slopes = k * (special.k1(k * core) + blend * special.i1(k * core))
        shapes = special.k0(np.outer(r, k)) - blend * special.i0(np.outer(r, k))
        waves = (shapes * np.cos(np.outer(z, k))) @ (fluxes / slopes)
        return (mean_flux * core * np.log(outer / r) + waves) / sleeve

    @cache
    def matched():
        """Pass the flux out and the temperature in, until the two series agree where they meet."""
        z, fluxes = np.arange(64) * length / 64, 0 * k
        for _ in range(40):
            potential = -cold * fade * np.expm1(-rise(np.full(64, core), z, fluxes) / fade)
            free = (potential @ np.cos(np.outer(z, k)) / 32 - driven) / special.i0(k * core)
            fluxes = -free * k * special.i1(k * core)
        return potential.mean(), free, fluxes

    def series(r, z):
        (mean, free, fluxes), r, z = matched(), r.numpy(), z.numpy()
        waves = (driven + free * special.i0(np.outer(r, k))) * np.cos(np.outer(z, k))
        potential = mean + power * (core**2 - r**2) / 4 + waves.sum(axis=1)
        inside = -fade * np.log1p(-potential / (cold * fade))
        return coolant + np.where(r < core, inside, rise(r.clip(core), z, fluxes))

    return fp.Problem(
        fp.Box(r=(0, outer), z=(0, length)),
        ["T"],
        {
            "conduction": fp.Equation(balance),
            "joint": fp.Interface(
                lambda r: r - core, flux=lambda r, T, T_n: conductivity(r, T) * T_n
            ),
            "coolant": fp.Dirichlet("r_max", T=coolant),
            "insulated": fp.Neumann(["r_min", "z_min", "z_max"], T=0),
        },
        reference=series,
    )


def diode():
    """A p-n junction of silicon at 0.3 V, in cm: densities that span twelve decades."""
    doping, intrinsic, bias, thermal, lifetime, half = 1e16, 1e10, 0.3, 0.02585, 1e-7, 1e-4
    coupling = 1.602e-19 / (11.7 * 8.854e-14)  # the elementary charge over the permittivity
    of_electrons, of_holes = 1400 * thermal, 450 * thermal  # diffusivities
    barrier = math.asinh(doping / (2 * intrinsic))
    many, few = intrinsic * math.exp(barrier), intrinsic * math.exp(-barrier)
    anode, cathode = bias - thermal * barrier, thermal * barrier

    def recombination(n, p):
        return (n * p - intrinsic**2) / (n + p + 2 * intrinsic) / lifetime

    def laws(x, phi_x, phi_xx, n, n_x, n_xx, p, p_x, p_xx):
        lost = recombination(n, p)
        return {
            "charge": phi_xx - coupling * (n - p - doping * x.sign()),
            "electrons": of_electrons * (n_xx - (phi_x * n_x + phi_xx * n) / thermal) - lost,
            "holes": of_holes * (p_xx + (phi_x * p_x + phi_xx * p) / thermal) - lost,
        }

    # The reference folds both sides onto |x| / half. It solves for the potential over `thermal`,
    # for Slotboom's variables u and v, which are smooth at the contacts, and for their fluxes.
    lift, sides = bias / thermal, np.array([[-1.0], [1.0]])

    def densities(psi, u, v):
        return intrinsic * u * np.exp(psi), intrinsic * v * np.exp(lift - psi)

    def slopes(_, state):
        psi, u, v, field, of_u, of_v = state.reshape(6, 2, -1)
        n, p = densities(psi, u, v)
        lost = half**2 * recombination(n, p) / intrinsic
        charge = half**2 * coupling / thermal * (n - p - doping * sides)
        firsts = field, of_u * np.exp(-psi), of_v * np.exp(psi - lift)
        return (sides * [*firsts, charge, lost / of_electrons, lost / of_holes]).reshape(12, -1)

    contacts = np.array([anode / thermal, barrier, math.exp(-lift), 1, 1, math.exp(-lift)])

    @cache
    def collocated():
        s = np.linspace(0, 1, 400)
        guess = np.zeros((6, 2, len(s)))
        guess[0] = lift / 2 + sides * (barrier - lift / 2) * np.tanh(8 * s)
        guess[1:3] = 1 - s * (sides < 0), 1 - s * (sides > 0)
        guess[3] = sides * np.gradient(guess[0], s, axis=1)
        found = integrate.solve_bvp(
            slopes,
            lambda junction, ends: np.r_[junction[::2] - junction[1::2], ends[:6] - contacts],
            s,
            guess.reshape(12, -1),
            tol=1e-7,
            max_nodes=50_000,
        )
        if not found.success:
            raise ArithmeticError(f"The diode's reference failed: {found.message}")
        return found.sol

    def unfolded(x):
        both = collocated()(abs(x.numpy()) / half)
        psi, u, v = np.where(x.numpy() < 0, both[:6:2], both[1:6:2])
        return thermal * psi, *densities(psi, u, v)

    return fp.Problem(
        fp.Box(x=(-half, half)),
        ["phi", "n", "p"],
        {
            "laws": fp.Equation(laws),
            "anode": fp.Dirichlet("x_min", phi=anode, n=few, p=many),
            "cathode": fp.Dirichlet("x_max", phi=cathode, n=many, p=few),
        },
        reference=unfolded,
    )


_LOAD = {"load": 3.0, "place": 0.3}


def _gauged_beam(bending, hinges, exact):
    x = (torch.arange(25, dtype=torch.float64) + 0.5) / 25
    noise = torch.from_numpy(1e-4 * np.random.default_rng(0).standard_normal(25))
    problem = fp.Problem(
        fp.Box(x=(0, 1)),
        ["w"],
        {
            "bending": fp.Equation(bending),
            "hinges": hinges,
            "gauges": fp.Data({"x": x, "w": exact(x) + noise}, noise=1e-4),
        },
        unknowns={"load": fp.Unknown(1.0), "place": fp.Unknown(0.5, bounds=(0, 1))},
        reference=exact,
    )
    return problem, dict(_LOAD)


def _sag(x, cube, width=0.0):
    """Of a hinged beam, where `cube` is max(x - place, 0)³ averaged over the load."""
    beyond = 1 - _LOAD["place"]
    return _LOAD["load"] / 6 * (cube + beyond * x * (1 - x**2 - beyond**2 - 3 * width**2))


def hidden_load():
    """How heavy a narrow load on a beam is, and where it stands, from 25 noisy gauges."""
    width = 0.01

    def bell(z):
        return exp(-(z**2) / 2) / math.sqrt(2 * PI)

    def exact(x):
        z = (x - _LOAD["place"]) / width
        cube = (z**3 + 3 * z) * torch.special.ndtr(z) + (z**2 + 2) * bell(z)
        return _sag(x, width**3 * cube, width)

    return _gauged_beam(
        lambda x, load, place, w_xxxx: w_xxxx - load / width * bell((x - place) / width),
        fp.Dirichlet("boundary", w=0, w_xx=0),
        exact,
    )


def hidden_load_by_moment():
    """The same for a load at one point, by its bending moment, whose kink is at an unknown."""
    return _gauged_beam(
        lambda x, load, place, w_xx: w_xx + load * (x * (1 - place) - (x - place).clamp(min=0)),
        fp.Dirichlet("boundary", w=0),
        lambda x: _sag(x, (x - _LOAD["place"]).clamp(min=0) ** 3),
    )


def zero_mean_coefficient():
    """An unknown function k(x) that multiplies u, which is measured and passes through zero."""

    def wave(x):
        return sin(2 * PI * x)

    x = torch.linspace(0, 1, 100, dtype=torch.float64)
    return fp.Problem(
        fp.Box(x=(0, 1)),
        ["u", "k"],
        {
            "balance": fp.Equation(
                lambda x, k, u, u_xx: u_xx - k * u + (1 + x + 4 * PI**2) * wave(x)
            ),
            "ends": fp.Dirichlet("boundary", u=0),
            "profile": fp.Data({"x": x, "u": wave(x)}),
        },
        reference=lambda x: (wave(x), 1 + x),
    )


def brief_dose():
    """A drug over a month, in hours. A dose of one minute adds as much as there was at first."""
    lifetime, begins, ends, rate = 720.0, 100.0, 100 + 1 / 60, 60.0

    def exact(t):
        until = t.clamp(begins, ends)
        given = -rate * lifetime * torch.expm1((begins - until) / lifetime)
        return exp(-t / lifetime) + given * exp((until - t) / lifetime)

    return fp.Problem(
        fp.Box(t=(0, 720)),
        ["u"],
        {
            "clearance": fp.Equation(
                lambda t, u, u_t: u_t + u / lifetime - rate * ((t > begins) & (t < ends))
            ),
            "start": fp.Initial(u=1),
        },
        reference=exact,
    )
