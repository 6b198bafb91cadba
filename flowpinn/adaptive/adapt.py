"""The adaptive loop: advance until the cells look fine enough, judge, and tighten if need be."""

import math
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import NamedTuple

import torch
from torch import Tensor, nn

from flowpinn.adaptive.beginning import first_state
from flowpinn.adaptive.budget import Budget
from flowpinn.adaptive.checkpoint import Checkpoint
from flowpinn.adaptive.seeding import Seeder
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.strategy import TIGHTEST, Strategy
from flowpinn.communicator import Communicator
from flowpinn.interrupts import despite_interrupts, end_if_shared, noting_interrupts
from flowpinn.models.unknowns import Unknowns
from flowpinn.patches import Patches
from flowpinn.patches.judging import Judgement, judge_patches
from flowpinn.patches.layout import Layout
from flowpinn.patches.probes import Piecewise
from flowpinn.patches.scouts import Scouts
from flowpinn.problem import Problem
from flowpinn.problem.expression import as_raised
from flowpinn.progress_bar import progress_bar
from flowpinn.solution import History, Solution, StopReason
from flowpinn.solution.failures import CAUSE, salvaging
from flowpinn.solution.history import Record, StageSummary
from flowpinn.verdict import Reason, Verdict

_OF_DATA = (
    Reason.MISFIT_OVER_NOISE,
    Reason.MISFIT_UNLIKE_NOISE,
    Reason.TOO_FEW_ROWS,
    Reason.UNDETERMINED_UNKNOWN,
)
_NAME = "Patches"
_AIM = 1e-7  # the error that is good enough if the user names none
# The doubts that finer cells may remove. The others lie with the problem.
_OF_PRECISION = (
    Reason.CONVERGED,
    Reason.LARGE_RESIDUAL,
    Reason.AMPLIFIED,
    Reason.UNDETERMINED_FIELD,
    Reason.LARGE_ERROR,
    Reason.OVER_TOLERANCE,
    Reason.UNSETTLED_UNKNOWN,
)


class _Result(NamedTuple):
    """The solution at the end of one pass, which is the stage `stage` of the history."""

    fields: Piecewise
    shifts: Tensor
    judgement: Judgement
    stage: int

    @property
    def rank(self) -> tuple[bool, float]:
        """Lower is better."""
        verdict, error = self.judgement.verdict, self.judgement.error
        return not verdict.converged, error if error < 1 else 1 + verdict.residual


@torch.no_grad()
def adapt(
    problem: Problem,
    model: Patches,
    start: nn.Module | None,
    guesses: Mapping[str, float],
    *,
    tolerance: float | None,
    seed: int,
    started: float,
    deadline: float,
    checkpoint: str | PathLike[str] | None,
    communicator: Communicator,
    progress: bool,
    needs_exact_data: bool = False,
) -> Solution:
    """Choose the model's cells and fit its heads, in place, beginning from the fields of `start`.

    The other arguments are those of `solve`, but for these.

    Args:
        guesses: the values from which the unknowns begin.
        started: the `time.perf_counter()` from which the history counts its seconds.
        needs_exact_data: give up as soon as the data turn out to be noisy.
        deadline: when to stop, by the communicator's clock.
    """
    layout, unknowns = (
        Layout(problem),
        Unknowns(problem).to(model.heads) if problem.unknowns else None,
    )
    budget = Budget(communicator, communicator.now(), deadline, hurries=checkpoint is None)
    setting = Setting(
        layout,
        model.trunk,
        unknowns,
        Scouts(problem, seed),
        Seeder(layout),
        budget,
        needs_exact_data,
    )
    journal = None if checkpoint is None else Checkpoint(checkpoint, setting, model, seed)
    with as_raised():
        state, history = (journal and journal.read()) or (
            first_state(setting, start, guesses, tolerance),
            History({}),
        )
        run = _Run(setting, model, state, history, journal, tolerance, seed, started)
        try:
            with salvaging(run.salvaged):
                solution = run.solve(progress and communicator.rank == 0)
        except BaseException:
            with suppress(OSError):  # which must not hide the first exception
                run.save()
            raise
    try:
        run.save()
    except OSError as error:  # the solution is worth more than its checkpoint
        warnings.warn(f"The checkpoint could not be brought up to date: {error}", stacklevel=6)
    return solution


