"""The one verb."""

import math
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from os import PathLike

import torch
from torch import nn

from flowpinn.arguments import positive_number, whole_number
from flowpinn.communicator import Communicator
from flowpinn.errors import ConvergenceWarning
from flowpinn.models import Windowed
from flowpinn.models.windowed import ModelSource, model_for_window
from flowpinn.objective import balanced_objective, judge
from flowpinn.problem import Problem
from flowpinn.problem.breaks import jumping_coefficient
from flowpinn.problem.expression import as_raised
from flowpinn.problem.trainable import check_trainable
from flowpinn.problem.windows import window_edges
from flowpinn.solution import History, Solution, StopReason
from flowpinn.training.checkpoint import Checkpoint
from flowpinn.training.continuation import easier_problems, lead
from flowpinn.training.defaults import FIXED_WIDTH, has_quick_steps
from flowpinn.training.escalation import Escalation
from flowpinn.training.failures import salvaging
from flowpinn.training.gauss_newton import GaussNewton
from flowpinn.training.given_weights import GivenWeights, Weights
from flowpinn.training.interrupts import despite_interrupts
from flowpinn.training.plan import plan
from flowpinn.training.stage import Stage
from flowpinn.training.trainer import Trainer
from flowpinn.training.windows import march

_MOST_AXES, _MOST_FIELDS = 128, 256  # past these, setting up takes more than a few seconds


@torch.inference_mode(False)
def solve(
    problem: Problem,
    model: ModelSource | None = None,
    stages: Stage | Sequence[Stage] | None = None,
    *,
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
    """Train a model on a problem and return its best state, as judged on held-out points.

    Args:
        model: any pointwise module from `(N, axes)` to `(N, fields)`, which is trained in place.
            Or a function that builds one from a problem. By default, a small `ResPINN`.
        stages: what to run, in order. By default, Gauss-Newton, with remedies if it stalls.
        seed: decides the points, and the default model's weights.
        seconds: a budget of wall time for all stages together.
        windows: solve in this many spans of time, or cut at these times, each with a model of its
            own and all the stages.
        through: easier problems, such as lower Reynolds numbers, that the model learns first.
        weights: λ_i by condition or term, for the loss Σ mean(λ_i r_i²). Each is a number or a
            function of coordinates. Those not named weigh 1, so `{}` is the textbook loss. By
            default, the terms are balanced.
        device, dtype: where to move the model. By default it stays as it is.
        checkpoint: a file that is kept up to date, and from which the same call resumes.
        group: processes that all make this same call, and share the work of each step.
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
    seed = whole_number("seed", seed, least=0)
    deadline = now + (math.inf if seconds is None else positive_number("seconds", seconds))
    edges = None if windows is None else window_edges(problem, windows)
    through = easier_problems(problem, through)
    for each in (problem, *through):
        if not check_trainable(each, () if edges else _followed(model, stages)):
            each.check_unchanged()
    _warn_of_jumps(problem)
    if through and edges:
        raise ValueError("Each window has a model of its own, so choose windows or through.")
    given = None if weights is None else GivenWeights(problem, weights)
    settings = {
        "seed": seed,
        "windows": edges,
        "default stages": stages is None,
        "weights": given and given.record,
    }
    leads, journal = communicator.rank == 0, None
    if checkpoint is not None:
        journal = Checkpoint(checkpoint, problem, settings, through, writes=leads)
    trainer = Trainer(
        seed, started, progress and leads, device, dtype, journal, given, communicator
    )
    try:
        with as_raised(), salvaging(partial(trainer.unfinished, problem)):
            solution = _train(problem, model, stages, edges, through, trainer, deadline)
        if journal is not None and solution.history.stop_reason is not StopReason.INTERRUPTED:
            journal.end()
    except BaseException:
        with suppress(OSError):  # which must not hide the first exception
            _write_last(journal)
        raise
    try:
        _write_last(journal)
    except OSError as error:  # the solution is worth more than its checkpoint
        warnings.warn(f"The checkpoint could not be brought up to date: {error}", stacklevel=3)
    if leads and not solution.converged:
        message = f"{solution.verdict}. {solution.history.stages[-1]}."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return solution


@torch.enable_grad()
def _train(
    problem: Problem,
    model: ModelSource | None,
    stages: Stage | Sequence[Stage] | None,
    edges: Sequence[float] | None,
    through: Sequence[Problem],
    trainer: Trainer,
    deadline: float,
) -> Solution:
    source = partial(trainer.default_model, width=FIXED_WIDTH) if model is None else model
    if edges is not None:
        build = partial(model_for_window, source, seed=trainer.seed)
        return march(problem, edges, build, partial(plan, stages), trainer, deadline)
    if model is None and stages is None and not through:
        return Escalation(problem, None, trainer, deadline).solve()
    module = source if isinstance(source, nn.Module) else source(problem)
    network = trainer.network(problem, module)
    if through:
        # What the last problem would refuse is refused before the first.
        plan(stages, balanced_objective(problem, network, trainer.seed))
        histories = lead(module, through, partial(plan, stages), trainer, deadline)
        if any(history.stop_reason is StopReason.INTERRUPTED for history in histories):
            deadline = -math.inf
        solution = _train(problem, module, stages, None, (), trainer, deadline)
        solution.history = History.joined([*histories, solution.history])
        return solution
    if stages is None and has_quick_steps(balanced_objective(problem, network, trainer.seed)):
        return Escalation(problem, module, trainer, deadline).solve()
    history = trainer.run(problem, network, partial(plan, stages), deadline)
    verdict = despite_interrupts(lambda: judge(problem, network, trainer.seed))
    if check_trainable(problem, module.parameters()):
        problem = problem.as_it_stands()
    return Solution(problem, module, history, verdict, network.unknown_values)


def _write_last(checkpoint: Checkpoint | None) -> None:
    if checkpoint is not None:
        despite_interrupts(checkpoint.write)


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
            "model must be an nn.Module, not a Solution. To go on from one and keep it, write "
            "fp.solve(problem.with_guesses(old.unknowns), copy.deepcopy(old.model))."
        )
    if model is not None and not callable(model):
        raise TypeError(
            f"model must be an nn.Module, such as fp.ResPINN(problem), not {model!r}. "
            "For the default model with stages of your own, write stages=[…]."
        )
    if isinstance(model, Windowed):
        raise ValueError("A model made of time windows cannot be trained further. Solve anew.")
    if len(problem.fields) > _MOST_FIELDS or len(problem.axes) > _MOST_AXES:
        raise ValueError(
            f"solve takes up to {_MOST_AXES} axes and {_MOST_FIELDS} fields, not "
            f"{len(problem.axes)} and {len(problem.fields)}. Fields that are the nodes of a grid "
            "are better stated as one field with one more axis."
        )
    if dtype not in (None, torch.float32, torch.float64):
        raise ValueError(f"dtype must be torch.float64 or torch.float32, not {dtype!r}.")


def _warn_of_jumps(problem: Problem) -> None:
    for where in problem.breaks:
        if name := jumping_coefficient(problem.constraints, problem.vocabulary, where):
            warnings.warn(
                f"The coefficient of {name} jumps at {where}. As it is written, the slope is "
                "continuous there and the flux is not. To say which is, add an fp.Interface.",
                stacklevel=4,
            )
