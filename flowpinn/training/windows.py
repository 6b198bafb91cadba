"""Marching through time, one window after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from flowpinn.derivatives import DerivativeSet, MultiIndex
from flowpinn.geometry import TIME, Sample, Stream
from flowpinn.interrupts import end_if_shared, noting_interrupts
from flowpinn.models import Windowed
from flowpinn.models.ode_flow import without_adjoint
from flowpinn.objective import Network, Sensitivity, judge_after
from flowpinn.problem import Problem
from flowpinn.problem.expression import error_context
from flowpinn.problem.windows import window_problem
from flowpinn.solution import History, Solution, StopReason
from flowpinn.solution.failures import CAUSE, salvaging, unless_undefined
from flowpinn.solution.start import held_by
from flowpinn.training.loop import OVERRUN
from flowpinn.training.start import fit_to_start
from flowpinn.training.trainer import Planner, Trainer
from flowpinn.transfer import to_device
from flowpinn.verdict import Verdict

_POINTS = 256
_NEGLIGIBLE = 0.03  # of a field's largest spread so far
_GROWTH = 10  # room for a window's error to grow in later ones, since none is solved again


@dataclass(frozen=True)
class Window:
    """One span of time after training: its own problem, network and history."""

    problem: Problem
    network: Network
    history: History

    def interrupted(self) -> "Window":
        return replace(self, history=self.history.marked(reason=StopReason.INTERRUPTED))


class _SolvedWindows:
    """The windows that are solved so far. Each starts from where the last one ends.

    Each is trained until its own estimated error is under the `aim`, if there is one.
    """

    def __init__(
        self, problem: Problem, trainer: Trainer, aim: float | None, start: Solution | None
    ) -> None:
        self._problem, self._trainer, self._aim, self._start = problem, trainer, aim, start
        self.edges = [problem.domain.bounds[TIME][0]]
        self._models: list[nn.Module] = []
        self._verdicts: list[Verdict] = []
        self._sensitivity: Sensitivity | None = None
        self._spreads = torch.zeros(len(problem.fields), dtype=torch.float64)

    def attempt(
        self, end: float, build: Callable[[Problem], nn.Module], plan: Planner, deadline: float
    ) -> Window:
        """Train a model on the next window, up to the time `end`."""
        last = without_adjoint(self._models[-1]).requires_grad_(False) if self._models else None
        earlier = None if last is None else partial(_derivative, Network(last))
        start, least_sizes = self.edges[-1], _NEGLIGIBLE * self._spreads
        problem = window_problem(self._problem, start, end, earlier, least_sizes)

        def train(model: nn.Module) -> Window:
            network = self._trainer.network(problem, model)
            values = self._start and held_by(self._start, problem)
            if values and fit_to_start(values, problem, model, self._trainer, deadline):
                raise KeyboardInterrupt  # as anywhere else in setting up a window
            history = self._trainer.run(problem, network, plan, deadline, aim=self._aim)
            return Window(problem, network, history.marked(window=len(self.edges)))

        if last is not None:
            # Inherited weights may start outside the equation's range, such as below a root's zero.
            with unless_undefined():
                return train(_inheriting(build(problem), last))
        with error_context(f"In the window from t={start:g} to {end:g}"):
            return train(build(problem))

    def accept(self, window: Window) -> Window:
        """Judge and keep a window. It comes back interrupted if Ctrl-C was pressed meanwhile."""
        problem, network, trainer = window.problem, window.network, self._trainer
        (verdict, self._sensitivity), pressed = noting_interrupts(
            lambda: judge_after(
                self._sensitivity, problem, network, trainer.seed, trainer.tolerance
            ),
            trainer.communicator,
        )
        with torch.no_grad():
            values = network.module(
                problem.domain.fixed_points(_POINTS, Stream.PROBE).to(network.like)
            )
        self._spreads = self._spreads.fmax(to_device(values.std(dim=0), self._spreads))
        self.edges.append(problem.domain.bounds[TIME][1])
        self._models.append(network.module)
        self._verdicts.append(verdict)
        return window.interrupted() if pressed else window

    @property
    def model(self) -> Windowed:
        return Windowed(self._problem, self.edges, self._models)

    @property
    def verdict(self) -> Verdict:
        return Verdict.worst_of(self._verdicts)

    def unfinished(self, histories: Sequence[History], cause: str) -> Solution:
        """The windows so far, of which the last stands for all later times."""
        verdict = Verdict.unfinished(f"{cause} at t={self.edges[-1]:g}")
        return Solution(self._problem, self.model, History.joined(histories), verdict)


def march(
    problem: Problem,
    edges: Sequence[float],
    build: Callable[[Problem], nn.Module],
    plan: Planner,
    trainer: Trainer,
    deadline: float,
    aim: float | None,
    start: Solution | None,
) -> Solution:
    """Solve each of the given windows, on its share of the time left and of the `aim`."""
    aim = None if aim is None else aim / (_GROWTH * (len(edges) - 1))
    done, histories = _SolvedWindows(problem, trainer, aim, start), list[History]()
    for end in edges[1:]:
        now = trainer.communicator.now()
        is_saved = trainer.checkpoint is not None and trainer.checkpoint.has_more_runs
        if histories and now > deadline + OVERRUN and not is_saved:
            if not histories[-1].cut_short:
                histories[-1] = histories[-1].marked(reason=StopReason.SECONDS)
            return done.unfinished(histories, "the windows ended")
        share = (deadline - now) / (len(edges) - len(done.edges))
        with salvaging(partial(done.unfinished, histories, CAUSE) if histories else lambda: None):
            try:
                window = done.attempt(end, build, plan, now + share)
            except KeyboardInterrupt:  # while setting up, before the loop could catch it
                end_if_shared(trainer.communicator)
                if not histories or deadline <= now:
                    raise
                window = done.attempt(end, build, plan, now).interrupted()
            window = done.accept(window)
        histories.append(window.history)
        if window.history.stop_reason is StopReason.INTERRUPTED:
            # The next windows get their models, but no training.
            deadline = min(deadline, trainer.communicator.now())
    return Solution(problem, done.model, History.joined(histories), done.verdict)


@torch.no_grad()
def _inheriting(model: nn.Module, last: nn.Module) -> nn.Module:
    """Start from the last window's weights: random ones rarely find a front that has formed."""
    ours, theirs = list(model.parameters()), list(last.parameters())
    if [p.shape for p in ours] == [p.shape for p in theirs]:
        for parameter, value in zip(ours, theirs, strict=True):
            parameter.copy_(value)
    return model


def _derivative(network: Network, points: Tensor, index: MultiIndex) -> Tensor:
    derivative_set = DerivativeSet(len(index), [index])
    stack = network.state(Sample.inside(points.to(network.like)), derivative_set).stack
    return stack[-1] if points.requires_grad else stack[-1].detach()
