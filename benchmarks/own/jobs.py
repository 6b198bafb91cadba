"""Everyday research jobs, each stated as it is written down, with an independent answer.

A job returns its figures by name, and whether it converged. Each figure is a relative error.
"""

import math
import runpy
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import trimesh
from scipy.integrate import quad, solve_bvp
from torch import cos, exp, sin

import flowpinn as fp
from own import BROUGHT

EXAMPLES = Path(__file__).parents[2] / "examples"
PI = math.pi
# Trefethen and Betcke (2006). Three of them are those of the unit square.
L_SHAPE = [9.6397238440, 15.197251927, 2 * PI**2, 29.521481114, 31.912635957, 41.474509890]
L_SHAPE += [44.948487781, 5 * PI**2, 5 * PI**2, 56.709609887]


def _off(found, true):
    return float(np.max(np.abs(np.divide(found, true) - 1)))


def _scored(solution):
    return {name: errors.l2 for name, errors in solution.errors().items()}, solution.converged


def plate_with_hole(**options):
    """The example, with the tractions of Kirsch's endless plate on its outer edges."""
    example = runpy.run_path(str(EXAMPLES / "plate_with_hole.py"))
    pull, radius = example["PULL"], 0.02

    def kirsch(x, y, normal_x, normal_y):
        near, angle = radius**2 / (x**2 + y**2), 2 * torch.atan2(y, x)
        sxx = 1 - near * (1.5 * cos(angle) + cos(2 * angle)) + 1.5 * near**2 * cos(2 * angle)
        syy = -near * (0.5 * cos(angle) - cos(2 * angle)) - 1.5 * near**2 * cos(2 * angle)
        sxy = -near * (0.5 * sin(angle) + sin(2 * angle)) + 1.5 * near**2 * sin(2 * angle)
        return pull * (sxx * normal_x + sxy * normal_y), pull * (sxy * normal_x + syy * normal_y)

    def edges(x, y, tx, ty, normal_x, normal_y):
        true_x, true_y = kirsch(x, y, normal_x, normal_y)
        return tx - true_x, ty - true_y

    conditions = example["conditions"] | {
        "pulled": fp.Equation(edges, on=["x_max", "y_max"]),
        "free": fp.Dirichlet("hole", tx=0, ty=0),
    }
    solution = fp.solve(replace(example["problem"], conditions=conditions), **options)
    reaction = -pull * (0.1 - radius**2 / 0.2 - radius**4 / 2e-3)
    return {
        "stress concentration": _off(solution.evaluate("sxx", x=0, y=radius), 3 * pull),
        "reaction": _off(solution.integrate("tx", on="x_min"), reaction),
    }, solution.converged


def _modes(domain, equation, guess, true, **options):
    conditions = {"wave": fp.Equation(equation), "held": fp.Dirichlet("boundary", u=0)}
    problem = fp.Problem(domain, ["u"], conditions, unknowns={"lam": fp.Unknown(guess)})
    modes = fp.eigenmodes(problem, "lam", len(true), **options)
    found = [mode.unknowns["lam"] for mode in modes]
    return {"eigenvalues": _off(found, true)}, all(mode.converged for mode in modes)


def l_membrane(**options):
    shape = fp.Box(x=(-1, 1), y=(-1, 1)) - fp.Box(x=(0, 1), y=(-1, 0))
    return _modes(shape, lambda lam, u, lap_u: lap_u + lam * u, 0.0, L_SHAPE, **options)


def hydrogen():
    levels = -0.5 / np.arange(1, 7) ** 2
    return _modes(
        fp.Box(r=(0, 250)), lambda r, lam, u, u_rr: u_rr / 2 + (1 / r + lam) * u, -1.0, levels
    )


def cylinder_drag():
    problem = runpy.run_path(str(EXAMPLES / "cylinder_drag.py"))["problem"]
    solution = fp.solve(problem, tolerance=1e-4)
    drag, lift = solution.evaluate(lambda drag, lift: (drag, lift))
    return {"drag": _off(drag, 5.57953523), "lift": _off(lift, 0.01061895)}, solution.converged


