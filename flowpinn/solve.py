"""The one verb, which checks its arguments, hands them to a solver, and warns of a bad result."""

import math
import time
import warnings
from collections.abc import Sequence
from numbers import Real
from os import PathLike
from typing import Any, overload

import torch
from torch import nn

from flowpinn.adaptive import Options
from flowpinn.arguments import positive_number, whole_number
from flowpinn.communicator import Communicator
from flowpinn.dispatch import Dispatch
from flowpinn.errors import ConvergenceWarning
from flowpinn.joint import shared_names, solve_jointly
from flowpinn.models import Windowed
from flowpinn.models.windowed import ModelSource
from flowpinn.problem import Problem, check_jumps
from flowpinn.problem.trainable import check_trainable
from flowpinn.problem.windows import window_edges
from flowpinn.solution import Solution
from flowpinn.solution.start import check_start, guesses_from
from flowpinn.training import GaussNewton, Stage
from flowpinn.training.continuation import easier_problems
from flowpinn.training.given_weights import Weights

# Rounding in float64 hides a smaller error, and the estimate of a larger one cannot be trusted.
_TIGHTEST, _LOOSEST = 1e-13, 0.1
_MOST_AXES, _MOST_FIELDS = 128, 256  # past these, setting up takes more than a few seconds


@overload
def solve(problem: Problem, *arguments: Any, **options: Any) -> Solution: ...
@overload
def solve(problem: Sequence[Problem], *arguments: Any, **options: Any) -> list[Solution]: ...
@torch.inference_mode(False)
def solve(
    problem: Problem | Sequence[Problem],
    model: ModelSource | Sequence[ModelSource] | None = None,
    stages: Stage | Sequence[Stage] | None = None,
    *,
    shared: Sequence[str] | None = None,
    tolerance: float | None = None,
    start: Solution | Sequence[Solution] | None = None,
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
) -> Solution | list[Solution]:
    """Solve a problem, and judge the solution on points that were not fitted.

    Args:
        problem: the problem, or a list of experiments that have some unknowns in common. `model`
            and `start` may then be lists too.
        model: any pointwise module from `(N, axes)` to `(N, fields)`, which is trained in place, or
            a function that builds one from a problem. The default is `Patches` on one or two axes,
            and on three for one field without data, unknowns or a cost. Otherwise, or with
            `stages`, `windows`, `weights` or float32, it is a small `ResPINN`.
        stages: the optimisers that train a network, in order. The default is Gauss-Newton, with
            remedies if it stalls.
        shared: the names of the unknowns that a list of experiments has in common.
        tolerance: the relative error to aim at, from 1e-13 to 0.1. The solution is then converged
            only if its estimated error is under it. Stages that you pass run as they are written.
        start: a solution of this or a neighbouring problem to begin from. It is never changed.
        seed: decides the points, and the default model's weights.
        seconds: a budget of wall time for the whole solve.
        windows: solve in this many spans of time, or cut at these times. Each span has a model of
            its own, and runs all the stages.
        through: easier problems, such as lower Reynolds numbers, that the model learns first.
        weights: λ_i by condition or term, for the loss Σ mean(λ_i r_i²). Each is a number or a
            function of coordinates. Those not named weigh 1, so `{}` is the textbook loss. By
            default, the terms are balanced.
        device: where to move the model. By default it stays where it is.
        dtype: `torch.float64` or `torch.float32`, to convert the model to.
        checkpoint: a file that is kept up to date, and from which the same call resumes.
        group: processes that all make this same call, and share each step of a network.
        progress: whether to show a progress bar on a terminal or in a notebook.

    Returns:
        A `Solution`, whether or not it has converged, or one for each of a list of experiments.

    Raises:
        Exception: one that a function of the problem raises in mid-run, as it was raised. Its
            attribute `solution` is the best solution so far, or None.

    Warns:
        ConvergenceWarning: if the result cannot be trusted.
    """
    started, communicator = time.perf_counter(), Communicator(group)
    now = communicator.now()
    is_list = isinstance(problem, list | tuple) and bool(problem)
    problems = list(problem) if isinstance(problem, Sequence) and is_list else [problem]
    models: list[Any] = _each("model", model, len(problems)) if is_list else [model]
    starts: list[Any] = _each("start", start, len(problems)) if is_list else [start]
    checked = [_checked(*each, dtype) for each in zip(problems, models, starts, strict=True)]
    if shared is not None and not is_list:
        raise ValueError("shared needs several experiments, as in fp.solve([first, second], …).")
    names = shared_names(checked, shared) if is_list else []
    options = Options(
        tolerance=None if tolerance is None else checked_tolerance(tolerance),
        seed=whole_number("seed", seed, least=0),
        started=started,
        deadline=now + (math.inf if seconds is None else positive_number("seconds", seconds)),
        checkpoint=checkpoint,
        communicator=communicator,
        progress=progress,
    )
    edges = None if windows is None else window_edges(checked[0], windows)
    through = easier_problems(checked[0], through)
    for each in (*checked, *through):
        if not check_trainable(each, () if edges else _followed(model, stages)):
            each.check_unchanged()
        check_jumps(each)
    if through and edges:
        raise ValueError("Each window has a model of its own, so choose windows or through.")
    for_flows: dict[str, Any] = {"stages": stages, "edges": edges, "weights": weights}
    dispatch = Dispatch(options=options, through=through, device=device, dtype=dtype, **for_flows)
    if is_list or checked[0].laws:
        solutions = solve_jointly(checked, names, models, starts, dispatch)
    else:
        solutions = [dispatch.solve(checked[0], models[0], starts[0])]
    for at, solution in enumerate(solutions):
        if communicator.rank == 0 and not solution.converged:
            subject = f"Experiment {at} is " * is_list
            message = f"{subject}{solution.verdict}. {solution.history.stages[-1]}."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return solutions if is_list else solutions[0]


def _each(name: str, given: Any, count: int) -> list[Any]:
    """An argument for each experiment, from a list of them or from one that all can use."""
    if isinstance(given, list | tuple):
        if len(given) != count or len({*map(id, given)} - {id(None)}) < sum(
            isinstance(each, nn.Module) for each in given
        ):
            raise ValueError(f"Give each of the {count} experiments a {name} of its own.")
        return list(given)
    if isinstance(given, nn.Module) and count > 1:
        raise ValueError(
            "Each experiment needs a model of its own. Pass a list of them, or a function such as "
            "fp.ResPINN that builds one."
        )
    return [given] * count


def _followed(model: object, stages: object) -> list[nn.Parameter]:
    """The tensors that would be trained rightly even where a condition reads them itself.

    A backward pass follows that path, but Gauss-Newton's Jacobian goes through the fields alone.
    """
    listed = stages if isinstance(stages, Sequence) else [stages]
    by_gradient = not any(stage is None or isinstance(stage, GaussNewton) for stage in listed)
    return list(model.parameters()) if by_gradient and isinstance(model, nn.Module) else []


def _checked(problem: object, model: object, start: Any, dtype: object) -> Problem:
    """The problem, with any start's unknowns as its guesses."""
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
    if start is None:
        return problem
    check_start(start, problem, model)
    return problem.with_guesses(guesses_from(start, problem))


def checked_tolerance(tolerance: object) -> float:
    if not isinstance(tolerance, Real) or not _TIGHTEST <= float(tolerance) <= _LOOSEST:
        raise ValueError(
            f"tolerance must be a relative error from {_TIGHTEST:g} to {_LOOSEST:g}, such as 1e-6, "
            f"not {tolerance!r}."
        )
    return float(tolerance)
