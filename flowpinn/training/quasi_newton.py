"""The L-BFGS stage."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

from flowpinn.arguments import whole_number
from flowpinn.objective import Batch, Objective
from flowpinn.optim import GuardedLBFGS
from flowpinn.training.stage import Stage, Stepper


@dataclass(frozen=True)
class LBFGS(Stage):
    """A stage of L-BFGS with a strong-Wolfe line search, whose step is one iteration.

    Its memory belongs to one loss. So points and weights change only at a resampling, which clears
    the memory.

    It also takes the options of every `Stage`, such as `points`, `tolerance` and `weighting`.

    Args:
        steps: how many steps to take. With None, it runs until the held-out loss stops improving.
        memory: how many pairs of a step and its change of gradient it remembers.
    """

    _: KW_ONLY
    memory: int = 50

    needs_fixed_loss: ClassVar[bool] = True
    judge_every: ClassVar[int] = 20
    default_patience: ClassVar[int] = 1000

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("memory", self.memory)

    def start(self, objective: Objective) -> Stepper:
        return _LBFGSStepper(objective, self.memory)


class _LBFGSStepper(Stepper):
    """Runs L-BFGS, and starts it anew whenever the points or weights change."""

    def __init__(self, objective: Objective, memory: int) -> None:
        super().__init__(objective)
        self._memory = memory
        self._batch: Batch | None = None

    def state(self) -> Any:
        return self._optimiser.state()

    def restore(self, state: Any, batch: Batch) -> None:
        self._begin(batch)
        self._optimiser.restore(state)

    def _begin(self, batch: Batch) -> None:
        self._batch = batch
        evaluate = partial(self.evaluate, batch)
        self._optimiser = GuardedLBFGS(self.network.weights(), evaluate, self._memory)

    def step(self, batch: Batch) -> float | None:
        if batch is not self._batch:
            self._begin(batch)
        moved = self._optimiser.step()
        self.network.assign(self._optimiser.weights)
        loss = self._optimiser.loss
        return loss if moved or not math.isfinite(loss) else None