def conjugate_heat(model=None, **options):
    """Poiseuille's flow under a wall that is heated in waves. Its answer is one Fourier mode."""
    peclet, conductivity, resistance, thickness, wave = 20, 4, 0.1, 0.5, PI / 2

    def slopes(s, z):  # the fluid on s in [0, 1], and the wall on 1 + thickness · s
        in_fluid = (wave**2 + 1j * wave * peclet * 4 * s * (1 - s)) * z[0]
        return [z[1], in_fluid, thickness * z[3], thickness * wave**2 * z[2]]

    def ends(low, high):
        joined = [low[2] - high[0] - resistance * high[1], conductivity * low[3] - high[1]]
        return np.array([low[0], conductivity * high[3] - 1, *joined])

    nodes = np.linspace(0, 1, 400)
    mode = solve_bvp(
        slopes, ends, nodes, np.zeros((4, 400), complex), tol=1e-10, max_nodes=10**5
    ).sol

    def reference(x, y):
        heights = y.numpy()
        shape = np.where(heights < 1, mode(heights)[0], mode((heights - 1) / thickness)[2])
        return {"u": 4 * y * (1 - y), "T": (shape * np.exp(1j * wave * x.numpy())).real}

    fluid = fp.Box(x=(0, 4), y=(0, 1), name="fluid")
    carried = {"x": lambda u, T, T_x: peclet * u * T - T_x, "y": lambda T_y: -T_y}
    conducted = {"x": lambda T_x: -conductivity * T_x, "y": lambda T_y: -conductivity * T_y}
    problem = fp.Problem(
        fluid | fp.Box(x=(0, 4), y=(1, 1 + thickness), name="wall"),
        fields={"u": fp.Field(inside="fluid"), "T": fp.Field()},
        conditions={
            "flow": fp.Equation(lambda lap_u: lap_u + 8),
            "no slip": fp.Dirichlet(["y_min", "fluid.y_max"], u=0),
            "carried": fp.Conservation(carried, inside="fluid"),
            "conducted": fp.Conservation(conducted, inside="wall"),
            "contact": fp.Interface(("fluid", "wall"), T=fp.Jump(lambda T_n: resistance * T_n)),
            "cooled": fp.Dirichlet("y_min", T=0),
            "heated": fp.Neumann("y_max", T=lambda x: cos(wave * x) / conductivity),
            "wrap": fp.Periodic("x"),
        },
        reference=reference,
    )
    return _scored(fp.solve(problem, model, **options))


def fokker_planck(model=None, **options):
    """The steady density in a double well, between walls that reflect."""
    total = quad(lambda x: math.exp(x**2 - x**4 / 2), -3, 3, epsabs=1e-13)[0]
    problem = fp.Problem(
        fp.Box(x=(-3, 3)),
        ["p"],
        {
            "steady": fp.Equation(lambda flux_x: flux_x),
            "walls": fp.Dirichlet("boundary", flux=0),
            "normalised": fp.Equation(lambda total: total - 1),
        },
        derived={"flux": lambda x, p, p_x: (x - x**3) * p - p_x / 2, "total": fp.Integral("p")},
        reference=lambda x: exp(x**2 - x**4 / 2) / total,
    )
    return _scored(fp.solve(problem, model, **options))


def volterra(model=None, **options):
    def forcing(t):
        return cos(t) + (t + exp(-(t**2)) * (sin(t) - t * cos(t))) / (1 + t**2)

    memory = fp.Integral(lambda t, s, u: exp(-t * s) * u, over={"t": "s"}, limits=(0, "t"))
    problem = fp.Problem(
        fp.Box(t=(0, 20)),
        ["u"],
        {"law": fp.Equation(lambda t, u, memory: u + memory - forcing(t))},
        derived={"memory": memory},
        reference=lambda t: cos(t),
    )
    return _scored(fp.solve(problem, model, **options))


