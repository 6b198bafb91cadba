"""What happened during training."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np
import torch
from torch import Tensor


class StopReason(StrEnum):
    """Why a stage ended, as `solution.history.stop_reason` gives it for the last one.

    It says nothing of accuracy, which is the matter of the verdict. Each value completes a sentence
    that begins with the stage's name.
    """

    STEPS = "took all its steps"
    SECONDS = "ran out of time"
    TOLERANCE = "reached its tolerance"
    LIMIT = "reached its limit of cells or of work"
    STALLED = "stopped improving"
    NO_DESCENT = "found no step that lowers the loss"
    DIVERGED = "diverged"
    INTERRUPTED = "was interrupted"
    FAILED = "was ended by an exception"
    NOTHING_TO_TRAIN = "had nothing to train"


@dataclass(frozen=True)
class Record:
    """The state after `step` steps in all.

    `loss` is the weighted loss on held-out points and `terms` are its unweighted mean squares.
    `training_loss` is the weighted loss on the step's own points (NaN before the first step).
    """

    step: int
    seconds: float
    training_loss: float
    loss: float
    terms: Mapping[str, float]


@dataclass(frozen=True)
class StageSummary:
    """What one stage did, and why it ended.

    `evaluations` counts passes through the model on training points.

    `remedy` is what `solve` changed for this stage, and `kept` is False if its model was set aside.
    """

    name: str
    steps: int
    evaluations: int
    seconds: float
    reason: StopReason
    detail: str = ""
    window: int | None = None
    remedy: str = ""
    kept: bool = True

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        name = self.name if self.window is None else f"Window {self.window}: {self.name}"
        name += self.remedy and f" with {self.remedy}"
        steps = f"{self.steps} step{'' if self.steps == 1 else 's'}"
        effort = f"{steps} in {self.seconds:.1f} s{'' if self.kept else ', set aside'}"
        return f"{name} {self.reason}{detail}: {effort}"


@dataclass
class History:
    """The record of a solve: its scores by step, and a summary of each stage.

    Attributes:
        weights: by term, the w_i of the loss Σ w_i² mean(r_i²). A term that is built into the model
            has none.
        records: a `Record` for each step at which the model was scored.
        stages: a `StageSummary` for each stage, in the order in which they ran.
    """

    weights: Mapping[str, float]
    records: list[Record] = field(default_factory=list, repr=False)
    stages: list[StageSummary] = field(default_factory=list)

    @property
    def steps(self) -> np.ndarray:
        """The numbers of the steps at which the model was scored, `(records,)`."""
        return np.array([record.step for record in self.records])

    @property
    def loss(self) -> np.ndarray:
        """The weighted loss on held-out points at `steps`."""
        return np.array([record.loss for record in self.records])

    @property
    def losses(self) -> dict[str, np.ndarray]:
        """Each term's mean square on held-out points at `steps`."""
        return {term: np.array([r.terms[term] for r in self.records]) for term in self.weights}

    @property
    def stop_reason(self) -> StopReason:
        """Why the last stage that ran ended."""
        return self.stages[-1].reason

    @property
    def cut_short(self) -> bool:
        """Whether the time ran out, or the user stopped it."""
        return self.stop_reason in (StopReason.SECONDS, StopReason.INTERRUPTED)

    @property
    def remedies(self) -> list[str]:
        """What `solve` tried when progress stalled, in order."""
        return list(dict.fromkeys(stage.remedy for stage in self.stages if stage.remedy))

    def marked(self, **changes: Any) -> "History":
        """The same, with these attributes changed in every stage's summary."""
        return replace(self, stages=[replace(stage, **changes) for stage in self.stages])

    @staticmethod
    def joined(histories: Sequence["History"]) -> "History":
        """One after another. A term that one of them has built in is NaN there."""
        joined = History({term: w for history in histories for term, w in history.weights.items()})
        missing = dict.fromkeys(joined.weights, np.nan)
        for history in histories:
            steps = sum(stage.steps for stage in joined.stages)
            joined.records += [
                replace(record, step=steps + record.step, terms=missing | dict(record.terms))
                for record in history.records
            ]
            if not joined.stages or joined.stop_reason is not StopReason.INTERRUPTED:
                joined.stages += history.stages
        return joined

    def to_data(self) -> tuple[dict[str, Any], Tensor]:
        """The weights and stages as plain data, and the records as rows."""
        stages = [asdict(stage) | {"reason": stage.reason.name} for stage in self.stages]
        rows = [
            [r.step, r.seconds, r.training_loss, r.loss, *(r.terms[term] for term in self.weights)]
            for r in self.records
        ]
        account = {"weights": list(self.weights.items()), "stages": stages}
        return account, torch.tensor(rows, dtype=torch.float64)

    @staticmethod
    def from_data(account: Mapping[str, Any], rows: Tensor) -> "History":
        weights = dict(account["weights"])
        records = [
            Record(int(step), seconds, training_loss, loss, dict(zip(weights, terms, strict=True)))
            for step, seconds, training_loss, loss, *terms in rows.tolist()
        ]
        stages = [
            replace(StageSummary(**stage), reason=StopReason[stage["reason"]])
            for stage in account["stages"]
        ]
        return History(weights, records, stages)
