"""flowpinn untuned: `fp.solve(problem)`, with a tolerance or without, and nothing else set."""

from functools import partial

import numpy as np

import flowpinn as fp
from race.log import with_unknowns
from race.problems import PROBLEMS, scored_levels, trivial

# The error is often far under the tolerance, so 1e-5 may reach 1e-6, and the default call 1e-9.
# None is the default call, which aims at about 1e-7.
_TOLERANCES = (1e-3, 1e-5, 1e-6, None, 1e-9)


def _solve(build, tolerance):
    problem = build()
    solution = fp.solve(problem, tolerance=tolerance)

    def predict(points):
        fields = solution(**dict(zip(problem.axes, points.T, strict=True)))
        return with_unknowns(np.column_stack([*fields.values()]), solution.unknowns.values())

    return predict


def warm_up():
    _solve(trivial, _TOLERANCES[0])


def run(problem, log):
    is_coarse = len(scored_levels(problem)) == 1  # so a tighter tolerance would show nothing
    log.climb(partial(_solve, PROBLEMS[problem]), _TOLERANCES[: 1 if is_coarse else None])
