"""Drawing an equation's points where its residual is large."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from flowpinn.arguments import positive_number, whole_number
from flowpinn.geometry import Sample, Sampler
from flowpinn.objective import Objective
from flowpinn.problem import Constraint
from flowpinn.transfer import to_device

_CHUNK = 4096
_CANDIDATES_PER_POINT = 8


class Resampling(ABC):
    """A rule that draws an equation's points by where its residual is large."""

    costly: ClassVar[bool] = False
    """Whether a draw evaluates many more points than it keeps."""

    @abstractmethod
    def redraw(
        self, objective: Objective, equation: Constraint, old: Sample, sampler: Sampler
    ) -> Sample:
        """As many points as `old` has."""


@dataclass(frozen=True)
class RAD(Resampling):
    """Residual-based adaptive distribution of points, for a stage's `resampling`.

    It replaces all of an equation's points by a draw from fresh candidates, with odds |r|^k / mean
    |r|^k + c for the residual r. Wu et al. (2023), doi:10.1016/j.cma.2022.115671.

    Args:
        k: the power of the residual. A higher one crowds the points more.
        c: the part of the odds that is the same everywhere.
        candidates: how many to draw from. By default there are 8 for each point.
    """

    k: float = 1.0
    c: float = 1.0
    candidates: int | None = None

    costly: ClassVar[bool] = True

    def __post_init__(self) -> None:
        positive_number("k", self.k)
        if self.c != 0:
            positive_number("c", self.c)
        if self.candidates is not None:
            whole_number("candidates", self.candidates, most=2**24)

    def redraw(
        self, objective: Objective, equation: Constraint, old: Sample, sampler: Sampler
    ) -> Sample:
        count = len(old.points)
        wanted = max(self.candidates or _CANDIDATES_PER_POINT * count, count)
        candidates = objective.network.sample(equation, wanted, sampler)
        sizes = residual_sizes(objective, equation, candidates)
        powers = (sizes / sizes.max()) ** self.k
        odds = (powers / powers.mean()).nan_to_num(1) + self.c
        # The first to ring of clocks with exponential times and these rates are a draw without
        # replacement.
        times = to_device(sampler.rng.exponential(size=len(odds)), odds) / odds
        return candidates[times.argsort()[:count]]


@dataclass(frozen=True)
class R3(Resampling):
    """Retain, resample and release: a rule for a stage's `resampling`.

    It keeps those of an equation's points at which the residual |r| is above its mean, and replaces
    the rest by new ones. Daw et al. (2023), arXiv:2207.02338.
    """

    def redraw(
        self, objective: Objective, equation: Constraint, old: Sample, sampler: Sampler
    ) -> Sample:
        sizes = residual_sizes(objective, equation, old)
        kept, fresh = (
            old[sizes > sizes.mean()],
            objective.network.sample(equation, len(sizes), sampler),
        )
        # A shuffle, since the first points of a grid would all lie on one side.
        chosen = sampler.rng.permutation(len(fresh.points))[: len(sizes) - len(kept.points)]
        return Sample.join([kept, fresh[torch.from_numpy(chosen)]])


@torch.no_grad()
def residual_sizes(objective: Objective, equation: Constraint, sample: Sample) -> Tensor:
    """|r| at each point; for a system, the norm of its weighted residuals."""
    sizes = []
    for start in range(0, len(sample.points), _CHUNK):
        residuals = objective.residuals({equation: sample[start : start + _CHUNK]})
        weighted = [objective.weights[term] * residual for term, residual in residuals.items()]
        sizes.append(torch.stack(weighted).norm(dim=0))
    return torch.cat(sizes)
