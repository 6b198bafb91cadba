"""A cell is one training run: a configuration, and the function that sets it up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

from torch import nn

import flowpinn as fp
from flowpinn.training import Stage

Scale: TypeAlias = Literal["laptop", "paper", "tiny"]
"""The published protocol is "paper". "tiny" only shows that a cell runs."""


def published(scale: Scale) -> Scale:
    """The scale of an experiment that is never shrunk, except for the tests."""
    return "tiny" if scale == "tiny" else "paper"


@dataclass(frozen=True, kw_only=True)
class Config:
    """Everything that decides a run. `core_seconds` caps the processor time of its training."""

    scale: Scale
    problem: str
    seed: int = 0
    core_seconds: float | None = None

    study: ClassVar[str]

    @property
    def variant(self) -> str:
        """What sets it apart from the study's other runs on this problem, seed and scale."""
        raise NotImplementedError

    @property
    def pictured(self) -> bool:
        """Whether the report draws its solution, which must then be kept."""
        return False

    @property
    def studied(self) -> bool:
        """Whether the scripts of analysis/ look into its network, whose weights are then kept."""
        return False

    @property
    def gridded(self) -> bool:
        """Whether it is scored on the papers' grid too, which needs a box with time."""
        return True

    @property
    def resumable(self) -> bool:
        """Whether it keeps a checkpoint, whose writing would be taken from a run's capped time."""
        return self.core_seconds is None

    @property
    def name(self) -> str:
        return f"{self.scale}/{self.study}/{self.problem}-{self.variant}-seed{self.seed}"

    def to_data(self) -> dict[str, Any]:
        return asdict(self)


class Setup(NamedTuple):
    """The arguments of `fp.solve`."""

    problem: fp.Problem
    model: nn.Module
    stages: Sequence[Stage]
    weights: Mapping[str, float] | None = None


class Cell(NamedTuple):
    set_up: Callable[[Any], Setup]
    config: Config
