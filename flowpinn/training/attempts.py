"""Several tries at one problem, with one history."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from flowpinn.geometry import Stream
from flowpinn.models import Model
from flowpinn.objective import judge
from flowpinn.problem import Problem
from flowpinn.solution import History, Solution, StopReason
from flowpinn.training.adaptive_windows import march_adaptively
from flowpinn.training.defaults import default_stages
from flowpinn.training.interrupts import end_if_shared, noting_interrupts
from flowpinn.training.trainer import Trainer
from flowpinn.verdict import Readings, ResidualMonitor, Verdict

_PEAKED = 0.45  # the evenness under which a residual is concentrated in a small part


@dataclass(frozen=True)
class Attempt:
    """A trained model. The guesses of `problem` are the values that it found.

    `runs` are the places in the history of the runs that made it. Windows have no `readings`.
    """

    problem: Problem
    model: nn.Module
    verdict: Verdict
    readings: Readings | None
    runs: tuple[int, ...]

    @property
    def rank(self) -> tuple[bool, float]:
        """Lower is better."""
        verdict = self.verdict
        return (False, verdict.error or 0) if verdict.converged else (True, verdict.residual)

    def damping(self, caution: float) -> float:
        """A first damping for going on from here."""
        return min(1e-3, max(caution * min(self.verdict.residual, 1e3) ** 2, 1e-16))

    @property
    def noisy(self) -> bool:
        return self.readings is not None and self.readings.noisy

    @property
    def peaked(self) -> bool:
        """Whether one of its larger residuals is concentrated in a small part."""
        terms = self.readings.terms.values() if self.readings else ()
        large = (reading for reading in terms if reading.relative > self.verdict.residual / 10)
        return any(reading.evenness < _PEAKED for reading in large)


class Attempts:
    """Makes attempts, and records every run under the name of its remedy."""

    def __init__(self, problem: Problem, trainer: Trainer, deadline: float) -> None:
        self._problem, self._trainer, self._deadline = problem, trainer, deadline
        self._histories: list[History] = []

    @property
    def must_stop(self) -> bool:
        """Whether the solve's time is spent, or the user stopped it."""
        last = self._histories[-1]
        if last.stop_reason is StopReason.SECONDS and last.stages[-1].window is not None:
            return (
                self._trainer.communicator.now() >= self._deadline
            )  # a window has only a share of it
        return last.cut_short

    @property
    def next_seed(self) -> int:
        return self._trainer.seed + len(self._histories)

    def train(
        self,
        model: nn.Module,
        remedy: str,
        data_weight: float,
        after: Attempt | None,
        **options: Any,
    ) -> Attempt:
        """Run the default stage with these options, on a new model or on that of `after`."""
        trainer, problem = self._trainer, self._problem if after is None else after.problem
        if after is not None:  # near a minimum, the usual first damping would waste many steps
            options.setdefault("damping", after.damping(1e-4))
        network, plan = trainer.network(problem, model), partial(default_stages, **options)
        history = trainer.run(problem, network, plan, self._deadline, data_weight)
        self._histories.append(history.marked(remedy=remedy))
        attempt, pressed = noting_interrupts(
            lambda: Attempt(
                problem.with_guesses(network.unknown_values),
                model,
                judge(problem, network, trainer.seed),
                ResidualMonitor(problem, network, Stream.HELD_OUT, trainer.seed).read(),
                (*(after.runs if after else ()), len(self._histories) - 1),
            ),
            trainer.communicator,
        )
        if pressed:
            self.note_interrupt()
        return attempt

    def note_interrupt(self) -> None:
        """For Ctrl-C between runs, where no loop catches it."""
        end_if_shared(self._trainer.communicator)
        self._histories[-1] = self._histories[-1].marked(reason=StopReason.INTERRUPTED)

    def march(self, build: Callable[[Problem], Model]) -> Attempt | None:
        """Solve in windows of time. None if they did not reach the end."""
        march, tried = march_adaptively(self._problem, build, self._trainer, self._deadline)
        first = len(self._histories)
        self._histories += [history.marked(remedy="time windows") for history in tried]
        if march is None:
            return None
        runs = tuple(first + at for at, history in enumerate(tried) if history.stages[0].kept)
        return Attempt(self._problem, march.model, march.verdict, None, runs)

    def solution(self, best: Attempt) -> Solution:
        histories = [h.marked(kept=at in best.runs) for at, h in enumerate(self._histories)]
        found = best.problem.vocabulary.guesses
        return Solution(self._problem, best.model, History.joined(histories), best.verdict, found)
