"""flowpinn's Fourier solver, with an empty cache. Most of its time goes into importing torch."""

import os
import tempfile
from functools import partial

import numpy as np

import flowpinn as fp
from flowpinn.reference import SpectralSolution
from race.equations import EQUATIONS

_linear = partial(SpectralSolution, time=(0, 1), nonlinear=lambda u: [0 * u], points=8)
SOLVERS = {
    # Cold ends are those of an odd function with twice the period.
    "heat": _linear(
        space=[(-1, 1)],
        initial=partial(EQUATIONS["heat"].start, np),
        linear=lambda k: [-0.1 * k**2],
        steps=32,
    ),
    "convection": _linear(
        space=[(0, 2 * np.pi)],
        initial=partial(EQUATIONS["convection"].start, np),
        linear=lambda k: [-50j * k],
        steps=512,
    ),
    "schrodinger": SpectralSolution(
        time=(0, 2),
        space=[(-np.pi, np.pi)],
        initial=lambda x: EQUATIONS["schrodinger"].start(np, x)[:1],
        linear=lambda k: [-1j * k**2],
        nonlinear=lambda h: [1j * abs(h) ** 2 * h],
        points=96,
        steps=2000,
        complex_valued=True,
    ),
}


def run(problem, log):
    """Where the reference is spectral too, this is the same at 2/3 of its resolution."""
    solver = SOLVERS.get(problem) or getattr(fp.catalog, problem)().reference.refined(2 / 3).solver
    with tempfile.TemporaryDirectory() as os.environ["FLOWPINN_CACHE"]:
        values = solver(*log.points.T)
    log.look(lambda _: np.ascontiguousarray(values.T).view(float), always=True)
