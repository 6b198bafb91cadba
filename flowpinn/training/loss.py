"""A problem's loss as a module, for a training loop of one's own."""

import time

from torch import Tensor, nn

from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.objective import Network, balanced_objective, check_fit, judge
from flowpinn.patches.model import check_trainable_by_gradient
from flowpinn.problem import Problem
from flowpinn.problem.expression import as_raised
from flowpinn.solution import Solution, StageSummary, StopReason
from flowpinn.training.first_order import Adam
from flowpinn.training.validator import Validator


class Loss(nn.Module):
    """A problem's loss as a module, for a training loop of one's own.

    Each call draws fresh points and returns the balanced loss Σ w_i² mean(r_i²). `parameters()` has
    the model's weights and the problem's unknowns.

    Args:
        problem: the problem to train on.
        model: a pointwise module from `(N, axes)` to `(N, fields)`. Move it to its device and
            precision first.
        points: the number of points for each interior equation, by default 1,024.
        boundary_points: the number for each other condition. By default it is in proportion to
            `points`.
        seed: decides the points.
    """

    def __init__(
        self,
        problem: Problem,
        model: nn.Module,
        *,
        points: int | None = None,
        boundary_points: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        problem.check_unchanged()
        check_trainable_by_gradient(model)
        network = Network.of(problem, model)
        check_fit(problem, network)
        self.model, self._unknowns = model, network.unknowns
        self._objective, self._seed = balanced_objective(problem, network, seed), seed
        stage = Adam(points=points, boundary_points=boundary_points)
        self._counts = stage.point_counts(self._objective)
        self._sampler = Sampler(random_stream(Stream.TRAINING, seed))
        self._started, self._draws = time.perf_counter(), 0

    def forward(self) -> Tensor:
        """The loss on fresh points, as a scalar with its graph."""
        return sum(self.terms().values(), self._objective.network.like.new_zeros(()))

    def terms(self) -> dict[str, Tensor]:
        """The parts w_i² mean(r_i²) of the loss by term, on fresh points and with their graphs."""
        self._draws += 1
        self._objective.network.lean_sets.clear()  # the loop may be changing a coefficient
        with as_raised():
            return self._objective.losses(self._objective.draw(*self._counts, self._sampler))

    @property
    def unknowns(self) -> dict[str, float]:
        """The present value of each unknown number, in the problem's own units."""
        return self._objective.network.scalars

    def solution(self) -> Solution:
        """Judge the model as it stands, and return it as a `Solution`."""
        problem, network = self._objective.problem.as_it_stands(), self._objective.network
        history = Validator(self._objective, self._seed, self._started).history
        seconds, draws = time.perf_counter() - self._started, self._draws
        history.stages.append(StageSummary("Own loop", draws, draws, seconds, StopReason.STEPS))
        verdict = judge(problem, network, self._seed)
        return Solution(problem, self.model, history, verdict, self.unknowns)
