"""What all the runs of one solve share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch import nn

from flowpinn.models import Model
from flowpinn.objective import Network, Objective, balanced_objective, check_fit
from flowpinn.problem import Problem
from flowpinn.solution import History
from flowpinn.solution.weights import load_weights
from flowpinn.team import Team
from flowpinn.training.checkpoint import Checkpoint
from flowpinn.training.defaults import default_model
from flowpinn.training.given_weights import GivenWeights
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
    weights: GivenWeights | None
    """None to balance the terms."""
    team: Team

    def default_model(self, problem: Problem, **options: Any) -> Model:
        # float32 cannot tell the two sides of a break apart.
        breaks = () if self.dtype == torch.float32 else problem.breaks
        options.setdefault("seed", self.seed)
        return default_model(problem, breaks=breaks, **options)

    def network(self, problem: Problem, module: nn.Module) -> Network:
        """The module, moved and checked, with the problem's unknowns."""
        network = Network.of(problem, module.to(device=self.device, dtype=self.dtype))
        self.team.check_agreement("the size of the model", network.size)
        self.team.follow([*module.parameters(), *module.buffers()])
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
        objective = replace(balanced_objective(problem, network, self.seed), team=self.team)
        stages, checkpoint = plan(objective), self.checkpoint
        objective = objective.pulled(stages[-1].pull if pull is None else pull)
        if self.weights is not None:
            objective = self.weights.applied(objective)
        saved, over = checkpoint.next_run(network, stages) if checkpoint else (None, False)
        if checkpoint and saved:
            load_weights(checkpoint.path, network.module, saved["model"])
            objective = replace(objective, weights=dict(saved["term weights"]))
        loop = Loop(objective, stages, self.seed, self.started, self.progress, checkpoint)
        if saved:
            loop.restore(saved, go_on=not over)
        return loop.run(-torch.inf if over else deadline)
