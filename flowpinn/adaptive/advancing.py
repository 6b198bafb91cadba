"""Taking the steps of a strategy, as one stage of a history."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.strategy import Strategy
from flowpinn.interrupts import end_if_shared
from flowpinn.progress_bar import progress_bar
from flowpinn.solution import History, StageSummary, StopReason

_S = TypeVar("_S", bound=Strategy)
_NAME = "Patches"


def advance(
    state: _S,
    setting: Setting,
    history: History,
    progress: bool,
    after_step: Callable[[_S], None] = lambda _: None,
) -> _S:
    """The state once it has ended, or the budget or Ctrl-C has ended it. The history notes which.

    It takes one step even if the budget is spent, so that the same call gets further each time.
    """
    budget, began = setting.budget, time.perf_counter()
    steps, evaluations, reason = 0, budget.evaluations, state.ended
    history.stages.append(StageSummary(_NAME, 0, 0, 0, StopReason.FAILED))
    try:
        with progress_bar(_NAME, 0, None, progress) as bar:
            while reason is None:
                state, steps = state.advanced(setting), steps + 1
                after_step(state)
                bar.set_postfix_str(state.progress(setting), refresh=False)
                bar.update()
                reason = state.ended or budget.exhausted()
    except KeyboardInterrupt:
        end_if_shared(budget.communicator)
        reason = StopReason.INTERRUPTED
    finally:
        history.stages[-1] = replace(
            history.stages[-1],
            steps=steps,
            evaluations=budget.evaluations - evaluations,
            seconds=time.perf_counter() - began,
            reason=reason or StopReason.FAILED,
            detail=state.detail,
        )
    return state
