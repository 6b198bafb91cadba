"""Problems written after the defaults of patches were settled. Each function joins `UNSEEN`.

A reference with no closed form is computed at its first call. Units are SI unless they are named.
"""

import math
from functools import cache

import numpy as np
import torch
from scipy import fft, integrate, optimize
from torch import cosh, exp, sin, sinh

import flowpinn as fp

PI = math.pi
MU_0 = 4e-7 * PI


def _marched(rates, end, start, sizes, method):
    """A function that gives the trajectory, in which each state is about its size."""

    @cache
    def trajectory():
        options = {"method": method, "dense_output": True, "rtol": 1e-13, "atol": 1e-14 * sizes}
        found = integrate.solve_ivp(lambda _, y: rates(y), (0, end), start, **options)
        if not found.success:
            raise ArithmeticError(f"A reference failed: {found.message}")
        return found.sol

    return lambda t: trajectory()(t.numpy())


def _powers(z, count):
    """z, z², … along a new last axis."""
    return z[:, None] ** torch.arange(1, count + 1)


def rod_withdrawal():
    """Half a dollar of reactivity in a core, in MW: a jump of 6 ms, then 100 s of feedback."""
    shares = [2.15e-4, 1.424e-3, 1.274e-3, 2.568e-3, 7.48e-4, 2.73e-4]  # of delayed neutrons
    decays = [0.0124, 0.0305, 0.111, 0.301, 1.14, 3.01]
    generation, step, feedback = 2e-5, 3.25e-3, 4e-5
    power, capacity, cooling, coolant = 10.0, 5.0, 0.25, 310.0
    warm = coolant + power / cooling
    groups = list(zip(shares, decays, strict=True))
    start = {"P": power, "T": warm} | {
        f"c{at}": share * power / (generation * decay)
        for at, (share, decay) in enumerate(groups, 1)
    }

    def rates(state):
        P, T, *precursors = state
        prompt = (step - feedback * (T - warm) - sum(shares)) * P / generation
        delayed = [decay * c for decay, c in zip(decays, precursors, strict=True)]
        stored = [
            share * P / generation - lost for share, lost in zip(shares, delayed, strict=True)
        ]
        return prompt + sum(delayed), (P - cooling * (T - coolant)) / capacity, *stored

    def kinetics(P, T, c1, c2, c3, c4, c5, c6, P_t, T_t, c1_t, c2_t, c3_t, c4_t, c5_t, c6_t):
        slopes = P_t, T_t, c1_t, c2_t, c3_t, c4_t, c5_t, c6_t
        rows = zip(start, slopes, rates([P, T, c1, c2, c3, c4, c5, c6]), strict=True)
        return {name: slope - rate for name, slope, rate in rows}

    first = np.array([*start.values()])
    marched = _marched(rates, 100, first, first, "LSODA")
    return fp.Problem(
        fp.Box(t=(0, 100)),
        [*start],
        {"kinetics": fp.Equation(kinetics), "critical": fp.Initial(**start)},
        reference=lambda t: tuple(marched(t)),
    )


def scrubber_film():
    """CO₂ meets caustic soda in a liquid film at a Hatta number of 236, and reacts in a sheet."""
    depth, rate, of_gas, of_base, saturated, bulk = 1e-4, 10.0, 1.8e-9, 3e-9, 30.0, 1000.0

    def balances(gas, base, gas_xx, base_xx):
        reaction = rate * gas * base
        return {"gas": of_gas * gas_xx - reaction, "base": of_base * base_xx - 2 * reaction}

    # The reference is in units of the film's depth and of the two given concentrations.
    uses = rate * depth**2 * np.array([[bulk / of_gas], [2 * saturated / of_base]])

    @cache
    def collocated():
        s = np.linspace(0, 1, 400) ** 2
        excess = 1 - s * (1 + uses[0] / uses[1])  # as if the reaction were instant
        guess = np.array([excess.clip(0), (-excess * uses[1] / uses[0]).clip(0)])
        found = integrate.solve_bvp(
            lambda _, y: np.r_[y[2:], uses * y[0] * y[1]],
            lambda surface, deep: np.array([surface[0] - 1, surface[3], deep[0], deep[1] - 1]),
            s,
            np.r_[guess, np.gradient(guess, s, axis=1)],
            tol=1e-8,
            max_nodes=50_000,
        )
        if not found.success:
            raise ArithmeticError(f"The scrubber's reference failed: {found.message}")
        return found.sol

    def profiles(x):
        gas, base = collocated()(x.numpy() / depth)[:2]
        return saturated * gas, bulk * base

    return fp.Problem(
        fp.Box(x=(0, depth)),
        ["gas", "base"],
        {
            "balances": fp.Equation(balances),
            "surface": fp.Dirichlet("x_min", gas=saturated),
            "involatile": fp.Neumann("x_min", base=0),
            "bulk": fp.Dirichlet("x_max", gas=0, base=bulk),
        },
        reference=profiles,
    )


