"""Constraints that need not hold, but are met as well as the others allow."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from torch import Tensor

from flowpinn.geometry import Sample
from flowpinn.problem.constraints import Constraint
from flowpinn.transfer import to_device


@dataclass(frozen=True)
class Observations(Sample):
    """Points with `values` and their `factors`, `(N, series)`. An empty cell's factor is zero."""

    values: Tensor
    factors: Tensor

    def __getitem__(self, rows: slice | Tensor) -> "Observations":
        return Observations(*(part[rows] for part in vars(self).values()))

    def to(self, like: Tensor) -> "Observations":
        return Observations(*(to_device(part, like) for part in vars(self).values()))


Misfits: TypeAlias = Callable[[Constraint, Sample], Mapping[str, Tensor]]
"""Gives a model's residuals on any sample of a constraint."""


class Soft(Constraint):
    """Data, a cost, or what is believed of the unknowns. Its samples are `Observations`."""

    is_soft = True

    @abstractmethod
    def condensed(self, misfits: Misfits) -> Observations:
        """A sample of bounded size that stands for all its rows, near a model with these misfits.

        A random sample would leave an error of its own in the minimum, and this leaves none.
        """
