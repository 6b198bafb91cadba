"""The RoPINN stage."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from flowpinn.arguments import positive_number, whole_number
from flowpinn.geometry import Sample, Stream, random_stream
from flowpinn.geometry.sampling import resumed_stream, stream_state
from flowpinn.objective import Batch, Objective
from flowpinn.optim.trials import clipped
from flowpinn.problem import Constraint
from flowpinn.training.stage import Stage, Stepper

_UPDATES = 20
_SCALED_LOSS = 1e4  # at the start: torch drops curvature pairs under an absolute threshold


@dataclass(frozen=True)
class RoPINN(Stage):
    """A stage of L-BFGS on small regions around the points, in place of the points themselves.

    At each evaluation, every coordinate of an equation's points moves from its place by a uniform
    draw from [0, ρ], with ρ = min(`radius` / σ, `largest`) in the problem's own units. Here σ is
    the relative spread of the mean gradients of the last steps. A point that would leave the domain
    stays. Wu et al., arXiv:2405.14369.

    It also takes the options of every `Stage`, such as `points`, `tolerance` and `weighting`.

    Args:
        steps: how many steps to take, of which each is up to 20 updates.
        radius: the size of a region where σ is 1.
        largest: the greatest size of a region.
        window: the number of steps over which σ is measured.
        memory: how many pairs L-BFGS remembers.
    """

    _: KW_ONLY
    radius: float = 1e-4
    largest: float = 1e-2
    window: int = 10
    memory: int = 100

    needs_fixed_loss: ClassVar[bool] = True
    refresh_every: ClassVar[int] = 50
    judge_every: ClassVar[int] = 1
    default_patience: ClassVar[int] = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_number("radius", self.radius)
        positive_number("largest", self.largest)
        whole_number("window", self.window)
        whole_number("memory", self.memory)

    def region(self, gradients: Sequence[Tensor]) -> float:
        """The size ρ of the regions, given the mean gradients of the last steps."""
        return min(self.radius / (spread(gradients) or 1), self.largest)

    def start(self, objective: Objective) -> Stepper:
        return _RegionStepper(objective, self)


def spread(gradients: Sequence[Tensor]) -> float:
    """The mean over the weights of std(g) / (mean |g| + 1e-6), across the gradients."""
    if len(gradients) < 2:
        return 0.0
    stack = torch.stack(list(gradients))
    return (stack.std(dim=0, correction=0) / (stack.abs().mean(dim=0) + 1e-6)).mean().item()


class _RegionStepper(Stepper):
    """Runs torch's L-BFGS as the authors do: `GuardedLBFGS` stops once noise hides descent."""

    def __init__(self, objective: Objective, stage: RoPINN) -> None:
        super().__init__(objective)
        self._stage, self._rng = stage, random_stream(Stream.STEPPER, objective.seed)
        self._gradients: deque[Tensor] = deque(maxlen=stage.window)
        self._batch: Batch | None = None

    def state(self) -> Any:
        memory = self._optimiser.state_dict()
        return memory, self._first_loss, list(self._gradients), stream_state(self._rng)

    def restore(self, state: Any, batch: Batch) -> None:
        self._begin(batch)
        memory, self._first_loss, gradients, rng = state
        self._optimiser.load_state_dict(memory)
        self._gradients.extend(gradient.to(self._weights) for gradient in gradients)
        self._rng = resumed_stream(rng)

    def _begin(self, batch: Batch) -> None:
        self._batch, self._weights = batch, self.network.weights()
        self._first_loss = self.evaluate(batch, self._weights)[0]
        self._optimiser = torch.optim.LBFGS(
            [self._weights],
            max_iter=_UPDATES,
            tolerance_grad=0,
            tolerance_change=0,
            history_size=self._stage.memory,
            line_search_fn="strong_wolfe",
        )

    def step(self, batch: Batch) -> float | None:
        if batch is not self._batch:
            self._begin(batch)
        if not 0 < self._first_loss < math.inf:
            return self._first_loss or None
        size, scale = self._stage.region(self._gradients), _SCALED_LOSS / self._first_loss
        losses, gradients = [], []

        def closure() -> float:
            samples = {c: self._shifted(c, sample, size) for c, sample in batch.samples.items()}
            loss, gradient = self.evaluate(replace(batch, samples=samples), self._weights)
            loss, gradient = clipped(loss, gradient, self._first_loss)
            losses.append(loss)
            gradients.append(gradient)
            self._weights.grad = scale * gradient
            return scale * loss

        self._optimiser.step(closure)
        self.network.assign(self._weights)
        self._gradients.append(torch.stack(gradients).mean(dim=0))
        return min(losses)

    def _shifted(self, constraint: Constraint, sample: Sample, size: float) -> Sample:
        if not constraint.is_equation:
            return sample
        points = sample.points
        moved = points + torch.from_numpy(self._rng.uniform(0, size, points.shape)).to(points)
        inside = constraint.admits(moved.cpu().double()).to(points.device)
        return Sample(torch.where(inside[:, None], moved, points), sample.normals)
