"""From the head's numbers to the fields, in the user's units."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

from torch import Tensor, nn

from flowpinn.derivatives import Jet
from flowpinn.problem import Problem


class OutputMap(nn.Module, ABC):
    """A map of points `(N, axes)` and head values `(N, fields)` to the fields, defined on jets."""

    settings: dict[str, Any] | None
    """The arguments that rebuild it from a problem; None if it holds a user's code."""
    broken_seams: Collection[str] = ()
    """The periodic axes along which a periodic head does not give periodic fields."""

    @abstractmethod
    def carry(self, points: Tensor, head: Jet) -> Jet:
        """The jet of the fields, from that of the head's values at points `(N, axes)`."""

    def forward(self, points: Tensor, head: Tensor) -> Tensor:
        """The fields `(N, fields)`, from the head's values at points `(N, axes)`."""
        return self.carry(points, Jet.of_values(head)).value


class Rescale(OutputMap):
    """The default output map.

    offset + size · u for each field, so that the network works with numbers of order one.
    """

    offsets: Tensor
    sizes: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.settings = {}
        scales = problem.scales
        self.register_buffer("offsets", scales.offsets.clone())
        self.register_buffer("sizes", scales.sizes.clone())

    def carry(self, points: Tensor, head: Jet) -> Jet:
        return head.scale(self.sizes).shift(self.offsets)
