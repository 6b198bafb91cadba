"""The solve of patches, from arguments that are already checked."""

import copy
import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike

import torch
from torch import nn

from flowpinn.adaptive.beginning import first_state
from flowpinn.adaptive.budget import Budget
from flowpinn.adaptive.checkpoint import Checkpoint, Saved
from flowpinn.adaptive.passes import Passes
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.shocks import with_shocks
from flowpinn.communicator import Communicator
from flowpinn.patches import Patches
from flowpinn.problem import Problem
from flowpinn.problem.expression import as_raised
from flowpinn.solution import History, Solution, StopReason
from flowpinn.solution.failures import salvaging
from flowpinn.solution.journal import checkpoint_path, holds_flows

_ROUGH = 1e-3  # the tolerance of a problem that only leads to another


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `solve` that patches take, and these.

    Attributes:
        started: the `time.perf_counter()` from which the history counts its seconds.
        deadline: when to stop, by the communicator's clock.
    """

    tolerance: float | None
    seed: int
    started: float
    deadline: float
    checkpoint: str | PathLike[str] | None
    communicator: Communicator
    progress: bool


def adapt(
    problem: Problem,
    model: Patches,
    start: nn.Module | None,
    guesses: Mapping[str, float],
    through: Sequence[Problem],
    options: Options,
) -> Solution:
    """Choose the model's cells and fit its heads, in place.

    It begins from the fields of `start`, with the unknowns at `guesses`. Any problems that it is to
    go `through` are solved roughly first, each from the one before.
    """
    path, histories = options.checkpoint, list[History]()
    is_resumed = path is not None and checkpoint_path(path).exists() and not holds_flows(path)
    for number, easier in enumerate(() if is_resumed else through, start=1):
        roughly = replace(options, tolerance=_ROUGH, checkpoint=None)
        rough = _solved(easier, copy.deepcopy(model), start, easier.vocabulary.guesses, roughly)
        start = rough.model
        histories.append(rough.history.marked(remedy=f"easier problem {number}"))
        if rough.history.cut_short:  # a checkpoint of so poor a start would never get past it
            options = replace(options, deadline=-math.inf, checkpoint=None)
            break
    solution = _solved(problem, model, start, guesses, options)
    if histories:
        solution.history = History.joined([*histories, solution.history])
    return solution


def _solved(
    problem: Problem,
    model: Patches,
    start: nn.Module | None,
    guesses: Mapping[str, float],
    options: Options,
) -> Solution:
    """One problem, with its checkpoint kept up to date however the solve ends."""
    communicator, path, seed = options.communicator, options.checkpoint, options.seed
    with torch.no_grad(), as_raised():
        now, axes = communicator.now(), len(problem.axes)
        budget = Budget(communicator, now, options.deadline, must_finish=path is None, axes=axes)
        setting = Setting.of(problem, model.trunk, seed, budget)
        journal = None if path is None else Checkpoint(path, setting, model, seed)
        saved = None if journal is None else journal.read()
        # No process may write the file before all have read it.
        communicator.check_agreement("the checkpoint", budget.work)
        if saved is None:
            saved = Saved(
                first_state(setting, start, guesses, options.tolerance), History({}), None
            )
        elif saved.state.ended in (StopReason.SECONDS, StopReason.LIMIT):  # its budget is new
            saved = saved._replace(state=replace(saved.state, ended=None, detail=""))
        passes = Passes(setting, model, journal, options.tolerance, seed, options.started, *saved)
        try:
            with salvaging(passes.salvaged):
                solution = passes.solve(options.progress and communicator.rank == 0)
        except BaseException:
            with suppress(OSError):  # which must not hide the first exception
                passes.save()
            raise
    try:
        passes.save()
    except OSError as error:  # the solution is worth more than its checkpoint
        warnings.warn(f"The checkpoint could not be brought up to date: {error}", stacklevel=6)
    if not (
        setting.layout.is_inviscid
        and passes.state.ended is StopReason.STALLED
        and not solution.converged
    ):
        return solution
    with torch.no_grad(), as_raised():
        progress = options.progress and communicator.rank == 0
        return with_shocks(solution, setting, options.tolerance, options.started, progress)
