"""The stage of self-scaled Broyden and BFGS updates."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from flowpinn.arguments import one_of, positive_number
from flowpinn.objective import Batch, Objective
from flowpinn.optim.broyden import SelfScaledQuasiNewton, Update
from flowpinn.training.stage import Stage, Stepper


@dataclass(frozen=True)
class SelfScaled(Stage):
    """A stage of a quasi-Newton method whose dense inverse Hessian is rescaled at every step.

    Unlike L-BFGS, it keeps its memory when the points change. Urbán, Stefanou and Pons,
    arXiv:2405.04230.

    It also takes the options of every `Stage`, such as `points`, `tolerance` and `weighting`.

    Args:
        steps: how many steps to take. With None, it runs until the held-out loss stops improving.
        update: the formula that updates the matrix, which is "broyden" or "bfgs".
        max_gigabytes: a model whose matrix needs more memory is refused before training starts.
    """

    _: KW_ONLY
    update: Update = "broyden"
    max_gigabytes: float = 4.0

    needs_fixed_loss: ClassVar[bool] = True
    refresh_every: ClassVar[int] = 500
    judge_every: ClassVar[int] = 20
    default_patience: ClassVar[int] = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("update", self.update, ("broyden", "bfgs"))
        positive_number("max_gigabytes", self.max_gigabytes)

    def obstacle(self, objective: Objective) -> str | None:
        size = objective.network.size
        gigabytes = 2 * 8 * size**2 / 1e9  # the matrix, and its Cholesky factor
        if gigabytes > self.max_gigabytes:
            return (
                f"{size:,} weights need {gigabytes:.3g} GB, over max_gigabytes="
                f"{self.max_gigabytes:g}. Use a smaller model, raise the limit, or use fp.LBFGS."
            )
        return None

    def start(self, objective: Objective) -> Stepper:
        return _SelfScaledStepper(objective, SelfScaledQuasiNewton(self.update))


class _SelfScaledStepper(Stepper):
    """Runs the self-scaled optimiser, whose matrix outlives a change of points."""

    def __init__(self, objective: Objective, optimiser: SelfScaledQuasiNewton) -> None:
        super().__init__(objective)
        self._optimiser = optimiser
        self._batch: Batch | None = None
        device = self.network.like.device
        # The optimiser works in float64, which Apple's GPUs lack.
        self._device = torch.device("cpu") if device.type == "mps" else device

    def state(self) -> Any:
        return self._optimiser.weights, self._optimiser.inverse

    def restore(self, state: Any, batch: Batch) -> None:
        (weights, inverse), device = state, self._device
        self._begin(batch, weights.to(device))
        self._optimiser.inverse = None if inverse is None else inverse.to(device, copy=True)

    def step(self, batch: Batch) -> float | None:
        if batch is not self._batch:
            self._begin(batch, self.network.weights().to(self._device).double())
        moved = self._optimiser.step()
        self.network.assign(self._optimiser.weights)
        loss = self._optimiser.loss
        return loss if moved or not math.isfinite(loss) else None

    def _begin(self, batch: Batch, start: Tensor) -> None:
        def in_float64(weights: Tensor) -> tuple[float, Tensor]:
            loss, gradient = self.evaluate(batch, weights)
            return loss, gradient.to(self._device).double()

        self._batch = batch
        self._optimiser.begin(start, in_float64)
