"""The one verb, which checks its arguments, hands them to a solver, and warns of a bad result."""

import math
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from os import PathLike
from typing import Any

import torch
from torch import nn

from flowpinn.adaptive import Options, adapt
from flowpinn.arguments import positive_number, whole_number
from flowpinn.communicator import Communicator
from flowpinn.errors import ConvergenceWarning
from flowpinn.models import Windowed
from flowpinn.models.windowed import ModelSource
from flowpinn.patches import Patches, suit_patches
from flowpinn.problem import Problem, check_jumps
from flowpinn.problem.coverage import data_stand_in
from flowpinn.problem.fields import Fields
from flowpinn.problem.holding import guessed_model
from flowpinn.problem.trainable import check_trainable
from flowpinn.problem.viscosity import shock_advice
from flowpinn.problem.windows import window_edges
from flowpinn.solution import History, Solution
from flowpinn.solution.journal import holds_flows
from flowpinn.solution.start import check_start, model_of, with_guesses_of
from flowpinn.training import GaussNewton, Stage, best_saved_state, train
from flowpinn.training.continuation import easier_problems
from flowpinn.training.given_weights import Weights
from flowpinn.verdict import Reason

# Rounding in float64 hides a smaller error, and the estimate of a larger one cannot be trusted.
_TIGHTEST, _LOOSEST = 1e-13, 0.1
_MOST_AXES, _MOST_FIELDS = 128, 256  # past these, setting up takes more than a few seconds


@torch.inference_mode(False)
def solve(
    problem: Problem,
    model: ModelSource | None = None,
    stages: Stage | Sequence[Stage] | None = None,
    *,
    tolerance: float | None = None,
    start: Solution | None = None,
    seed: int = 0,
    seconds: float | None = None,
    windows: int | Sequence[float] | None = None,
    through: Sequence[Problem] = (),
    weights: Weights | None = None,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    checkpoint: str | PathLike[str] | None = None,
    group: "torch.distributed.ProcessGroup | None" = None,
    progress: bool = True,
) -> Solution:
    """Solve a problem, and judge the solution on points that were not fitted.

    Args:
        model: any pointwise module from `(N, axes)` to `(N, fields)`, which is trained in place.
            Or a function that builds one from a problem. By default, `Patches` on one or two axes,
            and on three for one field without data. Otherwise, or with `stages`, `windows`,
            `weights` or float32, a small `ResPINN`.
        stages: what a network runs, in order. By default, Gauss-Newton, with remedies if it stalls.
        tolerance: the relative error to aim at, from 1e-13 to 0.1. The solution is then converged
            only if its estimated error is under it. Stages that you pass run as they are written.
        start: a solution of this or a neighbouring problem to begin from. It is never changed.
        seed: decides the points, and the default model's weights.
        seconds: a budget of wall time for the whole solve.
        windows: solve in this many spans of time, or cut at these times, each with a model of its
            own and all the stages.
        through: easier problems, such as lower Reynolds numbers, that the model learns first.
        weights: λ_i by condition or term, for the loss Σ mean(λ_i r_i²). Each is a number or a
            function of coordinates. Those not named weigh 1, so `{}` is the textbook loss. By
            default, the terms are balanced.
        device, dtype: where to move the model. By default it stays as it is.
        checkpoint: a file that is kept up to date, and from which the same call resumes.
        group: processes that all make this same call, and share each step of a network.
        progress: show a progress bar on a terminal or in a notebook.

    Raises:
        Exception: one that a function of the problem raises in mid-run, as it was raised. Its
            attribute `solution` is the best solution so far, or None.

    Warns:
        ConvergenceWarning: if the result cannot be trusted.
    """
    started, communicator = time.perf_counter(), Communicator(group)
    now = communicator.now()
    _check_arguments(problem, model, dtype)
    tolerance = None if tolerance is None else checked_tolerance(tolerance)
    seed = whole_number("seed", seed, least=0)
    deadline = now + (math.inf if seconds is None else positive_number("seconds", seconds))
    edges = None if windows is None else window_edges(problem, windows)
    through = easier_problems(problem, through)
    for each in (problem, *through):
        if not check_trainable(each, () if edges else _followed(model, stages)):
            each.check_unchanged()
        check_jumps(each)
    if through and edges:
        raise ValueError("Each window has a model of its own, so choose windows or through.")
    if start is not None:
        check_start(start, problem, model)
        problem = with_guesses_of(start, problem)
    if edges is None and callable(model) and not isinstance(model, nn.Module):
        model = model(problem)
    run: dict[str, Any] = {"tolerance": tolerance, "seed": seed, "checkpoint": checkpoint}
    run |= {"started": started, "deadline": deadline}
    run |= {"communicator": communicator, "progress": progress}
    for_flows: dict[str, Any] = {"stages": stages, "windows": edges, "weights": weights}
    for_flows["dtype"] = None if dtype == torch.float64 else dtype
    on_flow = partial(train, problem, model, stages, start=start, edges=edges, through=through)
    on_flow = partial(on_flow, weights=weights, device=device, dtype=dtype, **run)
    # Noise in data that stand in for a condition calls for a smooth model, which a small flow is.
    # Patches are tried first, unless a checkpoint needs to know which of the two it is to hold.
    is_trial = model is None and data_stand_in(problem)
    patches = None if is_trial and checkpoint is not None else _patches(problem, model, for_flows)
    if patches is None:
        solution = on_flow()
    else:
        patches.to(device, torch.float64)
        beginning = _beginning(problem, patches, start, checkpoint)
        options = Options(**run, needs_exact_data=is_trial)
        solution = adapt(problem, patches, *beginning, through, options)
        if is_trial and not (solution.converged or solution.history.cut_short):
            solution = _better(solution, on_flow())
        elif all(each is None for each in (model, start, checkpoint)) and _is_lost_in_logarithms(
            solution
        ):
            solution = _better(solution, _from_plain_fields(problem, options, device))
    solution = _advised(solution)
    if communicator.rank == 0 and not solution.converged:
        message = f"{solution.verdict}. {solution.history.stages[-1]}."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return solution


