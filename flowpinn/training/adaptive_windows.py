"""Marching through time in windows that are as long as can be solved."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from flowpinn.geometry import TIME, Stream
from flowpinn.models import Model
from flowpinn.problem import Problem
from flowpinn.solution import History, StopReason
from flowpinn.training.defaults import default_stages
from flowpinn.training.resampling import RAD
from flowpinn.training.trainer import Trainer
from flowpinn.training.windows import March
from flowpinn.verdict import TOLERANCE, ResidualMonitor

_LEAST_SHARE = 0.2  # of the time left, since the shortest windows are the hardest


@dataclass(frozen=True)
class _Policy:
    """How strictly, and how patiently, windows of time are chosen.

    A window is kept if its residual is `good`, or after so many `retreats` if it is passable.
    """

    good: float
    retreats: int
    attempts: int
    stage: dict[str, Any]


# An ODE's windows are cheap, and there may be hundreds of periods to cover.
_ORDINARY = _Policy(1e-6, 8, 300, {"steps": 40, "patience": 10, "tolerance": 1e-7})
_PARTIAL = _Policy(1e-4, 1, 12, {"steps": 100, "tolerance": 2e-6, "resampling": RAD()})


def march_adaptively(
    problem: Problem, build: Callable[[Problem], Model], trainer: Trainer, deadline: float
) -> tuple[March | None, list[History]]:
    """Shorten a window that fails, and lengthen the next after one that is easy.

    Returns the march if it reached the end, and the history of every window that was tried.
    """
    policy = _ORDINARY if problem.axes == (TIME,) else _PARTIAL
    start, finish = problem.domain.bounds[TIME]
    march, histories = March(problem, trainer), []
    span, retreats = (finish - start) / 4, 0
    for _ in range(policy.attempts):
        left, now = finish - march.edges[-1], trainer.communicator.now()
        end = finish if left < 1.25 * span else march.edges[-1] + span
        span = end - march.edges[-1]
        share = (deadline - now) * max(span / left, _LEAST_SHARE)
        plan = partial(default_stages, **policy.stage)
        window = march.attempt(end, build, plan, now + share, inherit=policy is _PARTIAL)
        history, last_try = window.history, retreats == policy.retreats
        residual = (
            ResidualMonitor(window.problem, window.network, Stream.HELD_OUT, trainer.seed)
            .read()
            .largest
        )
        kept = residual <= (TOLERANCE if last_try or history.cut_short else policy.good)
        if kept:
            history = march.accept(window).history
        histories.append(history.marked(kept=kept))
        if kept and end == finish:
            return march, histories
        steps = sum(stage.steps for stage in history.stages)
        out_of_time = history.stop_reason is StopReason.SECONDS and not steps
        if out_of_time or history.stop_reason is StopReason.INTERRUPTED or (last_try and not kept):
            break
        easy = history.stop_reason is StopReason.TOLERANCE and steps < 0.6 * policy.stage["steps"]
        span, retreats = (span * (1.5 if easy else 1), 0) if kept else (span / 3, retreats + 1)
    return None, histories
