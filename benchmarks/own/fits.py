"""Inverse problems, controls and sweeps with known answers. Each takes a seed for its noise."""

import math

import numpy as np
import torch
from scipy.fft import dstn, idstn
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from torch import exp, sin

import flowpinn as fp

PI = math.pi
SIR_RATES, SIR_STARTS, SIR_NOISE = {"beta": 0.4, "gamma": 0.1}, (0.002, 0.02, 0.2), 0.005
LORENZ = {"sigma": 10, "rho": 28, "beta": 8 / 3}
LOTKA_VOLTERRA = {"a": 1.5, "b": 1, "c": 3, "d": 1}
DIFFUSIVITY, VISCOSITY = 0.3, 1 / 40


def trajectory(rates, start, times, tolerance=1e-12):
    """`(fields, times)`, by SciPy."""
    span, options = (0, times[-1]), {"rtol": tolerance, "atol": tolerance / 100}
    return solve_ivp(lambda _, y: rates(*y), span, start, "DOP853", times, **options).y


def noisy(values, noise, seed):
    return values + np.random.default_rng(seed).normal(0, noise, np.shape(values))


def _living(beta, gamma, infected, times, tolerance):
    def rates(S, I):  # noqa: E741
        return -beta * S * I, beta * S * I - gamma * I

    return trajectory(rates, [1 - infected, infected], times, tolerance).sum(axis=0)


def sir_tables(seed):
    """Three outbreaks of different lengths, in which only S + I is counted."""
    tables = []
    for at, infected in enumerate(SIR_STARTS):
        times = np.linspace(0, 80 - 20 * at, 40)
        exact = _living(*SIR_RATES.values(), infected, times, 1e-12)
        tables.append({"t": times, "total": noisy(exact, SIR_NOISE, [seed, at])})
    return tables


def sir(infected, table):
    def epidemic(beta, gamma, S, I, S_t, I_t):  # noqa: E741
        return S_t + beta * S * I, I_t - beta * S * I + gamma * I

    return fp.Problem(
        fp.Box(t=(0, table["t"][-1])),
        ["S", "I"],
        {
            "epidemic": fp.Equation(epidemic),
            "start": fp.Initial(S=1 - infected, I=infected),
            "counts": fp.Data(table, noise=SIR_NOISE),
        },
        unknowns={"beta": fp.Unknown(1.0, positive=True), "gamma": fp.Unknown(0.3, positive=True)},
        derived={"total": lambda S, I: S + I},  # noqa: E741
    )


def sir_by_scipy(tables):
    """The estimates and their covariance, by shooting from the same guesses."""

    def misfits(logarithms):
        rates, pairs = np.exp(logarithms), zip(SIR_STARTS, tables, strict=True)
        gaps = [
            _living(*rates, first, table["t"], 1e-10) - table["total"] for first, table in pairs
        ]
        return np.concatenate(gaps) / SIR_NOISE

    fit = least_squares(misfits, np.log([1.0, 0.3]), diff_step=1e-6)
    slopes = fit.jac / np.exp(fit.x)
    return np.exp(fit.x), np.linalg.inv(slopes.T @ slopes)


def lorenz(seed):
    """Ten units of time, which is some nine Lyapunov times, from guesses of 1."""

    def rates(x, y, z, sigma=10, rho=28, beta=8 / 3):
        return sigma * (y - x), x * (rho - z) - y, x * y - beta * z

    def residuals(sigma, rho, beta, x, y, z, x_t, y_t, z_t):
        wanted = rates(x, y, z, sigma, rho, beta)
        return x_t - wanted[0], y_t - wanted[1], z_t - wanted[2]

    times = np.linspace(0, 10, 400)
    seen = noisy(trajectory(rates, [-8, 7, 27], times), 0.3, seed)
    table = {"t": times, **dict(zip("xyz", seen, strict=True))}
    conditions = {"lorenz": fp.Equation(residuals), "seen": fp.Data(table)}
    unknowns = dict.fromkeys(LORENZ, fp.Unknown(1.0))
    return fp.Problem(fp.Box(t=(0, 10)), ["x", "y", "z"], conditions, unknowns=unknowns)