def _patches(problem: Problem, model: object, for_flows: Mapping[str, object]) -> Patches | None:
    """The patches to solve with: the user's, or the default wherever nothing calls for a flow."""
    named = [name for name, value in for_flows.items() if value is not None]
    if model is None:
        return Patches(problem) if not named and suit_patches(problem) else None
    if not isinstance(model, Patches):
        return None
    if named:
        raise ValueError(
            f"Patches have a solver of their own, in float64, which takes no {named[0]}. Leave "
            "that out, or train a flow such as fp.ResPINN(problem), which can take start=solution."
        )
    if (model.axes, model.fields) != (problem.axes, tuple(problem.fields)):
        raise ValueError(
            f"The model maps {model.axes} to {model.fields}, but the problem has axes "
            f"{problem.axes} and fields {problem.fields}. Build the model from this problem."
        )
    return model


def _beginning(
    problem: Problem, model: Patches, start: Solution | None, checkpoint: str | PathLike[str] | None
) -> tuple[nn.Module | None, Mapping[str, float]]:
    """The fields and the unknowns from which patches begin."""
    if checkpoint is not None and holds_flows(checkpoint):
        return best_saved_state(checkpoint, problem) or (None, problem.vocabulary.guesses)
    if start is not None:
        return model_of(start, problem), problem.vocabulary.guesses
    is_constant = len(model.cells) == 1 and not model.heads[..., 1:].any()
    return guessed_model(problem) if is_constant else model, problem.vocabulary.guesses


def _is_lost_in_logarithms(solution: Solution) -> bool:
    has_failed = not (solution.converged or solution.history.cut_short)
    return has_failed and bool(solution.problem.vocabulary.logarithmic)


def _from_plain_fields(problem: Problem, options: Options, device: Any) -> Solution:
    """Newton's method lowers a logarithm by one at each step, however linear the problem is."""
    plain = replace(problem, fields=Fields.of(problem.fields).settled(()))
    patches = [Patches(each).to(device) for each in (plain, problem)]
    first = adapt(plain, patches[0], *_beginning(plain, patches[0], None, None), (), options)
    return adapt(problem, patches[1], *_beginning(problem, patches[1], first, None), (), options)


def _better(first: Solution, second: Solution) -> Solution:
    """The second, unless it has not converged and has the worse estimate. It has both histories."""
    errors = [
        math.inf if each.verdict.error is None else each.verdict.error for each in (first, second)
    ]
    best = second if second.converged or errors[1] <= errors[0] else first
    histories = (
        each.history if each is best else each.history.marked(kept=False)
        for each in (first, second)
    )
    best.history = History.joined(list(histories))
    return best


def _advised(solution: Solution) -> Solution:
    """With a word on shocks in its verdict, if one may be why it has failed."""
    problem, verdict = solution.problem, solution.verdict
    is_open = verdict.reason in (Reason.LARGE_RESIDUAL, Reason.UNFINISHED, Reason.AMPLIFIED)
    if not (is_open and (advice := shock_advice(problem, isinstance(solution.model, Patches)))):
        return solution
    verdict = replace(verdict, doubt="; ".join(filter(None, [verdict.doubt, advice])))
    return Solution(problem, solution.model, solution.history, verdict, solution.unknowns)


def _followed(model: object, stages: object) -> list[nn.Parameter]:
    """The tensors that would be trained rightly even where a condition reads them itself.

    A backward pass follows that path, but Gauss-Newton's Jacobian goes through the fields alone.
    """
    listed = stages if isinstance(stages, Sequence) else [stages]
    by_gradient = not any(stage is None or isinstance(stage, GaussNewton) for stage in listed)
    return list(model.parameters()) if by_gradient and isinstance(model, nn.Module) else []


def _check_arguments(problem: object, model: object, dtype: object) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(f"solve needs an fp.Problem, not {problem!r}.")
    if isinstance(model, Solution):
        raise TypeError(
            "model must be an nn.Module, not a Solution. To go on from one, write "
            "fp.solve(problem, start=solution)."
        )
    if model is not None and not callable(model):
        raise TypeError(
            f"model must be an nn.Module, such as fp.ResPINN(problem), not {model!r}. "
            "For the default model with stages of your own, write stages=[…]."
        )
    if isinstance(model, Windowed):
        raise ValueError(
            "A model made of time windows cannot be trained further. To begin from its solution, "
            "write fp.solve(problem, start=solution)."
        )
    if len(problem.fields) > _MOST_FIELDS or len(problem.axes) > _MOST_AXES:
        raise ValueError(
            f"solve takes up to {_MOST_AXES} axes and {_MOST_FIELDS} fields, not "
            f"{len(problem.axes)} and {len(problem.fields)}. Fields that are the nodes of a grid "
            "are better stated as one field with one more axis."
        )
    if dtype not in (None, torch.float32, torch.float64):
        raise ValueError(f"dtype must be torch.float64 or torch.float32, not {dtype!r}.")


def checked_tolerance(tolerance: object) -> float:
    if not isinstance(tolerance, Real) or not _TIGHTEST <= float(tolerance) <= _LOOSEST:
        raise ValueError(
            f"tolerance must be a relative error from {_TIGHTEST:g} to {_LOOSEST:g}, such as 1e-6, "
            f"not {tolerance!r}."
        )
    return float(tolerance)