@dataclass
class _Run:
    """One solve, as a series of passes. Each is a stage of the history, and ends in a verdict."""

    setting: Setting
    model: Patches
    state: Strategy
    history: History
    journal: Checkpoint | None
    tolerance: float | None
    seed: int
    started: float
    results: list[_Result] = field(default_factory=list)

    def solve(self, progress: bool) -> Solution:
        if self.state.ended is StopReason.SECONDS:  # a checkpoint's, which now has new time
            self.state = replace(self.state, ended=None)
        while True:
            self._pass(progress)
            result, pressed = noting_interrupts(self._judged, self.setting.budget.communicator)
            self.results.append(result)
            if pressed:
                self._note(StopReason.INTERRUPTED)
            if (following := self._following(result.judgement)) is None:
                return despite_interrupts(self._solution)
            self.state = following

    def _pass(self, progress: bool) -> None:
        """Advance until the state has ended or something else ends it, and note why."""
        budget, began, history = self.setting.budget, time.perf_counter(), self.history
        steps, evaluations = len(history.records), budget.evaluations
        history.stages.append(StageSummary(_NAME, 0, 0, 0, StopReason.FAILED))
        try:
            with progress_bar(_NAME, 0, None, progress) as bar:
                while (reason := self._end(len(history.records) > steps)) is None:
                    self.state = self.state.advanced(self.setting)
                    self._record()
                    bar.set_postfix_str(self.state.progress(self.setting), refresh=False)
                    bar.update()
                    if self.journal is not None:
                        self.journal.keep(self.state, history)
            self._note(reason)
        except KeyboardInterrupt:
            end_if_shared(budget.communicator)
            self._note(StopReason.INTERRUPTED)
        finally:
            history.stages[-1] = replace(
                history.stages[-1],
                steps=len(history.records) - steps,
                evaluations=budget.evaluations - evaluations,
                seconds=time.perf_counter() - began,
                detail=self.state.detail,
            )

    def _note(self, reason: StopReason) -> None:
        self.history.stages[-1] = replace(self.history.stages[-1], reason=reason)

    def _end(self, has_stepped: bool) -> StopReason | None:
        """Every pass takes one step, so that the same call always gets further."""
        budget = self.setting.budget
        if self.state.ended or not has_stepped:
            return self.state.ended
        return (
            StopReason.SECONDS
            if budget.is_late()
            else StopReason.LIMIT
            if budget.is_spent
            else None
        )

    def _record(self) -> None:
        history, squares = self.history, self.state.squares
        if new := dict.fromkeys(squares.keys() - history.weights.keys(), math.nan):
            history.weights = {
                **history.weights,
                **dict.fromkeys((t for t in squares if t in new), 1.0),
            }
            history.records = [replace(r, terms={**r.terms, **new}) for r in history.records]
        terms = {term: squares.get(term, math.nan) for term in history.weights}
        loss, seconds = (
            sum(squares.values()),
            time.perf_counter() - self.started,
        )
        history.records.append(Record(len(history.records) + 1, seconds, loss, loss, terms))

    def _judged(self) -> _Result:
        setting, state = self.setting, self.state
        result = _Result(
            state.fields(setting), state.shifts, self._unjudged(CAUSE), len(self.history.stages) - 1
        )
        if gap := state.gap(setting):
            return result._replace(
                judgement=self._unjudged(f"it {self.history.stop_reason} at {gap}")
            )
        self._adopt(result)
        arguments = (
            setting.layout,
            self.model,
            setting.unknowns,
            setting.scouts,
            self.seed,
            self.tolerance,
        )
        return result._replace(judgement=judge_patches(*arguments))

    def _unjudged(self, cause: str) -> Judgement:
        verdict = Verdict.unfinished(cause, list(self.setting.layout.problem.unknowns))
        return Judgement(replace(verdict, tolerance=self.tolerance), self.state.sizes, math.inf)

    def _following(self, judgement: Judgement) -> Strategy | None:
        """The state with which another pass begins, if one is needed and could help."""
        (verdict, sizes, error), aim = judgement, self.tolerance or _AIM
        budget, stop = self.setting.budget, self.history.stop_reason
        is_good, is_open = verdict.converged and error <= aim, verdict.deviation == math.inf
        if self.history.cut_short or is_good or (is_open and verdict.reason not in _OF_DATA):
            return None
        following = None
        if verdict.reason in _OF_DATA:
            following = self.state.restarted(self.setting)
        elif stop is StopReason.TOLERANCE and verdict.reason in _OF_PRECISION:
            errors = [min(result.judgement.error, 1) for result in self.results[-3:]]
            has_stalled = len(errors) == 3 and not errors[2] < errors[0] / 2
            if has_stalled or self.state.tolerance <= TIGHTEST:
                self._note(StopReason.STALLED)
                return None
            # With a margin, since another pass costs more than a tighter one does.
            factor = min(max(aim / (5 * error), 1e-4), 0.1) if error > 0 else 0.1
            following = self.state.tightened(self.setting, factor, sizes)
        if following is not None and (budget.is_late() or budget.is_spent):
            self._note(StopReason.LIMIT if budget.is_spent else StopReason.SECONDS)
            return None
        return following

    def _adopt(self, result: _Result) -> None:
        self.model.adopt(self.setting.layout.problem, result.fields.cells, result.fields.heads)
        if self.setting.unknowns is not None:
            self.setting.unknowns.shifts.copy_(result.shifts)

    def _solution(self) -> Solution:
        best, unknowns = (
            min(reversed(self.results), key=lambda result: result.rank),
            self.setting.unknowns,
        )
        self._adopt(best)
        stages = [
            replace(stage, kept=at <= best.stage) for at, stage in enumerate(self.history.stages)
        ]
        found = {} if unknowns is None else unknowns.values()
        history = replace(self.history, stages=stages)
        return Solution(
            self.setting.layout.problem, self.model, history, best.judgement.verdict, found
        )

    def salvaged(self) -> Solution:
        """The best solution so far, after an exception."""
        stage = len(self.history.stages) - 1
        self.results.append(
            _Result(
                self.state.fields(self.setting), self.state.shifts, self._unjudged(CAUSE), stage
            )
        )
        return self._solution()

    def save(self) -> None:
        if (journal := self.journal) is not None:
            despite_interrupts(lambda: journal.write(self.state, self.history))
