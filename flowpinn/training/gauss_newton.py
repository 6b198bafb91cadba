"""The Gauss-Newton stage."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from flowpinn.arguments import positive_number, whole_number
from flowpinn.communicator import Communicator
from flowpinn.derivatives import Rows
from flowpinn.errors import IntegrationError
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.objective import Batch, Objective
from flowpinn.objective.chunked import CHUNK_ENTRIES, Chunked
from flowpinn.objective.layered import Layered
from flowpinn.optim import LevenbergMarquardt, Products
from flowpinn.training.stage import Stage, Stepper

KEPT_ENTRIES = 2**26
WIDE_RESIDUALS = 2048
"""The residuals of the equations in a step on a large network, which costs their square."""
_MOST_TALL_WEIGHTS = 16_384  # past this, JᵀJ and its factor no longer fit in 4 GB
_ALTERNATIVE = "train with [fp.Adam(…), fp.LBFGS(…)]"


@dataclass(frozen=True)
class GaussNewton(Stage):
    """A stage of damped Gauss-Newton steps (Levenberg-Marquardt), which is the way to many digits.

    For the residuals r and their Jacobian J by the weights, a step is -(JᵀJ + λ)⁻¹ Jᵀ r, which is
    then corrected for the curvature of r. Each step draws fresh points unless told otherwise.

    It also takes the options of every `Stage`, such as `points`, `tolerance` and `weighting`.

    Args:
        steps: how many steps to take. With None, it runs until the held-out loss stops improving.
        damping: the first λ, relative to the trace of JᵀJ.
        corrections: the most corrections in a step. Each costs one evaluation of r.
        max_gigabytes: a system that needs more memory is refused before training starts.
    """

    _: KW_ONLY
    damping: float = 1e-3
    corrections: int = 8
    max_gigabytes: float = 4.0

    refresh_every: ClassVar[int] = 1
    data_weight: ClassVar[float] = 0.1
    condenses: ClassVar[bool] = True
    judge_every: ClassVar[int] = 2
    default_patience: ClassVar[int] = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_number("damping", self.damping)
        whole_number("corrections", self.corrections, least=0)
        positive_number("max_gigabytes", self.max_gigabytes)

    def obstacle(self, objective: Objective) -> str | None:
        if objective.network.sequence is not None:
            return (
                f"it has no Jacobian for the loss of a sequence network. Instead, {_ALTERNATIVE}."
            )
        probe = objective.draw(2, 2, Sampler(random_stream(Stream.PROBE)))
        try:
            _, blocks = max(objective.factored(probe), key=lambda term: _row_entries(term[1]))
        except RuntimeError as error:
            cause = str(error).splitlines()[0]
            return f"torch.func cannot differentiate this model ({cause}). Instead, {_ALTERNATIVE}."
        rows, columns = self.shape(objective)
        entries = {
            None: rows * columns,
            Chunked: CHUNK_ENTRIES,
            Layered: rows * _row_entries(blocks),
        }[self.division(objective)]
        gigabytes = self.gigabytes(objective, entries)
        if gigabytes > self.max_gigabytes:
            return (
                f"{rows:,} residuals by {columns:,} weights need {gigabytes:.3g} GB, over "
                f"max_gigabytes={self.max_gigabytes:g}. Use {'fewer points or ' * (rows < columns)}"
                f"a smaller model, raise the limit, or {_ALTERNATIVE}."
            )
        return None

    def default_points(self, objective: Objective) -> int:
        """Fewer for a large network, whose step costs the square of their number."""
        if objective.network.size <= _MOST_TALL_WEIGHTS:
            return super().default_points(objective)
        return max(WIDE_RESIDUALS // max(len(objective.equation_terms), 1), self.batches)

    def shape(self, objective: Objective) -> tuple[int, int]:
        """The numbers of rows and of columns that its Jacobian will have, about."""
        interior, boundary = self.point_counts(objective)
        return objective.length(interior // self.batches, boundary), objective.network.size

    def gigabytes(self, objective: Objective, held: int | None = None) -> float:
        """For the Jacobian, or the entries of it that are `held`, with room to make them; and
        for the Gram matrix and two factors."""
        rows, columns = self.shape(objective)
        entries = 2 * (held or rows * columns) + 3 * min(rows, columns) ** 2
        return entries * objective.network.like.element_size() / 1e9

    def division(self, objective: Objective) -> type[Chunked] | None:
        """How to do without a large Jacobian. A small one is kept, for cheaper corrections."""
        rows, columns = self.shape(objective)
        if rows >= columns:
            return Chunked if rows * columns > KEPT_ENTRIES else None
        return Layered if rows * columns > KEPT_ENTRIES or objective.communicator.size > 1 else None

    def start(self, objective: Objective) -> Stepper:
        return _GaussNewtonStepper(objective, self)


def _row_entries(blocks: Sequence[Rows]) -> int:
    return sum((rows.left.numel() + rows.right.numel()) // rows.left.shape[1] for rows in blocks)


class _GaussNewtonStepper(Stepper):
    """Linearises each batch in the way that fits in memory, and takes one damped step."""

    def __init__(self, objective: Objective, stage: GaussNewton) -> None:
        super().__init__(objective)
        self._division = stage.division(objective)
        self._is_sharded = objective.communicator.size > 1 and self._division is not Layered
        self._communicator = objective.communicator if self._is_sharded else Communicator()
        self._optimiser = LevenbergMarquardt(
            stage.damping, stage.corrections, self._communicator.sum
        )
        # Touching fresh memory takes longer than filling it with a Jacobian.
        self._space = objective.network.like.new_empty(0)

    def state(self) -> Any:
        return self._optimiser.damping

    def restore(self, state: Any, batch: Batch) -> None:
        self._optimiser.damping = state

    def step(self, batch: Batch) -> float | None:
        self.evaluations += 1
        start = self.network.weights()
        batch = self.objective.shard(batch) if self._is_sharded else batch
        chunks = self._division(self.objective, batch) if self._division else None
        with self._communicator.failing_together():
            residual, jacobian = (
                chunks.linearise() if chunks else self.objective.linearise(batch, self._space)
            )
        if not math.isfinite(self._optimiser.loss(residual)):
            return math.nan
        if self._is_sharded:
            ours = Products.of(jacobian, wide=False) if isinstance(jacobian, Tensor) else jacobian
            jacobian = ours.summed(self._communicator.sum)

        @torch.no_grad()
        def residual_after(step: Tensor) -> Tensor:
            self.evaluations += 1
            self.network.assign(start + step)
            try:
                return chunks.vector() if chunks else self.objective.unhurried.vector(batch)
            except IntegrationError:  # a trial too wild to integrate is just a bad trial
                return torch.full_like(residual, math.inf)

        found = self._optimiser.step(residual, jacobian, residual_after)
        self.network.assign(start if found is None else start + found[0])
        return None if found is None else found[1]
