"""What all the runs of one solve share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import nn

from flowpinn.communicator import Communicator
from flowpinn.models import Model
from flowpinn.objective import Network, Objective, balanced_objective, check_fit
from flowpinn.patches.model import check_trainable_by_gradient
from flowpinn.problem import Problem
from flowpinn.solution import History, Solution
from flowpinn.solution.failures import CAUSE
from flowpinn.training.checkpoint import Checkpoint
from flowpinn.training.defaults import default_model
from flowpinn.training.given_weights import GivenWeights
from flowpinn.training.loop import Loop
from flowpinn.training.stage import Stage
from flowpinn.verdict import TOLERANCE, Verdict

# An error is seldom under a tenth of the residual, so its costly estimate waits until then.
_NEAR = 10

Planner: TypeAlias = Callable[[Objective], Sequence[Stage]]


class Run(NamedTuple):
    """A network in training, and its history so far."""

    network: Network
    history: History


@dataclass
class Trainer:
    """Trains networks under one seed, clock and checkpoint, and remembers the `latest` run."""

    seed: int
    started: float
    progress: bool
    communicator: Communicator
    device: torch.device | str | None = None
    dtype: torch.dtype | None = None
    checkpoint: Checkpoint | None = None
    weights: GivenWeights | None = None
    """None to balance the terms."""
    tolerance: float | None = None
    """The relative error that every verdict is held to."""
    latest: Run | None = None

    def default_model(self, problem: Problem, **options: Any) -> Model:
        # float32 cannot tell the two sides of a break apart.
        breaks = () if self.dtype == torch.float32 else problem.breaks
        options.setdefault("seed", self.seed)
        return default_model(problem, breaks=breaks, **options)

    def network(self, problem: Problem, module: nn.Module) -> Network:
        """The module, moved and checked, with the problem's unknowns."""
        check_trainable_by_gradient(module)
        if any(parameter.is_inference() for parameter in module.parameters()):
            raise ValueError(
                "The model was built under torch.inference_mode(), so it cannot be trained. Build "
                "it outside that block, or pass a function such as fp.ResPINN that builds it."
            )
        network = Network.of(problem, module.to(device=self.device, dtype=self.dtype))
        self.communicator.check_agreement("the size of the model", network.size)
        self.communicator.follow([*module.parameters(), *module.buffers()])
        check_fit(problem, network)
        return network

    @torch.enable_grad()
    def run(
        self,
        problem: Problem,
        network: Network,
        plan: Planner,
        deadline: float,
        data_weight: float | None = None,
        aim: float | None = None,
    ) -> History:
        """Run the stages that `plan` gives, and leave the network at its best weights.

        `data_weight` multiplies the weights of data; by default, as suits the last stage. With
        an `aim`, each stage goes on until the estimated error is under it, and no further.
        """
        objective = replace(
            balanced_objective(problem, network, self.seed), communicator=self.communicator
        )
        stages, checkpoint = plan(objective), self.checkpoint
        if aim is not None:
            near = min(_NEAR * aim, TOLERANCE)
            stages = [replace(stage, tolerance=near) for stage in stages]
        objective = objective.with_data_weight(
            stages[-1].data_weight if data_weight is None else data_weight
        )
        if self.weights is not None:
            objective = self.weights.applied(objective)
        saved, over = checkpoint.next_run(problem, network, stages) if checkpoint else (None, False)
        if saved:
            objective = replace(objective, weights=dict(saved["term weights"]))
        loop = Loop(objective, stages, self.seed, self.started, self.progress, checkpoint, aim)
        if saved:
            loop.restore(saved, go_on=not over)
        self.latest = Run(network, loop.history)
        return loop.run(-torch.inf if over else deadline)

    def unfinished(self, problem: Problem) -> Solution | None:
        """The latest run as a solution, after an exception."""
        if self.latest is None:
            return None
        network, history = self.latest
        verdict = Verdict.unfinished(CAUSE, list(problem.unknowns))
        found = problem.vocabulary.guesses | network.scalars
        return Solution(problem, network.module, history, verdict, found)
