"""The solve of a flow, or of any other network, from arguments that are already checked."""

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from os import PathLike

import torch
from torch import nn

from flowpinn.communicator import Communicator
from flowpinn.geometry import Stream
from flowpinn.interrupts import despite_interrupts
from flowpinn.models.windowed import ModelSource, model_for_window
from flowpinn.objective import balanced_objective, judge
from flowpinn.problem import Problem
from flowpinn.problem.expression import as_raised
from flowpinn.problem.holding import guessed_model
from flowpinn.problem.trainable import check_trainable
from flowpinn.solution import History, Solution, StopReason
from flowpinn.solution.failures import salvaging
from flowpinn.solution.start import held_by
from flowpinn.training.checkpoint import Checkpoint
from flowpinn.training.continuation import lead
from flowpinn.training.defaults import FIXED_WIDTH, first_damping, has_quick_steps
from flowpinn.training.given_weights import GivenWeights, Weights
from flowpinn.training.plan import plan
from flowpinn.training.remedies import Remedies
from flowpinn.training.stage import Stage
from flowpinn.training.start import copy_to_go_on, fit_to_start
from flowpinn.training.trainer import Trainer
from flowpinn.training.windows import march
from flowpinn.verdict import ResidualMonitor
from flowpinn.verdict.readings import FAR_OFF


def train(
    problem: Problem,
    model: ModelSource | None,
    stages: Stage | Sequence[Stage] | None,
    *,
    tolerance: float | None,
    start: Solution | None,
    is_near: bool,
    seed: int,
    started: float,
    deadline: float,
    edges: Sequence[float] | None,
    through: Sequence[Problem],
    weights: Weights | None,
    device: torch.device | str | None,
    dtype: torch.dtype | None,
    checkpoint: str | PathLike[str] | None,
    communicator: Communicator,
    progress: bool,
) -> Solution:
    """Train a network and judge it, keeping the checkpoint up to date however the run ends.

    The arguments are those of `solve`, but for these.

    Args:
        is_near: whether the model and the guesses nearly solve the problem already.
        started: the `time.perf_counter()` from which the history counts its seconds.
        deadline: when to stop, by the communicator's clock.
        edges: the times that bound the windows, the first and last included.
    """
    given = None if weights is None else GivenWeights(problem, weights)
    settings = {
        "seed": seed,
        "windows": edges,
        "default stages": stages is None,
        "weights": given and given.record,
        "tolerance": tolerance,
    }
    leads, journal = communicator.rank == 0, None
    if checkpoint is not None:
        journal = Checkpoint(checkpoint, problem, settings, through, writes=leads)
    trainer = Trainer(
        seed, started, progress and leads, communicator, device, dtype, journal, given, tolerance
    )
    try:
        with as_raised(), salvaging(partial(trainer.unfinished, problem)):
            solution = _train(
                problem, model, stages, start, is_near, edges, through, trainer, deadline
            )
        if journal is not None and solution.history.stop_reason is not StopReason.INTERRUPTED:
            journal.end()
    except BaseException:
        with suppress(OSError):  # which must not hide the first exception
            _write_last(journal)
        raise
    try:
        _write_last(journal)
    except OSError as error:  # the solution is worth more than its checkpoint
        warnings.warn(f"The checkpoint could not be brought up to date: {error}", stacklevel=6)
    return solution


@torch.enable_grad()
def _train(
    problem: Problem,
    model: ModelSource | None,
    stages: Stage | Sequence[Stage] | None,
    start: Solution | None,
    is_near: bool,
    edges: Sequence[float] | None,
    through: Sequence[Problem],
    trainer: Trainer,
    deadline: float,
) -> Solution:
    copied = copy_to_go_on(start, problem) if start is not None and model is None else None
    model = model if copied is None else copied
    may_grow = model is None and stages is None and edges is None and not through
    if model is None:
        model = partial(trainer.default_model, width=None if may_grow else FIXED_WIDTH)
    planner, aim = partial(plan, stages), trainer.tolerance if stages is None else None
    if edges is not None:
        build = partial(model_for_window, model, seed=trainer.seed)
        return march(problem, edges, build, planner, trainer, deadline, aim, start)
    module = model if isinstance(model, nn.Module) else model(problem)
    network = trainer.network(problem, module)
    if through or start is not None:
        # What the problem would refuse is refused before the model is changed.
        planner(balanced_objective(problem, network, trainer.seed))
    pressed = False
    if start is not None and copied is None:
        pressed = fit_to_start(held_by(start, problem), problem, module, trainer, deadline)
    elif start is None and (guess := guessed_model(problem)) is not None:
        # A model that was trained before keeps what it has learnt.
        readings = ResidualMonitor(problem, network, Stream.HELD_OUT, trainer.seed).read()
        if readings.largest > FAR_OFF:
            pressed = fit_to_start(guess, problem, module, trainer, deadline)
    histories = lead(module, through, planner, trainer, deadline) if through and not pressed else []
    if pressed or any(history.stop_reason is StopReason.INTERRUPTED for history in histories):
        deadline = -math.inf
    if may_grow or (
        stages is None and has_quick_steps(balanced_objective(problem, network, trainer.seed))
    ):
        first = {}
        if start is not None:
            monitor = ResidualMonitor(problem, network, Stream.HELD_OUT, trainer.seed)
            first["damping"] = first_damping(monitor.read().largest)
        remedies = Remedies(problem, module, not may_grow, trainer, deadline)
        solution = remedies.go_on() if is_near else remedies.solve(**first)
    else:
        history = trainer.run(problem, network, planner, deadline, aim=aim)
        verdict = despite_interrupts(
            lambda: judge(problem, network, trainer.seed, trainer.tolerance)
        )
        if check_trainable(problem, module.parameters()):
            problem = problem.as_it_stands()
        solution = Solution(problem, module, history, verdict, network.scalars)
    if pressed:
        solution.history = solution.history.marked(reason=StopReason.INTERRUPTED)
    if histories:
        solution.history = History.joined([*histories, solution.history])
    return solution


def _write_last(checkpoint: Checkpoint | None) -> None:
    if checkpoint is not None:
        despite_interrupts(checkpoint.write)