def fredholm(model=None, **options):
    """Love's kernel, with the forcing that makes u = x²."""

    def forcing(x):
        angle, ratio = (
            torch.atan(1 - x) + torch.atan(1 + x),
            (1 + (1 - x) ** 2) / (1 + (1 + x) ** 2),
        )
        return x**2 + (2 + (x**2 - 1) * angle + x * ratio.log()) / PI

    pull = fp.Integral(lambda x, s, u: u / (PI * (1 + (x - s) ** 2)), over={"x": "s"})
    problem = fp.Problem(
        fp.Box(x=(-1, 1)),
        ["u"],
        {"law": fp.Equation(lambda x, u, pull: u + pull - forcing(x))},
        derived={"pull": pull},
        reference=lambda x: x**2,
    )
    return _scored(fp.solve(problem, model, **options))


def growing_film(**options):
    diffusivity, depth, rate, bulk, volume = 1e-14, 1e-6, 2e-8, 4500.0, 1e-5
    problem = fp.Problem(
        fp.Box(t=(0, 200), x=(0, depth)),
        {"c": fp.Field(), "film": fp.Field(axes=["t"])},
        {
            "solvent": fp.Equation(lambda c_t, c_xx: c_t - diffusivity * c_xx),
            "growth": fp.Equation(lambda film_t, at_wall: film_t - volume * rate * at_wall),
            "uptake": fp.Robin("x_min", c=(rate, diffusivity, 0)),
            "bulk": fp.Dirichlet("x_max", c=bulk),
            "start": fp.Initial(c=bulk, film=5e-9),
        },
        derived={"at_wall": fp.At("c", x=0)},
        reference=BROUGHT["growing_film"]().reference,
    )
    return _scored(fp.solve(problem, **options))


def diode():
    """The densities span twelve decades, so each is compared point by point."""
    carrier = fp.Field(positive=True)
    problem = replace(BROUGHT["diode"](), fields={"phi": fp.Field(), "n": carrier, "p": carrier})
    solution, x = fp.solve(problem), torch.linspace(-1e-4, 1e-4, 1001, dtype=torch.float64)
    found, true = solution(x=x.numpy()), problem.reference_values(x[:, None])
    carriers = max(_off(found[name], true[name].numpy()) for name in "np")
    return {"carriers": carriers}, solution.converged


def hidden_load():
    """Its figures are in standard errors."""
    x = (np.arange(25) + 0.5) / 25
    sag = (0.7 * x * (0.51 - x**2) + np.maximum(x - 0.3, 0) ** 3) / 2
    seen = sag + np.random.default_rng(0).normal(0, 1e-4, 25)
    problem = fp.Problem(
        fp.Box(x=(0, 1)),
        ["w"],
        {
            "beam": fp.Equation(lambda w_xxxx, load, spot: w_xxxx - load * spot),
            "pins": fp.Dirichlet("boundary", w=0, w_xx=0),
            "gauges": fp.Data({"x": x, "w": seen}, noise=1e-4),
        },
        unknowns={"load": fp.Unknown(1.0), "place": fp.Unknown(0.5, bounds=(0, 1))},
        derived={"spot": fp.Delta(x="place")},
    )
    solution = fp.solve(problem)
    return {
        name: abs(solution.unknowns[name] - true) / solution.standard_errors[name]
        for name, true in {"load": 3, "place": 0.3}.items()
    }, solution.converged


def stl_part(triangles=50_000, **options):
    """A ring that is heated inside and cooled through its skin, with a made-up answer."""

    def reference(x, y, z):
        return exp(x / 2) * sin(2 * y) + z**2

    def ambient(x, y, z, normal_x, normal_y, normal_z):
        slopes = exp(x / 2) * (sin(2 * y) * normal_x / 2 + 2 * cos(2 * y) * normal_y)
        return 5 * reference(x, y, z) + slopes + 2 * z * normal_z

    around = round((triangles / 5) ** 0.5)
    with tempfile.TemporaryDirectory() as folder:
        trimesh.creation.torus(1, 0.4, 5 * around // 2, around).export(path := f"{folder}/ring.stl")
        part = fp.Mesh(path, name="skin")
    conditions = {
        "heat": fp.Equation(lambda x, y, lap_T: lap_T + 3.75 * exp(x / 2) * sin(2 * y) - 2),
        "cooled": fp.Robin("skin", T=(5, 1, ambient)),
    }
    problem = fp.Problem(part, ["T"], conditions, reference=reference)
    return _scored(fp.solve(problem, **options))
