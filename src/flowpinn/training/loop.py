"""The one loop under every stage: draw points, step, score, and decide when to stop."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import TypeVar

from tqdm import tqdm

from flowpinn.errors import IntegrationError
from flowpinn.geometry import Stream, random_stream
from flowpinn.objective import Objective, judge
from flowpinn.solution import History, StageSummary, StopReason
from flowpinn.training.feed import Feed
from flowpinn.training.referee import Referee
from flowpinn.training.stage import Stage, Stepper

_T = TypeVar("_T")

_RETRIES = 3
_LEAST_RECORDS = 20  # so that a short stage has a history too
_BLOW_UP = 1e12  # times the first held-out loss
_PROGRESS = 4  # the fall in loss that halves the residual
_PLATEAU_PATIENCE = 6  # an unsolved problem often sits on a plateau before it falls


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # tqdm would otherwise leave a thread running


def despite_interrupts(finish: Callable[[], _T]) -> _T:
    """Run a short last step, again if need be, so that one more Ctrl-C cannot lose the run."""
    for _ in range(_RETRIES):
        with suppress(KeyboardInterrupt):
            return finish()
    return finish()


class Loop:
    """Runs stages in turn. Each starts from, and the run ends on, the best weights so far."""

    def __init__(
        self, objective: Objective, seed: int, started: float, deadline: float, progress: bool
    ) -> None:
        self._objective, self._seed, self._progress = objective, seed, progress
        self._deadline = deadline
        self._rng = random_stream(Stream.TRAINING, seed)
        self._referee = Referee(objective, seed, started)
        self._steps, self._loss = 0, math.nan
        self._feed: Feed | None = None

    def run(self, stages: Sequence[Stage]) -> History:
        history = self._referee.history
        for stage in stages:
            history.stages.append(self._run_stage(stage))
            if history.stop_reason in (StopReason.SECONDS, StopReason.INTERRUPTED):
                break
        return history

    def _run_stage(self, stage: Stage) -> StageSummary:
        if not self._objective.network.size or not self._objective.terms:
            return StageSummary(stage.name, 0, 0, 0.0, StopReason.NOTHING_TO_TRAIN)
        began, first_step = time.perf_counter(), self._steps
        stepper = None
        hidden = None if self._progress else True  # None hides the bar off a terminal
        try:
            stepper = stage.start(self._objective)
            with _Bar(desc=stage.name, total=stage.steps, disable=hidden, leave=False) as bar:
                reason, detail = self._iterate(stage, stepper, bar)
            self._score_unless_scored()
        except KeyboardInterrupt:
            reason, detail = StopReason.INTERRUPTED, ""
            despite_interrupts(self._score_unless_scored)
        except IntegrationError as error:
            reason, detail = StopReason.DIVERGED, str(error)
        finally:
            despite_interrupts(self._referee.restore_best)
            self._objective.network.module.zero_grad()
        steps, seconds = self._steps - first_step, time.perf_counter() - began
        evaluations = stepper.evaluations if stepper else 0
        return StageSummary(stage.name, steps, evaluations, seconds, reason, detail)

    def _iterate(self, stage: Stage, stepper: Stepper, bar: _Bar) -> tuple[StopReason, str]:
        feed = self._feed = Feed(self._objective, stage, self._rng, self._feed)
        judge_every = math.ceil(min(stage.judge_every, (stage.steps or math.inf) / _LEAST_RECORDS))
        milestone, milestone_step, duration = self._referee.best_loss, 0, 0.0
        for step in range(1, stage.steps + 1) if stage.steps else count(1):
            began = time.perf_counter()
            if began + duration > self._deadline:
                return StopReason.SECONDS, ""
            batch = feed.batch(step)
            loss = stepper.step(batch)
            if loss is None:
                return StopReason.NO_DESCENT, ""
            self._steps, self._loss = self._steps + 1, loss
            bar.update()
            if step % judge_every == 0 or not math.isfinite(loss):
                held_out = self._referee.score(self._steps, loss)
                bar.set_postfix_str(f"held-out loss {self._referee.best_loss:.2e}", refresh=False)
                if not math.isfinite(loss) or not held_out <= _BLOW_UP * self._referee.first_loss:
                    return StopReason.DIVERGED, self._referee.fault(batch)
            if self._referee.best_loss < milestone / _PROGRESS:
                milestone, milestone_step = self._referee.best_loss, step
            elif stage.steps is None and self._stalled(step - milestone_step, stage.patience):
                return StopReason.STALLED, ""
            duration = time.perf_counter() - began
        return StopReason.STEPS, ""

    def _stalled(self, idle_steps: int, patience: int) -> bool:
        if idle_steps % patience:
            return False
        if idle_steps >= _PLATEAU_PATIENCE * patience:
            return True
        return judge(self._objective.problem, self._objective.network, self._seed).converged

    def _score_unless_scored(self) -> None:
        if self._referee.history.records[-1].step != self._steps:
            self._referee.score(self._steps, self._loss)
