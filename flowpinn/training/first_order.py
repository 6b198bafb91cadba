"""Stages that run a torch optimiser on the gradient of the loss."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, TypeAlias

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ExponentialLR, LRScheduler, ReduceLROnPlateau

from flowpinn.arguments import positive_number
from flowpinn.objective import Batch, Objective
from flowpinn.training.stage import Stage, Stepper

MakeOptimizer: TypeAlias = Callable[[list[nn.Parameter]], Optimizer]
MakeSchedule: TypeAlias = Callable[[Optimizer], LRScheduler]

_POINTS = 1024


@dataclass(frozen=True)
class Adam(Stage):
    """A stage that takes steps of Adam, on fresh points at each step unless told otherwise.

    It also takes the options of every `Stage`, such as `points`, `tolerance` and `weighting`.

    Args:
        steps: how many steps to take. With None, it runs until the held-out loss stops improving.
        lr: the learning rate.
        final_lr: if given, the rate decays exponentially to this one over the `steps`.
    """

    lr: float = 1e-3
    _: KW_ONLY
    final_lr: float | None = None

    evaluates_once: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_number("lr", self.lr)
        if self.final_lr is not None:
            positive_number("final_lr", self.final_lr)
            if self.steps is None:
                raise ValueError("final_lr needs a number of steps to decay over.")

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | ({"decay_steps": self.steps} if self.final_lr else {})

    def default_points(self, objective: Objective) -> int:
        return _POINTS

    def start(self, objective: Objective) -> Stepper:
        # The balanced loss is small, and its gradients soon sink under the usual eps of 1e-8.
        optimizer = torch.optim.Adam(objective.network.parameters, self.lr, eps=1e-15, foreach=True)
        decay = (self.final_lr / self.lr) ** (1 / self.steps) if self.final_lr and self.steps else 1
        return GradientStepper(objective, optimizer, ExponentialLR(optimizer, decay))


@dataclass(frozen=True)
class TorchOptimizer(Stage):
    """A stage that runs any optimiser of torch's kind, other than its L-BFGS.

    For example, `TorchOptimizer(500, optimizer=lambda p: torch.optim.SGD(p, 0.1))`.

    It also takes the options of every `Stage`, such as `points`, `tolerance` and `weighting`.

    Args:
        steps: how many steps to take. With None, it runs until the held-out loss stops improving.
        optimizer: a function from the list of trained parameters to the optimiser.
        schedule: a function from that optimiser to a learning-rate scheduler, which is stepped
            after every step.
    """

    _: KW_ONLY
    optimizer: MakeOptimizer
    schedule: MakeSchedule | None = None

    def default_points(self, objective: Objective) -> int:
        return _POINTS

    def obstacle(self, objective: Objective) -> str | None:
        if not callable(self.optimizer):
            return (
                "optimizer must make one from parameters, as in lambda p: torch.optim.SGD(p, 0.1)."
            )
        if isinstance(self.optimizer(objective.network.parameters), torch.optim.LBFGS):
            return "torch.optim.LBFGS stalls or diverges silently on these losses. Use fp.LBFGS."
        return None

    def start(self, objective: Objective) -> Stepper:
        optimizer = self.optimizer(objective.network.parameters)
        schedule = self.schedule(optimizer) if self.schedule else None
        return GradientStepper(objective, optimizer, schedule)


class GradientStepper(Stepper):
    """Runs a torch optimiser, and its schedule, on the gradient of the loss."""

    def __init__(
        self, objective: Objective, optimizer: Optimizer, schedule: LRScheduler | None
    ) -> None:
        super().__init__(objective)
        self._optimizer, self._schedule = optimizer, schedule

    def state(self) -> Any:
        return self._optimizer.state_dict(), self._schedule and self._schedule.state_dict()

    def restore(self, state: Any, batch: Batch) -> None:
        _load(self._optimizer, state[0], self.network.like.device)
        if self._schedule is not None:
            self._schedule.load_state_dict(state[1])

    def step(self, batch: Batch) -> float:
        parameters, losses = self.network.parameters, []

        def closure() -> float:
            self._optimizer.zero_grad()
            loss = self.differentiated(batch, lambda part: part.backward(inputs=parameters))
            self.objective.communicator.sum_each([p.grad for p in parameters if p.grad is not None])
            losses.append(loss.item())
            return losses[-1]

        self._optimizer.step(closure)
        if isinstance(self._schedule, ReduceLROnPlateau):
            self._schedule.step(losses[-1])
        elif self._schedule is not None:
            self._schedule.step()
        return losses[-1]


def _load(optimizer: Optimizer, saved: dict[str, Any], device: torch.device) -> None:
    """Give an optimiser whose weights are on `device` a state that was kept on the CPU."""
    fresh_groups = optimizer.param_groups
    optimizer.load_state_dict(saved)
    loaded = optimizer.state_dict()["state"]
    for at, entries in saved["state"].items():
        # torch converts the scalars that it loads to the weights' precision, which changes steps.
        # Its choice of device stands: a step count may belong on the CPU, but a moment never does.
        for key, value in entries.items() if isinstance(entries, dict) else ():
            if torch.is_tensor(value) and not value.ndim:
                loaded[at][key] = value.to(loaded[at][key].device)
    # torch does not move what is kept for a whole group: running sums, or a rate that is a tensor.
    for fresh, group in zip(fresh_groups, optimizer.param_groups, strict=True):
        for key, value in group.items():
            if torch.is_tensor(value):
                group[key] = value.to(getattr(fresh.get(key), "device", device))
