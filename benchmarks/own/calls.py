"""Every call that users make, on a small and on a large input.

No default was tuned on these problems. The small input is a pin fin on a box, in a few cells. The
large one is a plate with nine holes and two fields, in hundreds of cut cells.
"""

import subprocess
import sys
from functools import cached_property, partial
from itertools import product

import numpy as np
import torch
from matplotlib import pyplot

import flowpinn as fp


def _plate():
    shape = fp.Box(x=(0, 3), y=(0, 3))
    for x, y in product((0.6, 1.5, 2.4), repeat=2):
        shape -= fp.Ball(x=x, y=y, radius=0.2, name="holes")
    return shape


def _fin(shape, **more):
    def exact(t, x):
        return torch.exp(-t * (1 + 0.2 * 2.5**2)) * torch.cos(2.5 * x)

    conditions = {
        "heat": fp.Equation(lambda k, u, u_t, u_xx: u_t - k * u_xx + u),
        "start": fp.Initial(u=lambda x: torch.cos(2.5 * x)),
        "ends": fp.Dirichlet("boundary", u=exact),
    }
    if not more:
        return fp.Problem(shape, ["u"], conditions, derived={"k": 0.2}, reference=exact)
    unknowns = {"k": fp.Unknown(1.0, positive=True)}
    return fp.Problem(shape, ["u"], conditions | more, unknowns=unknowns, reference=exact)


def _exchanger(shape):
    def exchange(x, y, u, v, lap_u, lap_v):
        return lap_u - 4 * (u - v) + torch.sin(2 * x) * y, lap_v + 4 * (u - v)

    walls = ["x_min", "x_max", "y_min", "y_max"]
    conditions = {
        "exchange": fp.Equation(exchange),
        "holes": fp.Dirichlet("holes", u=1, v=0),
        "walls": fp.Neumann(walls, u=0, v=0),
    }
    return fp.Problem(shape, ["u", "v"], conditions)


class Input:
    """What the calls need, each made when it is first asked for, outside their time."""

    def __init__(self, is_large, folder):
        self.is_large, self.folder = is_large, folder
        self.build_shape = _plate if is_large else partial(fp.Box, t=(0, 1), x=(0, 2))
        self.state = _exchanger if is_large else _fin

    def either(self, small, large):
        return large if self.is_large else small

    @cached_property
    def problem(self):
        return self.state(self.build_shape())

    @cached_property
    def solution(self):
        return fp.solve(self.problem, progress=False)

    @cached_property
    def fit(self):
        """A diffusivity from a noisy table."""
        rng = np.random.default_rng(0)
        t, x = rng.random((2, self.either(100, 100_000))) * [[1], [2]]
        readings = rng.normal(np.exp(-2.25 * t) * np.cos(2.5 * x), 0.01)
        data = fp.Data({"t": t, "x": x, "u": readings})
        return fp.solve(_fin(fp.Box(t=(0, 1), x=(0, 2)), readings=data), progress=False)

    @cached_property
    def flow(self):
        """The fin, and a network of the default size or a deep one of about 3,400 weights."""
        problem = _fin(fp.Box(t=(0, 1), x=(0, 2)))
        return problem, fp.ResPINN(problem, **self.either({}, {"width": 20, "blocks": 8}))

    @cached_property
    def trained(self):
        return fp.solve(*self.flow, fp.GaussNewton(10), progress=False)

    @cached_property
    def saved(self):
        self.solution.save(path := self.folder / "saved.safetensors")
        return path

    def points(self, count, problem=None):
        """Random ones in the bounding box, or one inside the domain as plain numbers."""
        bounds, rng = (problem or self.problem).domain.bounds, np.random.default_rng(1)
        if count == 1:
            return {axis: low + (high - low) / 3 for axis, (low, high) in bounds.items()}
        return {axis: rng.uniform(*span, count) for axis, span in bounds.items()}


def _drawn(draw, *arguments):
    def call():
        np.ravel(draw(*arguments))[0].figure.canvas.draw()
        pyplot.close("all")

    return call


def _run(*arguments):
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def _diagnostic(name, small, large):
    return lambda i: partial(getattr(fp.diagnostics, name), *i.flow, i.either(small, large))


def _command(given):
    name = given.either("heat", "kuramoto_sivashinsky")
    return _run("-m", "flowpinn", "solve", name, "--out", given.folder / name)


IMPORTS = {name: _run("-c", f"import {name}") for name in ("torch", "flowpinn")}
CALLS = {  # from an `Input` to the call
    "a shape": lambda i: i.build_shape,
    "`Problem`": lambda i: lambda: i.state(i.build_shape()),
    "`solve`, with its `Problem`": lambda i: (
        lambda: fp.solve(i.state(i.build_shape()), progress=False)
    ),
    "fields at one point": lambda i: partial(i.solution, **i.points(1)),
    "a flow's fields at one point": lambda i: partial(i.trained, **i.points(1, i.flow[0])),
    "fields at 1e7 points": lambda i: partial(i.solution, **i.points(10**7)),
    "a flow's fields at 1e7 points": lambda i: partial(i.trained, **i.points(10**7, i.flow[0])),
    "a derivative at one point": lambda i: partial(i.solution.evaluate, "u_x", **i.points(1)),
    "a Laplacian at 1e6 points": lambda i: partial(i.solution.evaluate, "lap_u", **i.points(10**6)),
    "`integrate`": lambda i: partial(i.solution.integrate, lambda u: u**2),
    "`std` at one point": lambda i: partial(i.fit.std, **i.points(1, i.fit.problem)),
    "`std` at 1e5 points": lambda i: partial(i.fit.std, **i.points(10**5, i.fit.problem)),
    "`converged`": lambda i: partial(getattr, i.solution, "converged"),
    "`plot.field`": lambda i: _drawn(fp.plot.field, i.solution),
    "`plot.cells`": lambda i: _drawn(fp.plot.cells, i.solution),
    "`plot.history`": lambda i: _drawn(fp.plot.history, i.solution),
    "`plot.std`": lambda i: _drawn(fp.plot.std, i.fit),
    **{
        f"`export` to .{suffix}": lambda i, suffix=suffix: partial(
            i.solution.export, i.folder / f"u.{suffix}"
        )
        for suffix in ("npz", "vtu", "pt2", "onnx")
    },
    "`save`": lambda i: partial(i.solution.save, i.folder / "u.safetensors"),
    "`load`": lambda i: partial(fp.load, i.saved, i.problem),
    "`error_map`": lambda i: partial(fp.diagnostics.error_map, i.flow[0], i.trained),
    **{
        f"`{name}`": _diagnostic(name, 256, 4096)
        for name in (
            "singular_values",
            "decorrelation",
            "update_sizes",
            "alignment",
            "readout",
            "input_gradients",
        )
    },
    **{f"`{name}`": _diagnostic(name, 256, 1024) for name in ("ntk", "gauss_newton")},
    "`hessian`": lambda i: partial(fp.diagnostics.hessian, *i.flow, 64),
    "`flowpinn solve`": _command,
}
