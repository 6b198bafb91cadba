"""What happened during training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np


class StopReason(StrEnum):
    STEPS = "took all its steps"
    SECONDS = "ran out of time"
    STALLED = "stopped improving"
    NO_DESCENT = "found no step that lowers the loss"
    DIVERGED = "diverged"
    INTERRUPTED = "was interrupted"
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
    """`evaluations` counts passes through the model on training points."""

    name: str
    steps: int
    evaluations: int
    seconds: float
    reason: StopReason
    detail: str = ""
    window: int | None = None

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        name = self.name if self.window is None else f"Window {self.window}: {self.name}"
        return f"{name} {self.reason}{detail}: {self.steps} steps in {self.seconds:.1f} s"


@dataclass
class History:
    """`weights` has the w_i of loss = Σ w_i² mean(r_i²); a term built into the model has none."""

    weights: Mapping[str, float]
    records: list[Record] = field(default_factory=list, repr=False)
    stages: list[StageSummary] = field(default_factory=list)

    @property
    def steps(self) -> np.ndarray:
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
