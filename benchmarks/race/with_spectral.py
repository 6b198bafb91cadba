"""flowpinn's Fourier solver with ETDRK4, which starts each rung with an empty cache."""

import math
import os
import tempfile
from functools import partial

import numpy as np

from flowpinn.reference import SpectralSolution
from race.equations import DIFFUSIVITY, EQUATIONS

_LINEAR = {"nonlinear": lambda u: [0 * u]}
_ADVECTED = {"nonlinear": lambda u: [u * u], "multiplier": lambda k: [-0.5j * k]}
# Each equation as u_t = L u + M N(u). Cold ends are those of an odd function on [-1, 1].
FORMS = {
    "heat": {"space": [(-1, 1)], "linear": lambda k: [-DIFFUSIVITY * k**2], **_LINEAR},
    "convection": {"linear": lambda k: [-50j * k], **_LINEAR},
    "allen_cahn_case2": {
        "linear": lambda k: [4 - 1e-3 * k**2],
        "nonlinear": lambda u: [-4 * u * u * u],
    },
    "schrodinger": {
        "initial": lambda x: EQUATIONS["schrodinger"].start(np, x)[:1],
        "linear": lambda k: [-1j * k**2],
        "nonlinear": lambda h: [1j * abs(h) ** 2 * h],
        "complex_valued": True,
    },
    "kuramoto_sivashinsky": {"linear": lambda k: [k**2 - k**4], **_ADVECTED},
    "burgers_1d": {"linear": lambda k: [-0.01 / math.pi * k**2], **_ADVECTED},
}
# The points, steps and halvings of the first steps that reached each level in trials.
LADDERS = {
    "heat": [(4, 16)],
    "convection": [(4, 64), (4, 140), (4, 320)],
    "allen_cahn_case2": [(128, 16), (512, 64, 1), (3072, 300, 6)],
    "schrodinger": [(24, 64), (48, 256), (64, 1400)],
    "kuramoto_sivashinsky": [(100, 36), (160, 400), (256, 2000)],
    "burgers_1d": [(512, 64), (1024, 400), (2048, 2000)],
}


def solve(problem, rung):
    equation = EQUATIONS[problem]
    time, *space = equation.box
    options = {"time": time, "space": space, "initial": partial(equation.start, np)}
    options |= FORMS[problem] | dict(zip(("points", "steps", "halvings"), rung, strict=False))
    solver = SpectralSolution(**options)
    with tempfile.TemporaryDirectory() as os.environ["FLOWPINN_CACHE"]:
        solver(time[1], space[0][0])  # the first call does the marching
    return lambda points: np.ascontiguousarray(solver(*points.T).T).view(float)


def warm_up():
    solve("heat", (4, 16))


def run(problem, log):
    log.climb(partial(solve, problem), LADDERS[problem])
