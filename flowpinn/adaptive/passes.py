"""The adaptive loop: advance until the cells look fine enough, judge, and tighten if need be."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from torch import Tensor

from flowpinn.adaptive.advancing import advance
from flowpinn.adaptive.checkpoint import Checkpoint, Saved
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.strategy import TIGHTEST, Strategy
from flowpinn.interrupts import despite_interrupts, end_if_shared
from flowpinn.patches import Patches
from flowpinn.patches.judging import Judgement, judge_patches
from flowpinn.patches.probes import Piecewise
from flowpinn.solution import History, Record, Solution, StopReason
from flowpinn.solution.failures import CAUSE
from flowpinn.verdict import Reason, Verdict

AIMS = {False: 1e-7, True: 1e-5}  # by whether digits are costly, the error that will do unasked
# Another pass costs more than a tighter one does, so it aims this many times under what is needed.
# Its tolerance falls between these factors, since the error follows it only roughly.
_MARGIN, _MOST_TIGHTENING, _LEAST_TIGHTENING = 5.0, 1e-4, 0.1
# The doubts that another start may remove, and those that finer cells may. The others lie with the
# problem.
_OF_START = (
    Reason.MISFIT_OVER_NOISE,
    Reason.MISFIT_UNLIKE_NOISE,
    Reason.TOO_FEW_ROWS,
    Reason.UNDETERMINED_UNKNOWN,
)
_OF_PRECISION = (
    Reason.CONVERGED,
    Reason.LARGE_RESIDUAL,
    Reason.AMPLIFIED,
    Reason.UNDETERMINED_FIELD,
    Reason.LARGE_ERROR,
    Reason.OVER_TOLERANCE,
    Reason.UNSETTLED_UNKNOWN,
)


def tightening(aim: float, error: float) -> float:
    """The factor on the cells' tolerance that should take an error under its aim."""
    factor = aim / (_MARGIN * error) if error > 0 else 1
    return min(max(factor, _MOST_TIGHTENING), _LEAST_TIGHTENING)


class _Result(NamedTuple):
    """The solution at the end of one pass, which is the stage `stage` of the history."""

    fields: Piecewise
    shifts: Tensor
    stage: int
    judgement: Judgement

    @property
    def rank(self) -> tuple[bool, float]:
        """Lower is better."""
        verdict, error = self.judgement.verdict, self.judgement.error
        return not verdict.converged, error if error < 1 else 1 + verdict.residual


