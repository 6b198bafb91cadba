"""What all the runs of one solve share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch import nn

from flowpinn.objective import Network, Objective, balanced_objective, check_fit
from flowpinn.problem import Problem
from flowpinn.solution import History
from flowpinn.solution.weights import load_weights
from flowpinn.training.checkpoint import Checkpoint
from flowpinn.training.loop import Loop
from flowpinn.training.stage import Stage

Planner: TypeAlias = Callable[[Objective], Sequence[Stage]]


@dataclass(frozen=True)
class Trainer:
    """Trains networks under one seed, clock and checkpoint."""

    seed: int
    started: float
    progress: bool
    device: torch.device | str | None
    dtype: torch.dtype | None
    checkpoint: Checkpoint | None

    def network(self, problem: Problem, module: nn.Module) -> Network:
        """The module, moved and checked, with the problem's unknowns."""
        network = Network.of(problem, module.to(device=self.device, dtype=self.dtype))
        check_fit(problem, network)
        return network

    @torch.enable_grad()
    def run(
        self,
        problem: Problem,
        network: Network,
        plan: Planner,
        deadline: float,
        pull: float | None = None,
    ) -> History:
        """Run the stages that `plan` gives, and leave the network at its best weights.

        `pull` multiplies the weights of data; by default, as suits the last stage.
        """
        saved, finished = self.checkpoint.next_run(network) if self.checkpoint else (None, False)
        objective = balanced_objective(problem, network, self.seed)
        stages = plan(objective)
        objective = objective.pulled(stages[-1].pull if pull is None else pull)
        if saved is not None:
            objective = self._resumed(objective, stages, saved)
        loop = Loop(objective, stages, self.seed, self.started, self.progress, self.checkpoint)
        if saved is not None:
            loop.restore(saved)
        return loop.run(-torch.inf if finished else deadline)

    def _resumed(
        self, objective: Objective, stages: Sequence[Stage], saved: dict[str, Any]
    ) -> Objective:
        """Check that a saved run is this one, and load its model and its term weights."""
        assert self.checkpoint is not None
        theirs, ours = saved["stages"], [(stage.signature, stage.steps) for stage in stages]
        last, taken = len(theirs) - 1, saved["progress"]["step"]
        same = (
            len(ours) > last and ours[:last] == theirs[:last] and ours[last][0] == theirs[last][0]
        )
        if not same or (ours[last][1] or taken) < taken:
            names = ", ".join(f"{steps or 'open-ended'} steps of {name}" for name, steps in theirs)
            raise self.checkpoint.mismatch(f"it ran {names}; only more steps or stages may follow")
        if (saved["weights"].dtype, len(saved["weights"])) != (
            objective.network.like.dtype,
            objective.network.size,
        ):
            raise self.checkpoint.mismatch("its model had another size or precision")
        load_weights(self.checkpoint.path, objective.network.module, saved["model"])
        return replace(objective, weights=dict(saved["referee"]["history"][0]["weights"]))
