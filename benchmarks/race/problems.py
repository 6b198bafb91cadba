"""The problems of the race as flowpinn states them, and the references that score them."""

from functools import partial

import numpy as np
import torch

import flowpinn as fp
from flowpinn import catalog
from flowpinn.geometry import Stream
from own import nist, ordinary, singular
from race.equations import DIFFUSIVITY, EQUATIONS, TRIVIAL
from race.log import with_unknowns
from race.timings import LEVELS

# The catalogue's references for these are off by up to 1.5e-9, so they are computed twice as fine.
_REFINED = ("allen_cahn_case2", "kuramoto_sivashinsky")
# The smallest error that a reference can score, where that matters. The cavity's changes by 5e-6
# in the velocity and 2e-4 in the pressure under coarsening.
_FLOORS = {"ns_2d_c": 5e-4}


def _harmonic(equation):
    """Laplace's equation, for wall values that are harmonic themselves."""

    def exact(x, y):
        return equation.walls(torch, x, y)[0]

    shape = fp.Box(**dict(zip("xy", equation.box, strict=True)))
    for (x, y), radius in equation.holes:
        shape -= fp.Ball(x=x, y=y, radius=radius, name="holes")
    conditions = {
        "laplace": fp.Equation(lambda lap_u: lap_u),
        "walls": fp.Dirichlet("boundary", u=exact),
    }
    return fp.Problem(shape, ["u"], conditions, reference=exact)


def _inverse_heat():
    """The catalogue's heat equation, with thermometers in place of its diffusivity."""
    equation, heat = EQUATIONS["inverse_heat"], catalog.heat(DIFFUSIVITY)
    points, values = equation.sensors()
    conditions = {
        **heat.conditions,
        "diffusion": fp.Equation(lambda alpha, u_t, u_xx: u_t - alpha * u_xx),
        "sensors": fp.Data({"t": points[:, 0], "x": points[:, 1], "u": values}),
    }
    unknowns = {"alpha": fp.Unknown(*equation.guesses)}
    return fp.Problem(heat.domain, ["u"], conditions, unknowns=unknowns, reference=heat.reference)


trivial = partial(_harmonic, TRIVIAL)
_OWN = {
    # This is the shape of `poisson_2d_c`, whose reference is off by 5e-7 and cannot score 1e-6.
    "four_holes": partial(_harmonic, EQUATIONS["four_holes"]),
    "inverse_heat": _inverse_heat,
}
_ALL = vars(catalog) | vars(nist) | vars(singular) | vars(ordinary) | _OWN
PROBLEMS = {name: _ALL[name] for name in EQUATIONS}


def reference(name):
    """The points at which a problem is scored, and the true prediction there."""
    problem = PROBLEMS[name]()
    points = problem.domain.fixed_points(4096, Stream.SCORING)
    if name in _REFINED:
        fields = problem.reference.refined(2)(*points.numpy().T)
    else:
        fields = [*problem.reference_values(points).values()]
    unknowns = [DIFFUSIVITY] if EQUATIONS[name].guesses else []
    return points.numpy(), with_unknowns(np.column_stack(fields), unknowns)


def scored_levels(name):
    return [level for level in LEVELS if level > _FLOORS.get(name, 0)]


def error(name, predicted, exact):
    """The relative L2 error of the worst field or unknown. A pressure's level is left free."""
    if EQUATIONS[name].viscosity:
        predicted, exact = (each - [0, 0, each[:, 2].mean()] for each in (predicted, exact))
    return np.max(np.linalg.norm(predicted - exact, axis=0) / np.linalg.norm(exact, axis=0))