def composite_joist():
    """Concrete screwed to timber, which slips, under drifted snow: Newmark's sixth order."""
    span, loose, bonded, grip, light, heavy = 8.0, 4e6, 1.4e7, 2.5, 1e3, 6e3

    def load(x):
        return light + (heavy - light) * x / span

    def exact(x):
        s, rigid, moment, ends = x / span, 0, 0, 0
        for size, r in (light, 1 - s), (heavy, s):  # two triangular loads
            rigid = rigid + size * span**4 * r * (7 - 10 * r**2 + 3 * r**4) / 360
            moment = moment + size * span**2 * r * (1 - r**2) / 6
            ends = ends + size * (sinh(grip * span * r) / math.sinh(grip * span) - r)
        return rigid / bonded + (1 / loose - 1 / bonded) * (moment / grip**2 + ends / grip**4)

    return fp.Problem(
        fp.Box(x=(0, span)),
        ["w"],
        {
            "bending": fp.Equation(
                lambda x, w_xxxx, w_xxxxxx: w_xxxxxx - grip**2 * (w_xxxx - load(x) / bonded)
            ),
            "bearings": fp.Dirichlet("boundary", w=0, w_xx=0, w_xxxx=lambda x: load(x) / loose),
        },
        reference=exact,
    )


def heart_fibre():
    """An action potential runs along a fibre, which then recovers, in mV, ms and mm."""
    length, end, spreading, rest, swing, modes = 30.0, 300.0, 0.1, -85.0, 110.0, 224

    def membrane(V, w):
        """Rogers and McCulloch's form of FitzHugh's kinetics."""
        u = (V - rest) / swing
        return swing * u * (0.26 * (u - 0.13) * (1 - u) - 0.1 * w), 0.013 * (u - w)

    def stimulus(x):
        return rest + 0.8 * swing * math.e ** (-((x / 3) ** 2))  # for arrays and tensors alike

    def monodomain(V, w, V_t, w_t, V_xx):
        current, recovery = membrane(V, w)
        return {"charge": V_t - spreading * V_xx - current, "gate": w_t - recovery}

    # The reference marches the values at the nodes of a cosine series.
    k, nodes = PI / length * np.arange(modes), (np.arange(modes) + 0.5) * length / modes

    def rates(state):
        V, w = state.reshape(2, modes)
        current, recovery = membrane(V, w)
        return np.concatenate([current - spreading * fft.idct(k**2 * fft.dct(V - rest)), recovery])

    sizes = np.repeat([swing, 1.0], modes)
    marched = _marched(rates, end, np.r_[stimulus(nodes), 0 * nodes], sizes, "DOP853")

    def series(t, x):
        amplitudes = fft.dct(marched(t).reshape(2, modes, -1), axis=1) / modes
        amplitudes[:, 0] /= 2
        return tuple((amplitudes * np.cos(np.outer(k, x.numpy()))).sum(axis=1))

    return fp.Problem(
        fp.Box(t=(0, end), x=(0, length)),
        ["V", "w"],
        {
            "monodomain": fp.Equation(monodomain),
            "paced": fp.Initial(V=stimulus, w=0),
            "sealed": fp.Neumann("boundary", V=0),
        },
        reference=series,
    )


