"""A stage is a rule for one step, with the points that it steps on."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from flowpinn.arguments import one_of, whole_number
from flowpinn.geometry import SAMPLERS
from flowpinn.objective import Batch, Objective

MAX_POINTS = 2**22


class Stepper(ABC):
    """The running state of a stage."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.network = objective, objective.network
        self.evaluations = 0

    @abstractmethod
    def step(self, batch: Batch) -> float | None:
        """Move the weights and return the loss on `batch`, or None if no step lowers it.

        Until the points are redrawn, `batch` is the same object.
        """


@dataclass(frozen=True)
class Stage(ABC):
    """The options that all stages share.

    Args:
        steps: how many steps to take; None runs until the held-out loss stops improving.
        points: points for each interior equation; by default, chosen from the model's size.
        boundary_points: points for each other condition; by default, in proportion to `points`.
        sampler: "sobol", "latin", "uniform" or "grid".
        resample_every: steps between draws of new points; None keeps the first draw.
    """

    steps: int | None = None
    _: KW_ONLY
    points: int | None = None
    boundary_points: int | None = None
    sampler: str = "sobol"
    resample_every: int | None = 1

    judge_every: ClassVar[int] = 50
    """Steps between looks at the held-out points."""
    patience: ClassVar[int] = 2000
    """With `steps=None`, the steps allowed for each halving of the held-out residual."""

    def __post_init__(self) -> None:
        one_of("sampler", self.sampler, SAMPLERS)
        limits = {"points": MAX_POINTS, "boundary_points": MAX_POINTS}
        for name in ("steps", "resample_every", *limits):
            if (value := getattr(self, name)) is not None:
                whole_number(name, value, most=limits.get(name, math.inf))

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def start(self, objective: Objective) -> Stepper: ...

    def obstacle(self, objective: Objective) -> str | None:
        """Why this stage cannot train the objective, and what to do; None if it can."""
        return None

    def point_counts(self, objective: Objective) -> tuple[int, int]:
        """Points for each interior equation and for each other condition."""
        interior = self.points or self.default_points(objective)
        share = 8 if len(objective.problem.axes) <= 2 else 4
        return interior, self.boundary_points or max(interior // share, 32)

    def default_points(self, objective: Objective) -> int:
        """Twice the weights, within limits: with fewer, the loss falls but the error does not."""
        return min(max(2 * objective.network.size, 2048), 8192)
