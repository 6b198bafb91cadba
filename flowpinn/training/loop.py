"""The one loop under every stage: draw points, step, score, and decide when to stop."""

import json
import math
import time
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from flowpinn.errors import IntegrationError, OutOfTime
from flowpinn.geometry import Stream, random_stream
from flowpinn.geometry.sampling import resumed_stream, stream_state
from flowpinn.interrupts import despite_interrupts, end_if_shared
from flowpinn.objective import Objective, judge
from flowpinn.progress_bar import progress_bar
from flowpinn.solution import History, StageSummary, StopReason
from flowpinn.solution.weights import take_probe, weight_tensors
from flowpinn.training.batch_sampler import BatchSampler
from flowpinn.training.checkpoint import Checkpoint
from flowpinn.training.stage import Stage, Stepper
from flowpinn.training.stopping import Progress
from flowpinn.training.validator import Validator
from flowpinn.training.weighting import Huber
from flowpinn.verdict import ResidualMonitor

_BLOW_UP = 1e12  # times the first held-out loss
OVERRUN = 2.0
"""Seconds past the budget in which a step, or the remaining windows, may still be finished."""


class Loop:
    """Runs stages in turn. Each starts from, and the run ends on, the best weights so far.

    With an `aim`, a stage stops at its tolerance only once the estimated error is under that aim.
    """

    def __init__(
        self,
        objective: Objective,
        stages: Sequence[Stage],
        seed: int,
        started: float,
        show_progress: bool,
        checkpoint: Checkpoint | None,
        aim: float | None = None,
    ) -> None:
        self._objective, self._stages, self._checkpoint = objective, stages, checkpoint
        self._show_progress, self._seed, self._aim = show_progress, seed, aim
        self._rng = random_stream(Stream.TRAINING, seed)
        lenient = any(isinstance(rule, Huber) for stage in stages for rule in stage.rules)
        self._validator = Validator(objective, seed, started, lenient)
        self._monitor = ResidualMonitor(objective.problem, objective.network, Stream.HELD_OUT, seed)
        self._steps, self._loss = 0, math.nan
        self._batches: BatchSampler | None = None
        self._resumed: tuple[Progress, int, Any] | None = None

    @property
    def history(self) -> History:
        return self._validator.history

    def run(self, deadline: float) -> History:
        history = self.history
        plan = zlib.crc32(json.dumps([(s.settings, s.steps) for s in self._stages]).encode())
        start = plan, deadline, self._steps, self._validator.best_loss
        self._objective.communicator.check_agreement("the stages, the time or the start", *start)
        for stage in self._stages[len(history.stages) :]:
            history.stages.append(self._run_stage(stage, deadline))
            if history.cut_short:
                break
        return history

    def restore(self, state: dict[str, Any], go_on: bool) -> None:
        """Take up a checkpoint's state. With `go_on`, a stage that was only cut off continues."""
        self._validator.restore(state["referee"])
        self._objective.network.assign(state["weights"])
        self._rng = resumed_stream(state["rng"])
        self._steps, self._loss = state["steps"], state["loss"]
        progress = Progress(**state["progress"])
        if go_on and progress.ended and progress.ended[0] in ("STEPS", "SECONDS"):
            progress.ended = None
        self._resumed = progress, state["evaluations"], state.get("live")

    def _run_stage(self, stage: Stage, deadline: float) -> StageSummary:
        if not self._objective.network.size or not self._objective.terms:
            return StageSummary(stage.name, 0, 0, 0.0, StopReason.NOTHING_TO_TRAIN)
        fresh = Progress(self._validator.best_loss, is_near=self._aim is not None), 0, None
        progress, evaluations, live = self._resumed or fresh
        began, stepper, self._resumed = time.perf_counter() - progress.seconds, None, None

        def summary(reason: StopReason, detail: str = "") -> StageSummary:
            made, seconds = stepper.evaluations if stepper else 0, time.perf_counter() - began
            return StageSummary(stage.name, progress.step, made, seconds, reason, detail)

        # Processes that share a step must all finish it, so only a lone one can abandon it.
        limit = max(deadline, time.perf_counter()) + OVERRUN
        alone = self._objective.communicator.size == 1
        objective = replace(self._objective, deadline=limit if alone else math.inf)
        try:
            stepper = stage.start(objective)
            self._batches = BatchSampler(objective, stage, self._rng, self._batches)
            if live is not None:
                stepper.restore(live["stepper"], self._batches.restore(live["feed"]))
            stepper.evaluations = evaluations
            if progress.ended is None:
                reason, detail = self._iterate(stage, stepper, progress, began, deadline)
                progress.ended = reason.name, detail
                self._keep(progress, stepper)
            reason, detail = StopReason[progress.ended[0]], progress.ended[1]
            self._score_unless_scored()
        except OutOfTime:  # these come in mid-step, so the checkpoint stays as it was
            reason, detail = StopReason.SECONDS, "a step was cut short"
            self._score_unless_scored()
        except Exception:
            self.history.stages.append(summary(StopReason.FAILED))
            raise
        except KeyboardInterrupt:
            end_if_shared(self._objective.communicator)
            reason, detail = StopReason.INTERRUPTED, ""
            despite_interrupts(self._score_unless_scored)
        finally:
            despite_interrupts(self._validator.restore_best)
            self._objective.network.module.zero_grad()
        return summary(reason, detail)

    def _iterate(
        self, stage: Stage, stepper: Stepper, progress: Progress, began: float, deadline: float
    ) -> tuple[StopReason, str]:
        clock = self._objective.communicator.now if deadline < math.inf else time.perf_counter
        now, duration = clock(), 0.0
        with progress_bar(stage.name, progress.step, stage.steps, self._show_progress) as bar:
            while progress.step < (stage.steps or math.inf):
                if now + duration > deadline:
                    return StopReason.SECONDS, ""
                try:
                    ended = self._step(stage, stepper, progress)
                except IntegrationError as error:
                    ended = StopReason.DIVERGED, str(error)
                progress.seconds = time.perf_counter() - began
                if ended:
                    return ended
                bar.set_postfix_str(f"held-out loss {self._validator.best_loss:.2e}", refresh=False)
                bar.update()
                if self._checkpoint and self._checkpoint.is_due:
                    self._keep(progress, stepper)
                before, now = now, clock()
                duration = now - before
        return StopReason.STEPS, ""

    def _step(
        self, stage: Stage, stepper: Stepper, progress: Progress
    ) -> tuple[StopReason, str] | None:
        assert self._batches is not None
        batch = self._batches.batch(progress.step + 1)
        loss = stepper.step(batch)
        if loss is None:
            return StopReason.NO_DESCENT, ""
        self._steps, self._loss, progress.step = self._steps + 1, loss, progress.step + 1
        if progress.is_scored(stage) or not math.isfinite(loss):
            held_out = self._validator.score(self._steps, loss)
            self._objective.communicator.check_agreement("the held-out loss", self._steps, held_out)
            if not math.isfinite(loss) or not held_out <= _BLOW_UP * self._validator.first_loss:
                return StopReason.DIVERGED, self._validator.fault(batch)
        reason = progress.reason_to_stop(
            stage, self._validator.best_loss, self._monitor, self._meets_aim
        )
        return None if reason is None else (reason, "")

    def _meets_aim(self) -> bool:
        """Whether the weights that the run would end on are converged to the aim, if it has one."""
        if self._aim is None:
            return True
        problem, network = self._objective.problem, self._objective.network
        present = network.weights()
        self._validator.restore_best()
        verdict = judge(problem, network, self._seed, self._aim)
        network.assign(present)
        return verdict.converged

    def _keep(self, progress: Progress, stepper: Stepper) -> None:
        if self._checkpoint is None:
            return
        objective, done = self._objective, len(self.history.stages)
        module, unknowns = objective.network.module, objective.network.unknowns
        # These keys are part of the file format.
        state = {
            "stages": [(stage.settings, stage.steps) for stage in self._stages[: done + 1]],
            "model": weight_tensors(module, take_probe(objective.problem, module)),
            "weights": objective.network.weights(),
            "unknown scales": unknowns and unknowns.scales,
            "term weights": objective.weights,
            "referee": self._validator.state(),
            "rng": stream_state(self._rng),
            "steps": self._steps,
            "loss": self._loss,
            "progress": asdict(progress),
            "evaluations": stepper.evaluations,
        }
        if self._batches is not None and stepper.evaluations:
            state["live"] = {"stepper": stepper.state(), "feed": self._batches.state()}
        elif progress.ended and progress.ended[0] == "SECONDS":
            return  # the stage has not begun, and the last state kept leads up to it
        self._checkpoint.keep(state)

    def _score_unless_scored(self) -> None:
        if self._validator.history.records[-1].step != self._steps:
            self._validator.score(self._steps, self._loss)