def lotka_volterra(seed, end=35, rows=150):
    """Ten periods, from guesses that are each three times too high or too low."""

    def residuals(a, b, c, d, x, y, x_t, y_t):
        return x_t - a * x + b * x * y, y_t + c * y - d * x * y

    times = np.linspace(0, end, rows)
    exact = trajectory(lambda x, y: (1.5 * x - x * y, x * y - 3 * y), [1, 1], times)
    table = {"t": times, **dict(zip("xy", noisy(exact, 0.1, seed), strict=True))}
    factors = 3.0 ** np.random.default_rng([seed, 1]).choice([-1, 1], 4)
    unknowns = {
        name: fp.Unknown(value * factor, positive=True)
        for (name, value), factor in zip(LOTKA_VOLTERRA.items(), factors, strict=True)
    }
    conditions = {"model": fp.Equation(residuals), "seen": fp.Data(table)}
    return fp.Problem(fp.Box(t=(0, end)), ["x", "y"], conditions, unknowns=unknowns)


def cooling(t, x):
    return exp(-DIFFUSIVITY * PI**2 * t) * sin(PI * x)


def rod(seed, rows=100, noise=0.01):
    """A diffusivity from scattered readings, whose noise is not stated."""
    t, x = torch.from_numpy(np.random.default_rng([seed, 1]).uniform(0, 1, (2, rows)))
    conditions = {
        "heat": fp.Equation(lambda k, u_t, u_xx: u_t - k * u_xx),
        "start": fp.Initial(u=lambda x: sin(PI * x)),
        "ends": fp.Dirichlet("boundary", u=0),
        "seen": fp.Data({"t": t, "x": x, "u": noisy(cooling(t, x).numpy(), noise, seed)}),
    }
    return fp.Problem(
        fp.Box(t=(0, 1), x=(0, 1)),
        ["u"],
        conditions,
        unknowns={"k": fp.Unknown(1.0, positive=True)},
        derived={"heat_content": fp.Integral("u")},
        reference=cooling,
    )


def kovasznay_flow(x, y):
    rate = 1 / (2 * VISCOSITY) - math.sqrt(1 / (2 * VISCOSITY) ** 2 + 4 * PI**2)
    wake = exp(rate * x)
    u, v = 1 - wake * torch.cos(2 * PI * y), rate / (2 * PI) * wake * sin(2 * PI * y)
    return {"u": u, "v": v, "p": (1 - wake**2) / 2}


def kovasznay(seed, has_walls=False, noise=0.01):
    """Pressure and viscosity from 500 velocities, by default with nothing known on the walls."""

    def flow(nu, u, v, u_x, u_y, v_x, v_y, p_x, p_y, lap_u, lap_v):
        return u * u_x + v * u_y + p_x - nu * lap_u, u * v_x + v * v_y + p_y - nu * lap_v, u_x + v_y

    x, y = torch.from_numpy(np.random.default_rng([seed, 1]).uniform(-0.5, (1, 1.5), (500, 2))).T
    exact = kovasznay_flow(x, y)
    u, v = noisy(np.array([exact["u"], exact["v"]]), noise, seed)
    conditions = {
        "flow": fp.Equation(flow),
        "level": fp.Pin({"x": 0, "y": 0}, p=0),
        "seen": fp.Data({"x": x, "y": y, "u": u, "v": v}),
    }
    if has_walls:
        given = {name: lambda x, y, own=name: kovasznay_flow(x, y)[own] for name in "uv"}
        conditions["walls"] = fp.Dirichlet("boundary", **given)
    return fp.Problem(
        fp.Box(x=(-0.5, 1), y=(-0.5, 1.5)),
        ["u", "v", "p"],
        conditions,
        unknowns={"nu": fp.Unknown(0.1, positive=True)},
        reference=kovasznay_flow,
    )


def conductivity(u):
    return 0.3 + 0.2 * u**2 + 0.05 * sin(4 * u)


def nonlinear_heat(seed, noise, rows=400):
    """k(u) in u_t = (k u_x)_x + f, whose source is made for a known u. The noise is absolute."""

    def exact(t, x):
        return sin(PI * x) * (0.4 + t * (1.6 - t)) + 0.3 * x * t

    def source(t, x):
        size, u = 0.4 + t * (1.6 - t), exact(t, x)
        u_t, u_x = sin(PI * x) * (1.6 - 2 * t) + 0.3 * x, PI * torch.cos(PI * x) * size + 0.3 * t
        slope = 0.4 * u + 0.2 * torch.cos(4 * u)
        return u_t - slope * u_x**2 + conductivity(u) * PI**2 * sin(PI * x) * size

    t, x = torch.from_numpy(np.random.default_rng([seed, 1]).uniform(0, 1, (2, rows)))
    conditions = {
        "heat": fp.Conservation({"x": lambda k, u_x: -k * u_x}, lambda u: u, source),
        "start": fp.Initial(u=exact),
        "ends": fp.Dirichlet("boundary", u=exact),
        "seen": fp.Data({"t": t, "x": x, "u": noisy(exact(t, x).numpy(), noise, seed)}),
    }
    unknowns = {"k": fp.UnknownFunction(1.0, of="u", positive=True)}
    return fp.Problem(
        fp.Box(t=(0, 1), x=(0, 1)), ["u"], conditions, unknowns=unknowns, reference=exact
    )


