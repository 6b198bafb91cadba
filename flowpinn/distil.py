"""A small flow that is fitted to the values of a solution, to stand in for it."""

import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import nn

from flowpinn.arguments import positive_number, whole_number
from flowpinn.communicator import Communicator
from flowpinn.errors import ConvergenceWarning
from flowpinn.geometry import Stream
from flowpinn.interrupts import despite_interrupts
from flowpinn.models import ResPINN
from flowpinn.models.windowed import ModelSource
from flowpinn.objective import Network, Objective
from flowpinn.patches.variations import PatchVariations
from flowpinn.problem.observed import ROWS_PER_DRAW
from flowpinn.solution import Errors, Solution
from flowpinn.solution.judging import judge_model
from flowpinn.solution.solution import ERROR_POINTS
from flowpinn.solution.start import held_by, shares_weights
from flowpinn.solve import checked_tolerance
from flowpinn.training import Stage
from flowpinn.training.defaults import default_stages
from flowpinn.training.start import problem_of_values
from flowpinn.training.trainer import Trainer

# Each step draws its own rows, so a flow cannot meet a few points of a front and miss the rest.
_FITTED_POINTS = 8 * ROWS_PER_DRAW
_AIM = 1e-6  # a flow of a thousand weights needs many more steps for each digit past this
_SPARE = 0.7  # of the tolerance, at which the fit stops, since other points give another error


@dataclass(frozen=True)
class Distillation:
    """A flow's `solution`, with its relative `errors` by field against the one that it imitates.

    The errors are measured on points that were not fitted. The solution's verdict is on the flow
    itself, by the problem's equations.
    """

    solution: Solution
    errors: Mapping[str, Errors]

    def __repr__(self) -> str:
        weights = sum(parameter.numel() for parameter in self.solution.model.parameters())
        errors = (
            f"{field}: {each.l2:.1e} in L2, {each.l1:.1e} in L1, {each.max:.1e} at most"
            for field, each in self.errors.items()
        )
        title = f"Distilled into {weights:,} weights, with relative errors against the original"
        return "\n  ".join([title, *errors, f"As a solution by itself: {self.solution.verdict}"])


@torch.inference_mode(False)
def distil(
    solution: Solution,
    model: ModelSource = ResPINN,
    *,
    tolerance: float | None = None,
    seed: int = 0,
    seconds: float | None = None,
    progress: bool = True,
) -> Distillation:
    """Fit a small flow to the values of a solution by Gauss-Newton, and measure how well it fits.

    Args:
        solution: the one to imitate. It is never changed, and the new one keeps its unknowns.
        model: a module from `(N, axes)` to `(N, fields)`, which is trained in place, or a function
            that builds one from the problem, such as `fp.ResPINN` or `fp.OPINN`.
        tolerance: the relative L2 error against `solution` to stop at, from 1e-13 to 0.1. By
            default the fit goes on to about 1e-6, or until it stalls.
        seed: decides the points of each step.
        seconds: a budget of wall time for the fit. The verdict comes after it.
        progress: whether to show a progress bar on a terminal or in a notebook.

    Returns:
        A `Distillation`, which has the flow's `solution` and its `errors` against the original.

    Warns:
        ConvergenceWarning: if an error is over a `tolerance` that was given.
    """
    started, communicator = time.perf_counter(), Communicator(None)
    _check_arguments(solution, model)
    aim = _AIM if tolerance is None else checked_tolerance(tolerance)
    seed = whole_number("seed", seed, least=0)
    budget = math.inf if seconds is None else positive_number("seconds", seconds)
    deadline, problem = communicator.now() + budget, solution.problem
    # The singular part of a source is that of the unknowns that were found.
    values = held_by(solution, problem.with_guesses(solution.scalars))
    if (fit := problem_of_values(values, problem, _FITTED_POINTS)) is None:
        raise ValueError("The solution is next to nowhere finite, so it has no values to fit.")
    module = model if isinstance(model, nn.Module) else model(problem)
    trainer = Trainer(seed, started, progress, communicator)
    trainer.network(problem, module)  # it must be able to stand for a solution of the problem

    def stages(objective: Objective) -> list[Stage]:
        return [replace(stage, tolerance=_SPARE * aim) for stage in default_stages(objective)]

    history, scalars = trainer.run(fit, Network(module), stages, deadline), solution.scalars
    verdict = despite_interrupts(lambda: judge_model(problem, module, scalars, None))
    # The noise has left what it left, whichever model stands for the fit. Only the variations of
    # patches have a meaning apart from their model.
    known = solution.verdict
    verdict = replace(verdict, standard_errors=known.standard_errors)
    if isinstance(known.variations, PatchVariations):
        verdict = replace(verdict, variations=known.variations)
    small = Solution(problem, module, history, verdict, scalars)
    errors = _errors(small, solution)
    worst = max(each.l2 for each in errors.values())
    if tolerance is not None and not worst <= aim:
        warnings.warn(
            f"The flow is off by {worst:.1e}, over the tolerance of {aim:g}. {history.stages[-1]}. "
            "Give it more time, or pass a wider model, such as fp.ResPINN(problem, width=32).",
            ConvergenceWarning,
            stacklevel=3,
        )
    return Distillation(small, errors)


def _errors(small: Solution, original: Solution) -> dict[str, Errors]:
    """By field, wherever the original has it."""
    problem = original.problem
    points = problem.domain.fixed_points(ERROR_POINTS, Stream.SCORING)
    at = dict(zip(problem.axes, points.T, strict=True))
    found, exact = small(**at), original(**at)
    return {
        field: Errors.between(found[field][values.isfinite()], values[values.isfinite()])
        for field, values in exact.items()
    }


def _check_arguments(solution: object, model: object) -> None:
    if not isinstance(solution, Solution):
        raise TypeError(
            "distil needs a Solution, as fp.solve and fp.load return, not a "
            f"{type(solution).__name__}."
        )
    if isinstance(model, Solution) or not callable(model):
        raise TypeError(
            "model must be an nn.Module or a function that builds one, such as fp.ResPINN, not a "
            f"{type(model).__name__}."
        )
    if shares_weights(model, solution):
        raise ValueError(
            "model shares weights with solution.model, which the fit would change. Pass a new "
            "one, such as fp.ResPINN."
        )
