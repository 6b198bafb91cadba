"""The default training of a small network: a first run, and then a few remedies in turn."""

import copy
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from flowpinn.geometry import Stream
from flowpinn.interrupts import despite_interrupts, end_if_shared, noting_interrupts
from flowpinn.models import Model
from flowpinn.models.resizing import grown
from flowpinn.objective import judge
from flowpinn.problem import Problem
from flowpinn.solution import History, Solution, StopReason
from flowpinn.solution.failures import salvaging, unless_undefined
from flowpinn.training.defaults import PATIENT, default_stages, first_damping
from flowpinn.training.resampling import RAD
from flowpinn.training.trainer import Trainer
from flowpinn.verdict import Readings, Reason, ResidualMonitor, Verdict

_ENOUGH = 1e-5  # without a tolerance, the estimated error under which a stall needs no remedy
_SOLVED = 1e-7  # the residual under which any doubt lies with the problem, not with training
# Data lead while the equations hold mere guesses, and yield where those would follow their noise.
_LEADING, _LEVEL, _YIELDING = 10.0, 1.0, 0.03
_OF_COSTS = 0.1, 1e-2, 1e-3  # in turn; a cost bends the conditions by the square of its weight
_WIDER = 1.3  # about 1.7 times the weights, which makes a step some four times as costly
_HELPED = 0.7  # more width is tried again only if it took the residual under this share
_OF_PRECISION = (
    Reason.UNDETERMINED_FIELD,
    Reason.LARGE_ERROR,
    Reason.UNSETTLED_UNKNOWN,
    Reason.OVER_TOLERANCE,
)


class _Result(NamedTuple):
    """A trained model, made by these `runs`. The guesses of `problem` are the values it found."""

    problem: Problem
    model: nn.Module
    verdict: Verdict
    readings: Readings
    runs: tuple[int, ...]

    @property
    def rank(self) -> tuple[bool, float]:
        """Lower is better. The estimated error counts only where it can be trusted."""
        trusted = self.verdict.reason in (Reason.CONVERGED, Reason.OVER_TOLERANCE)
        return (False, self.verdict.error or 0) if trusted else (True, self.verdict.residual)

    @property
    def is_final(self) -> bool:
        """Whether it is accurate enough, or the doubt lies with the problem or its data."""
        verdict, reason, noisy = self.verdict, self.verdict.reason, self.readings.noisy
        if verdict.converged:
            return noisy or (verdict.error or 0) <= (verdict.tolerance or _ENOUGH)
        hidden = noisy and reason in (Reason.NOISE, Reason.UNDETERMINED_UNKNOWN)
        # A field that is only somewhat loose is pinned down by smaller residuals.
        loose = reason in _OF_PRECISION and (verdict.deviation or 0) < 1
        return (
            hidden
            or reason is Reason.FORGOTTEN_START
            or (verdict.residual <= _SOLVED and not loose)
        )


def _may_follow_noise(readings: Readings) -> bool:
    return readings.noise > max(readings.largest / 100, 10 * _ENOUGH)