def frost_front():
    """Wet ground freezes from the 1st day to the 30th. The front is Neumann's, and gives heat."""
    frozen, thawed, of_frozen, of_thawed = 2.2, 1.4, 1.2e-6, 5e-7  # conductivities, diffusivities
    latent, surface, melting, deep, day = 1e8, 258.15, 273.15, 281.15, 86400.0

    def amplitudes(pace):
        above = (melting - surface) / math.erf(pace / (2 * math.sqrt(of_frozen)))
        return above, (deep - melting) / math.erfc(pace / (2 * math.sqrt(of_thawed)))

    def imbalance(pace):
        above, below = amplitudes(pace)
        leaving = frozen * above * math.exp(-(pace**2) / (4 * of_frozen)) / math.sqrt(of_frozen)
        coming = thawed * below * math.exp(-(pace**2) / (4 * of_thawed)) / math.sqrt(of_thawed)
        return (leaving - coming) / math.sqrt(PI) - latent * pace / 2

    pace = optimize.brentq(imbalance, 1e-5, 3e-3, xtol=1e-19)
    above, below = amplitudes(pace)

    def level(t, x):
        return x - pace * t.sqrt()

    def exact(t, x):
        ice = surface + above * torch.erf(x / (4 * of_frozen * t).sqrt())
        water = deep - below * torch.erfc(x / (4 * of_thawed * t).sqrt())
        return torch.where(level(t, x) < 0, ice, water)

    def conduction(t, x, T_t, T_xx):
        return T_t - torch.where(level(t, x) < 0, of_frozen * T_xx, of_thawed * T_xx)

    def heat(t, x, T_n):
        released = latent * pace / (2 * t.sqrt())
        return torch.where(level(t, x) < 0, frozen * T_n, thawed * T_n + released)

    return fp.Problem(
        fp.Box(t=(day, 30 * day), x=(0, 4)),
        ["T"],
        {
            "conduction": fp.Equation(conduction),
            "front": fp.Interface(level, heat=heat),
            "start": fp.Initial(T=exact),
            "surface": fp.Dirichlet("x_min", T=surface),
            "deep": fp.Dirichlet("x_max", T=exact),
        },
        reference=exact,
    )


def mould_insert():
    """A round steel insert in a held mould, with a cartridge heater and a channel of water."""
    k, flux, film, water, mould, radius, count = 28.0, 1.5e5, 6e3, 293.0, 333.0, 0.04, 48
    heater, channel = (complex(-0.016, 0.008), 0.005), (complex(0.014, -0.01), 0.008)

    def harmonics(z):
        """Harmonic functions of x + iy, as real parts: multipoles in each bore, and powers."""
        bores = [size / (z - centre) for centre, size in (heater, channel)]
        powers = torch.cat([_powers(each, count) for each in (z / radius, *bores)], dim=1)
        logs = torch.stack([torch.ones_like(z), *(each.log() for each in bores)], dim=1)
        return torch.cat([logs.real, powers.real, powers.imag], dim=1)

    def outward(z, normal):
        """Their slopes along a normal."""
        gaps = [z - centre for centre, _ in (heater, channel)]
        bases = z / radius, heater[1] / gaps[0], channel[1] / gaps[1]
        growths = normal / z, -normal / gaps[0], -normal / gaps[1]
        orders = torch.arange(1, count + 1)
        pairs = zip(bases, growths, strict=True)
        powers = torch.cat([orders * _powers(b, count) * g[:, None] for b, g in pairs], dim=1)
        logs = torch.stack([0 * z, *growths[1:]], dim=1)
        return torch.cat([logs.real, powers.real, powers.imag], dim=1)

    @cache
    def fitted():
        turn = exp(2j * PI * torch.arange(4 * count, dtype=torch.float64) / (4 * count))
        hot, wet = (centre + size * turn for centre, size in (heater, channel))
        rows = [
            harmonics(radius * turn),
            heater[1] * outward(hot, -turn),
            harmonics(wet) + k / film * outward(wet, -turn),
        ]
        values = np.repeat([mould, heater[1] * flux / k, water], len(turn))
        return torch.from_numpy(np.linalg.lstsq(torch.cat(rows).numpy(), values, rcond=None)[0])

    def bore(centre, size, name):
        return fp.Ball(x=centre.real, y=centre.imag, radius=size, name=name)

    return fp.Problem(
        bore(0j, radius, "seat") - bore(*heater, "heater") - bore(*channel, "channel"),
        ["T"],
        {
            "conduction": fp.Equation(lambda lap_T: lap_T),
            "held": fp.Dirichlet("seat", T=mould),
            "heated": fp.Neumann("heater", T=flux / k),
            "cooled": fp.Robin("channel", T=(film, k, film * water)),
        },
        reference=lambda x, y: harmonics(torch.complex(x, y)) @ fitted(),
    )