def growth_rate(u):
    return u * (1 - u) * (1 + 0.5 * np.sin(5 * u))


def growth(seed, noise=0.01):
    """f(u) in u' = f(u), from 100 readings."""
    times = np.linspace(0, 6, 100)
    table = {"t": times, "u": noisy(trajectory(growth_rate, [0.05], times)[0], noise, seed)}
    conditions = {
        "growth": fp.Equation(lambda f, u_t: u_t - f),
        "start": fp.Initial(u=0.05),
        "seen": fp.Data(table),
    }
    unknowns = {"f": fp.UnknownFunction(0.1, of="u")}
    return fp.Problem(fp.Box(t=(0, 6)), ["u"], conditions, unknowns=unknowns)


def _modes(x, y, gain):
    """Three modes of the unit square, each times a function of its eigenvalue."""
    return sum(
        size * gain(PI**2 * (i**2 + j**2)) * sin(i * PI * x) * sin(j * PI * y)
        for i, j, size in [(1, 1, 1.0), (2, 1, 0.5), (3, 2, -0.3)]
    )


def poisson_control(cost=1e-4, **control):
    """The least ∫ (u - target)² + cost · f² with -Δu = f."""

    def exact(x, y):
        u = _modes(x, y, lambda rate: 1 / (1 + cost * rate**2))
        return u, _modes(x, y, lambda rate: rate / (1 + cost * rate**2))

    conditions = {
        "state": fp.Equation(lambda f, lap_u: lap_u + f),
        "walls": fp.Dirichlet("boundary", u=0),
        "cost": fp.Minimize(lambda x, y, u, f: (u - _modes(x, y, lambda _: 1), cost**0.5 * f)),
    }
    fields = {"u": fp.Field(), "f": fp.Field(**control)}
    return fp.Problem(fp.Box(x=(0, 1), y=(0, 1)), fields, conditions, reference=exact)


def bounded_control_by_differences(highest, cost=1e-4, count=255):
    """The same with f ≤ `highest`, by sine transforms and projected gradients: nodes, u and f."""
    nodes = np.arange(1, count + 1) / (count + 1)
    x, y = np.meshgrid(nodes, nodes, indexing="ij")
    target = _modes(torch.from_numpy(x), torch.from_numpy(y), lambda _: 1).numpy()
    rates = (PI * (count + 1)) ** 2 * (x**2 + y**2)

    def state(load):
        return idstn(dstn(load, type=1) / rates, type=1)

    control, curvature = np.zeros_like(x), cost + rates.min() ** -2
    for _ in range(int(25 * curvature / cost)):
        slope = state(state(control) - target) + cost * control
        control = np.minimum(control - slope / curvature, highest)
    return {"x": x, "y": y}, {"u": state(control), "f": control}


def _swept(domain, equation, value, **conditions):
    """A maker of the problem with its coefficient k at a multiple of that value."""
    stated = {
        "equation": fp.Equation(equation),
        "walls": fp.Dirichlet("boundary", u=0),
    } | conditions
    return lambda factor: fp.Problem(domain, ["u"], stated, derived={"k": factor * value})


_SQUARE = fp.Box(x=(0, 1), y=(0, 1))
SWEPT = {
    "Bratu": _swept(_SQUARE, lambda k, u, lap_u: lap_u + k * exp(u), 5),
    "a layer": _swept(_SQUARE, lambda k, u_x, u_y, lap_u: u_x + u_y / 2 - k * lap_u - 1, 0.03),
    "an L": _swept(
        fp.Box(x=(-1, 1), y=(-1, 1)) - _SQUARE, lambda k, u, lap_u: lap_u + 1 - k * u**3, 50
    ),
    "a front": _swept(
        _SQUARE,
        lambda k, x, y, lap_u: lap_u + k**2 * torch.tanh(z := k * (x + y - 1)) / z.cosh() ** 2,
        30,
    ),
    "Burgers": _swept(
        fp.Box(t=(0, 1), x=(-1, 1)),
        lambda k, u, u_t, u_x, u_xx: u_t + u * u_x - k * u_xx,
        0.01 / PI,
        start=fp.Initial(u=lambda x: -sin(PI * x)),
    ),
}