@dataclass
class Passes:
    """One solve, as a series of passes. Each is a stage of the history, and ends in a verdict.

    Attributes:
        started: the `time.perf_counter()` from which the history counts its seconds.
        earlier: the best fields of the passes before this one, their unknowns and their stage.
    """

    setting: Setting
    model: Patches
    journal: Checkpoint | None
    tolerance: float | None
    seed: int
    started: float
    state: Strategy
    history: History
    earlier: tuple[Piecewise, Tensor, int] | None
    _results: list[_Result] = field(default_factory=list)

    def solve(self, progress: bool) -> Solution:
        if self.earlier is not None:  # a checkpoint's, which keeps no verdict
            self._results.append(self._judged(*self.earlier))
        while True:
            advance(self.state, self.setting, self.history, progress, self._take)
            self._results.append(self._concluded())
            if (following := self._following(self._results[-1].judgement)) is None:
                return despite_interrupts(self._solution)
            self.state, self.earlier = following, self._best()[:3]

    def salvaged(self) -> Solution:
        """The best solution so far, after an exception."""
        self._results.append(self._unjudged(CAUSE))
        return self._solution()

    def save(self) -> None:
        if (journal := self.journal) is not None:
            despite_interrupts(lambda: journal.write(Saved(self.state, self.history, self.earlier)))

    def _take(self, state: Strategy) -> None:
        """Go on from the state after a step."""
        self.state = state
        self._record()
        if self.journal is not None:
            self.journal.keep(Saved(state, self.history, self.earlier))

    def _following(self, judgement: Judgement) -> Strategy | None:
        """The state with which another pass begins, if one is needed and could help."""
        (verdict, sizes, error, hidden), aim = (
            judgement,
            self.tolerance or AIMS[self.setting.layout.is_costly],
        )
        if self.history.cut_short or (verdict.converged and error <= aim):
            return None
        following, is_free = None, verdict.deviation == math.inf
        has_met_tolerance = self.history.stop_reason is StopReason.TOLERANCE
        if verdict.reason in _OF_START:
            following = self.state.restarted(self.setting)
        elif has_met_tolerance and verdict.reason in _OF_PRECISION and not is_free:
            errors = [min(result.judgement.error, 1) for result in self._results[-3:]]
            has_stalled = len(errors) == 3 and not errors[2] < errors[0] / 2
            if has_stalled or self.state.tolerance <= TIGHTEST:
                self._note(StopReason.STALLED)
                return None
            hidden *= self.tolerance is None
            factor = tightening(aim + hidden, error + hidden)
            following = self.state.tightened(self.setting, factor, sizes)
            if following is None:
                self._note(self.setting.budget.nearest_limit())
        if following is not None and (reason := self.setting.budget.exhausted()):
            self._note(reason)
            # A checkpoint that kept the finished pass would spend the next call on its verdict too.
            self.state, self.earlier = following, self._best()[:3]
            return None
        return following

    def _concluded(self) -> _Result:
        """The verdict on the present state. It can take seconds, so a second Ctrl-C skips it."""
        setting, state, stage = self.setting, self.state, len(self.history.stages) - 1
        if gap := state.gap(setting):
            return despite_interrupts(
                lambda: self._unjudged(f"it {self.history.stop_reason} at {gap}")
            )
        for _ in range(1 if self.history.stop_reason is StopReason.INTERRUPTED else 2):
            with suppress(KeyboardInterrupt):
                return self._judged(state.fields(setting), state.shifts, stage)
            end_if_shared(setting.budget.communicator)
            self._note(StopReason.INTERRUPTED)
        return despite_interrupts(lambda: self._unjudged("it was interrupted"))

    def _judged(self, fields: Piecewise, shifts: Tensor, stage: int) -> _Result:
        layout, unknowns, samples = self.setting.layout, self.setting.unknowns, self.setting.samples
        self._adopt(fields, shifts)
        known = self.state.points, self.state.fitted_level
        judgement = judge_patches(
            layout, self.model, unknowns, samples, self.seed, self.tolerance, *known
        )
        return _Result(fields, shifts, stage, judgement)

    def _unjudged(self, cause: str) -> _Result:
        verdict = Verdict.unfinished(cause, list(self.setting.layout.problem.unknowns))
        state, stage = self.state, len(self.history.stages) - 1
        judgement = Judgement(replace(verdict, tolerance=self.tolerance), state.sizes, math.inf)
        return _Result(state.fields(self.setting), state.shifts, stage, judgement)

    def _best(self) -> _Result:
        return min(reversed(self._results), key=lambda result: result.rank)

    def _solution(self) -> Solution:
        fields, shifts, last, judgement = self._best()
        self._adopt(fields, shifts)
        stages = [replace(stage, kept=at <= last) for at, stage in enumerate(self.history.stages)]
        found = {} if self.setting.unknowns is None else self.setting.unknowns.values()
        problem, history = self.setting.layout.problem, replace(self.history, stages=stages)
        return Solution(problem, self.model, history, judgement.verdict, found)

    def _adopt(self, fields: Piecewise, shifts: Tensor) -> None:
        self.model.adopt(self.setting.layout.problem, fields.cells, fields.heads)
        if self.setting.unknowns is not None:
            self.setting.unknowns.shifts.copy_(shifts)

    def _note(self, reason: StopReason) -> None:
        self.history.stages[-1] = replace(self.history.stages[-1], reason=reason)

    def _record(self) -> None:
        """A term is NaN in the steps before it first has rows."""
        history, squares = self.history, self.state.squares
        if new := {term: math.nan for term in squares if term not in history.weights}:
            history.weights = {**history.weights, **dict.fromkeys(new, 1.0)}
            history.records = [replace(r, terms={**r.terms, **new}) for r in history.records]
        terms = {term: squares.get(term, math.nan) for term in history.weights}
        step, loss = len(history.records) + 1, sum(squares.values())
        history.records.append(Record(step, time.perf_counter() - self.started, loss, loss, terms))
