"""What all ways of choosing cells and fitting them have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Self

from torch import Tensor

from flowpinn.adaptive.setting import Setting
from flowpinn.geometry.boxes import Boxes, Points
from flowpinn.patches.probes import Piecewise
from flowpinn.solution import StopReason

_CHEAP = 0.2  # work, in which nobody minds waiting for more digits
TIGHTEST = 1e-15
"""The tolerance of a cell below which there is only rounding."""
OF_SIZE = 1e-3
"""A field that has not varied yet is measured against this share of its expected size."""


@dataclass(frozen=True)
class Strategy(ABC):
    """The state of an adaptive solve between two fits. A step gives a new one, and changes none.

    Attributes:
        guess: the fields from which the next fit starts, and `shifts` the unknowns' weights.
        boxes: those of the next fit.
        sizes: each field's size as last measured, which is never under its `least_sizes`.
        tolerance: for each cell's share of the error, over those sizes.
        slack: how many times looser it may become, where its last digits were only a bonus.
        squares: by term, the mean square of the scaled residuals so far.
        points: the singular ones that it has graded towards. In small cells they show less well.
        fitted_level: the weight that a cost had in the last fit.
        ended: why it has no more steps to take, if so, and `detail` says where.
    """

    guess: Piecewise
    shifts: Tensor
    boxes: Boxes
    sizes: Tensor
    least_sizes: Tensor
    tolerance: float
    _: KW_ONLY
    slack: float = 1.0
    squares: Mapping[str, float] = field(default_factory=dict)
    points: Points = ()
    fitted_level: float | None = None
    ended: StopReason | None = None
    detail: str = ""

    @abstractmethod
    def advanced(self, setting: Setting) -> Self:
        """The state after one more fit."""

    @abstractmethod
    def tightened(self, setting: Setting, factor: float, sizes: Tensor) -> Self | None:
        """A state that goes for an error `factor` times as large, over these measured sizes.

        None if the budget could not give that.
        """

    @abstractmethod
    def fields(self, setting: Setting) -> Piecewise:
        """The solution so far, on cells that cover the domain."""

    def slackened(self, setting: Setting) -> float:
        """The tolerance, which is loosened once the solve is no longer cheap."""
        return self.tolerance * min(max((setting.budget.work / _CHEAP) ** 2, 1), self.slack)

    def restarted(self, setting: Setting) -> Self | None:
        """Another way to begin, if there is one, for data that this one has failed to explain."""
        return None

    def progress(self, setting: Setting) -> str:
        """A few words for the progress bar."""
        return f"{len(self.boxes)} cells"

    def gap(self, setting: Setting) -> str:
        """Where the solution so far ends, if it does not reach over the whole domain."""
        return ""
