"""When a stage has done what it can."""

from collections.abc import Callable
from dataclasses import dataclass

from flowpinn.solution import StopReason
from flowpinn.training.stage import Stage
from flowpinn.verdict import TOLERANCE, ResidualMonitor

_PROGRESS = 4  # the fall in loss that halves the residual
_PLATEAU_PATIENCE = 6  # an unsolved problem often sits on a plateau before it falls


@dataclass
class Progress:
    """A stage's steps so far, and the held-out loss and step at which the residual last halved."""

    milestone: float
    milestone_step: int = 0
    step: int = 0
    seconds: float = 0.0
    is_near: bool = False
    """Whether the tolerance may be reached before the residual halves again."""
    ended: tuple[str, str] | None = None
    """The name of its `StopReason`, and a detail."""

    def is_scored(self, stage: Stage) -> bool:
        """Early steps are scored more often, whatever the stage's length, so that it can grow."""
        longest = 1 if self.step < 20 else 10 if self.step < 200 else stage.judge_every
        return self.step % min(stage.judge_every, longest) == 0

    def reason_to_stop(
        self,
        stage: Stage,
        best_loss: float,
        monitor: ResidualMonitor,
        meets_aim: Callable[[], bool],
    ) -> StopReason | None:
        halved = best_loss < self.milestone / _PROGRESS
        if stage.tolerance is not None and (halved or (self.is_near and self.is_scored(stage))):
            residual = monitor.read().largest
            # Once it is reached, only an aim can be unmet, and that waits for the next halving.
            self.is_near = stage.tolerance < residual <= _PROGRESS * stage.tolerance
            if residual <= stage.tolerance and meets_aim():
                return StopReason.TOLERANCE
        if halved:
            self.milestone, self.milestone_step = best_loss, self.step
            return None
        idle = self.step - self.milestone_step
        if stage.patience is not None:
            stalled = idle >= stage.patience
        elif stage.steps is None and idle % stage.default_patience == 0:
            waited = idle >= _PLATEAU_PATIENCE * stage.default_patience
            stalled = waited or monitor.read().largest <= TOLERANCE
        else:
            stalled = False
        return StopReason.STALLED if stalled else None