class Remedies:
    """Trains a model by default. One that is `given` is trained in place, and never replaced."""

    def __init__(
        self, problem: Problem, model: nn.Module, given: bool, trainer: Trainer, deadline: float
    ) -> None:
        self._problem, self._model, self._given = problem, model, given
        self._trainer, self._deadline = trainer, deadline
        self._options: dict[str, Any] = dict(PATIENT) if given and not problem.costs else {}
        self._is_inverse_problem = bool(problem.unknowns and problem.observed)
        self._data_weight = _LEADING if self._is_inverse_problem else _LEVEL
        self._histories: list[History] = []

    def solve(self, **first: Any) -> Solution:
        """Return the best result. `first` are options for the stage of the first run."""
        # The data's lead is brief, since it only has to bring the guesses near.
        first |= (
            {"steps": 30, "tolerance": 1e-4}
            if self._is_inverse_problem or self._problem.costs
            else self._options
        )
        self._best = self._run(self._problem, self._model, "", (), first)
        try:
            with salvaging(self._best_so_far):
                self._remedy()
        except KeyboardInterrupt:
            end_if_shared(self._trainer.communicator)
            self._histories[-1] = self._histories[-1].marked(reason=StopReason.INTERRUPTED)
        return despite_interrupts(self._solution)

    def go_on(self) -> Solution:
        """One run, for a model that only has to follow a small change of its prior."""
        problem, seed = self._problem, self._trainer.seed
        network = self._trainer.network(problem, self._model)
        readings = ResidualMonitor(problem, network, Stream.HELD_OUT, seed).read()
        self._data_weight = _YIELDING if _may_follow_noise(readings) else _LEVEL
        damping = first_damping(readings.largest, cautious=True)
        self._best = self._run(problem, self._model, "", (), {"damping": damping})
        return despite_interrupts(self._solution)

    def _remedy(self) -> None:
        if self._problem.costs:
            for weight in _OF_COSTS:
                self._reweigh("less weight on the cost", weight)
            return
        if self._is_inverse_problem and not _may_follow_noise(self._best.readings):
            self._reweigh("", _LEVEL)
        if _may_follow_noise(self._best.readings):
            self._reweigh("less weight on noisy data", _YIELDING)
            # A model that has followed noise is sharp, and so its equations were given less weight.
            if _may_follow_noise(self._best.readings) and not self._best.is_final:
                self._reweigh("still less weight on noisy data", _YIELDING**2)
        if not self._best.is_final:
            model = self._model if self._given else copy.deepcopy(self._model)
            self._go_on(model, "points by residual", resampling=RAD(), patience=30, tolerance=None)
        before = self._best.verdict.residual
        if not (self._given or self._best.is_final):
            self._widen()
            if not self._best.is_final and self._best.verdict.residual < _HELPED * before:
                self._widen()

    def _reweigh(self, remedy: str, data_weight: float) -> None:
        self._data_weight = data_weight
        damping = first_damping(self._best.verdict.residual, cautious=True)
        self._go_on(self._model, remedy, **self._options, damping=damping)

    def _widen(self) -> None:
        narrow, seed = self._best.model, self._trainer.seed + len(self._histories)
        assert isinstance(narrow, Model)
        width = round(_WIDER * narrow.flow.width)
        wide = grown(narrow, self._trainer.default_model(self._problem, seed=seed, width=width))
        self._go_on(wide, "more width", resampling=RAD(), patience=20)

    def _go_on(self, model: nn.Module, remedy: str, **options: Any) -> None:
        """Train on from the best result, unless the time is spent or the user has stopped it."""
        best = self._best
        options.setdefault("damping", first_damping(best.verdict.residual))
        if not self._histories[-1].cut_short:
            with unless_undefined():
                result = self._run(best.problem, model, remedy, best.runs, options)
                self._best = result if model is best.model or result.rank < best.rank else best

    def _run(
        self,
        problem: Problem,
        model: nn.Module,
        remedy: str,
        earlier: tuple[int, ...],
        options: dict[str, Any],
    ) -> _Result:
        trainer, plan = self._trainer, partial(default_stages, **options)
        network = trainer.network(problem, model)
        aim = None if self._data_weight == _LEADING else trainer.tolerance
        history = trainer.run(problem, network, plan, self._deadline, self._data_weight, aim)
        self._histories.append(history.marked(remedy=remedy))
        result, pressed = noting_interrupts(
            lambda: _Result(
                problem.with_guesses(network.scalars),
                model,
                judge(problem, network, trainer.seed, trainer.tolerance),
                ResidualMonitor(problem, network, Stream.HELD_OUT, trainer.seed).read(),
                (*earlier, len(self._histories) - 1),
            ),
            trainer.communicator,
        )
        if pressed:
            self._histories[-1] = self._histories[-1].marked(reason=StopReason.INTERRUPTED)
        return result

    def _best_so_far(self) -> Solution | None:
        """After an exception. None if the failed run was training that very model."""
        latest = self._trainer.latest
        return None if latest and latest.network.module is self._best.model else self._solution()

    def _solution(self) -> Solution:
        best = self._best
        histories = [h.marked(kept=at in best.runs) for at, h in enumerate(self._histories)]
        found = best.problem.vocabulary.guesses
        return Solution(self._problem, best.model, History.joined(histories), best.verdict, found)