def steel_conduit():
    """The magnetic potential of two cables of ±200 A that lie low in a steel pipe."""
    bore, skin, far, permeability, core, count = 0.025, 0.03, 0.06, 300.0, 0.006, 64
    cables = {complex(-0.009, -0.01): 200.0, complex(0.007, -0.012): -200.0}

    def squared(x, y, centre=0j):
        return (x - centre.real) ** 2 + (y - centre.imag) ** 2

    def ampere(x, y, lap_A):
        currents = [(squared(x, y, at) < core**2).to(x.dtype) * size for at, size in cables.items()]
        return lap_A + MU_0 * sum(currents) / (PI * core**2)

    def tangential(x, y, A_n):
        in_steel = (squared(x, y) > bore**2) & (squared(x, y) < skin**2)
        return torch.where(in_steel, A_n / permeability, A_n)

    def response(n):
        """To (bore / r)ⁿ: the echo inside, two waves in the steel, and what leaks out."""
        wall, gap, m = (bore / skin) ** n, (skin / far) ** (2 * n), 1 / permeability
        matching = [
            [-1, wall, 1, 0],
            [-1, m * wall, -m, 0],
            [0, 1, wall, gap - 1],
            [0, m, -m * wall, 1 + gap],
        ]
        return np.linalg.solve(matching, [1, -1, 0, 0])

    orders = np.arange(1, count + 1)
    poles = sum(size * (at / bore) ** orders / orders for at, size in cables.items())
    echo, rising, falling, leak = torch.from_numpy(np.array([*map(response, orders)]).T * poles)

    def exact(x, y):
        z, r2 = torch.complex(x, y), squared(x, y)

        def outgoing(size, amplitudes):
            return (_powers(size / torch.where(r2 < core**2, bore, z), count) @ amplitudes).real

        def regular(size, amplitudes):
            return (_powers(z / size, count) @ amplitudes.conj()).real

        inside = regular(bore, echo)
        for at, size in cables.items():
            reach = squared(x, y, at) / core**2
            inside = inside - size / 2 * torch.where(reach < 1, reach - 1, reach.clamp(min=1).log())
        steel = regular(skin, rising) + outgoing(bore, falling)
        outside = outgoing(skin, leak) - regular(far**2 / skin, leak)
        beyond = torch.where(r2 < skin**2, steel, outside)
        return MU_0 / (2 * PI) * torch.where(r2 < bore**2, inside, beyond)

    return fp.Problem(
        fp.Ball(x=0, y=0, radius=far),
        ["A"],
        {
            "ampere": fp.Equation(ampere),
            "bore": fp.Interface(lambda x, y: squared(x, y) - bore**2, field=tangential),
            "skin": fp.Interface(lambda x, y: squared(x, y) - skin**2, field=tangential),
            "far": fp.Dirichlet("boundary", A=0),
        },
        reference=exact,
    )


