"""The modes of a linear problem, which `solve` could find only one at a time."""

import math
import warnings

import torch

from flowpinn.adaptive import find_modes
from flowpinn.arguments import positive_number, whole_number
from flowpinn.errors import ConvergenceWarning
from flowpinn.patches import obstacle_to_patches
from flowpinn.problem import Problem, check_jumps
from flowpinn.problem.pencil import Pencil
from flowpinn.problem.trainable import check_trainable
from flowpinn.solution import Solution
from flowpinn.solve import checked_tolerance

_MOST_MODES = 100  # the eigensolver's memory grows as their number times that of the heads


@torch.inference_mode(False)
def eigenmodes(
    problem: Problem,
    unknown: str,
    count: int = 6,
    *,
    tolerance: float | None = None,
    seconds: float | None = None,
) -> list[Solution]:
    """Find the modes of a linear problem whose eigenvalues are nearest to a guess, on patches.

    The conditions must be linear and homogeneous in the fields, and linear in the unknown or in its
    square or fourth power. A repeated eigenvalue comes as often as it occurs, with orthogonal
    modes.

    Args:
        problem: a problem with one `Unknown`, whose guess says where to look.
        unknown: the name of that unknown, which is the eigenvalue.
        count: how many modes to find, up to 100.
        tolerance: the relative error to aim at, from 1e-13 to 0.1.
        seconds: a budget of wall time for the whole search.

    Returns:
        A `Solution` for each mode, in ascending order of the eigenvalue. Each has an L2 norm of 1,
        and its eigenvalue in `unknowns`.

    Warns:
        ConvergenceWarning: if a mode cannot be trusted.
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"eigenmodes needs an fp.Problem, not {problem!r}.")
    count = whole_number("count", count, most=_MOST_MODES)
    tolerance = None if tolerance is None else checked_tolerance(tolerance)
    seconds = math.inf if seconds is None else positive_number("seconds", seconds)
    check_trainable(problem, ())
    problem.check_unchanged()
    check_jumps(problem)
    pencil = Pencil.of(problem, unknown)
    if obstacle := obstacle_to_patches(problem):
        raise ValueError(
            f"Eigenmodes are found on patches. {obstacle} fp.solve finds one mode on a flow, from "
            "a guess and with an fp.Integral for its norm."
        )
    modes = find_modes(problem, pencil, count, tolerance, seconds)
    if doubtful := [at for at, mode in enumerate(modes) if not mode.converged]:
        first = modes[doubtful[0]]
        message = f"{len(doubtful)} of {count} modes are in doubt. That of index {doubtful[0]} is "
        message += f"{first.verdict}. {first.history.stages[-1]}."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return modes