def blanket_channel():
    """Lead-lithium between insulating walls, for every field B up to a Hartmann number of 80."""
    half, viscosity, conductivity, drive = 0.01, 1.9e-3, 7.5e5, 50.0

    def exact(y, B):
        hartmann, s = B * half * math.sqrt(conductivity / viscosity), y / half
        shape = (cosh(hartmann) - cosh(hartmann * s)) / (hartmann * sinh(hartmann))
        induced = MU_0 * drive * half / B * (sinh(hartmann * s) / sinh(hartmann) - s)
        return drive * half**2 / viscosity * shape, induced

    def laws(B, u_y, u_yy, induced_y, induced_yy):
        return {
            "momentum": viscosity * u_yy + B * induced_y / MU_0 + drive,
            "induction": induced_yy / (MU_0 * conductivity) + B * u_y,
        }

    return fp.Problem(
        fp.Box(y=(-half, half)) * fp.Parameters(B=(0.02, 0.4)),
        ["u", "induced"],
        {"laws": fp.Equation(laws), "walls": fp.Dirichlet("boundary", u=0, induced=0)},
        reference=exact,
    )


def fermenter():
    """Monod's constants, a yield and a death rate from hourly samples of a batch, in g/L and h."""
    truth = {"fastest": 0.45, "saturation": 1.5, "gain": 0.48, "death": 0.02}

    def rates(cells, sugar, fastest, saturation, gain, death):
        growth = fastest * cells * sugar / (saturation + sugar)
        return growth - death * cells, -growth / gain

    def balances(cells, sugar, cells_t, sugar_t, fastest, saturation, gain, death):
        growing, feeding = rates(cells, sugar, fastest, saturation, gain, death)
        return {"cells": cells_t - growing, "sugar": sugar_t - feeding}

    start = np.array([0.1, 20.0])
    marched = _marched(lambda y: rates(*y, **truth), 18, start, start, "DOP853")
    hours = torch.arange(1, 19, dtype=torch.float64)
    cells, sugar = marched(hours)
    problem = fp.Problem(
        fp.Box(t=(0, 18)),
        ["cells", "sugar"],
        {
            "balances": fp.Equation(balances),
            "inoculum": fp.Initial(cells=0.1, sugar=20.0),
            "samples": fp.Data({"t": hours, "cells": cells, "sugar": sugar}),
        },
        unknowns={
            "fastest": fp.Unknown(0.05, positive=True),
            "saturation": fp.Unknown(20.0, positive=True),
            "gain": fp.Unknown(0.1, bounds=(0, 1)),
            "death": fp.Unknown(0.2, positive=True),
        },
        reference=lambda t: tuple(marched(t)),
    )
    return problem, truth


def focused_ultrasound():
    """Tissue's conductivity, perfusion and absorbed power, from three probes: Pennes's equation."""
    truth = {"k": 0.52, "perfusion": 2e4, "power": 1.5e6}
    capacity, body, depth, focus, width, burst, end = 3.8e6, 37.0, 0.05, 0.02, 3e-3, 40.0, 240.0
    waves = PI / depth * torch.arange(1, 73, dtype=torch.float64)
    decays = (truth["k"] * waves**2 + truth["perfusion"]) / capacity
    spectrum = 2 * math.sqrt(PI) * width / depth * exp(-((waves * width / 2) ** 2))
    plateaus = truth["power"] * spectrum * sin(waves * focus) / (capacity * decays)

    def exact(t, x):
        since = (t - burst).clamp(min=0)
        reached = exp(-decays * since[:, None]) - exp(-decays * t[:, None])
        return body + (reached * sin(waves * x[:, None])) @ plateaus

    def bioheat(t, x, k, perfusion, power, T, T_t, T_xx):
        beam = (t < burst) * power * exp(-(((x - focus) / width) ** 2))
        return capacity * T_t - k * T_xx + perfusion * (T - body) - beam

    times = torch.linspace(8, end, 30, dtype=torch.float64)
    t, x = torch.cartesian_prod(times, times.new_tensor([0.015, 0.021, 0.028])).T
    problem = fp.Problem(
        fp.Box(t=(0, end), x=(0, depth)),
        ["T"],
        {
            "bioheat": fp.Equation(bioheat),
            "start": fp.Initial(T=body),
            "ends": fp.Dirichlet("boundary", T=body),
            "probes": fp.Data({"t": t, "x": x, "T": exact(t, x)}),
        },
        unknowns={
            "k": fp.Unknown(5.0, positive=True),
            "perfusion": fp.Unknown(500.0, positive=True),
            "power": fp.Unknown(1e5, positive=True),
        },
        reference=exact,
    )
    return problem, truth
