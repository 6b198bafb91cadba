"""Leading a model to a hard problem through easier ones."""

from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from flowpinn.objective import Objective
from flowpinn.problem import Problem
from flowpinn.problem.expression import error_context
from flowpinn.solution import History, StopReason
from flowpinn.training.stage import Stage
from flowpinn.training.trainer import Planner, Trainer
from flowpinn.verdict import TOLERANCE

_SHARE = 0.4  # of the time, for all the easier problems together
_IMPATIENCE = 4


def easier_problems(problem: Problem, through: object) -> list[Problem]:
    if not isinstance(through, Sequence) or not all(isinstance(p, Problem) for p in through):
        raise TypeError(
            f"through must be a list of problems, the easiest first, not {through!r}. "
            "Write through=[make_problem(value) for value in values]."
        )
    for each in through:
        if (each.axes, each.fields) != (problem.axes, problem.fields):
            raise ValueError(
                f"One model passes through all the problems, so each needs the axes {problem.axes} "
                f"and the fields {problem.fields}, not {each.axes} and {each.fields}."
            )
    return list(through)


def lead(
    module: nn.Module, through: Sequence[Problem], plan: Planner, trainer: Trainer, deadline: float
) -> list[History]:
    """Train on each problem in turn, only until its solution has taken shape."""

    def roughly(objective: Objective) -> list[Stage]:
        return [
            replace(stage, tolerance=TOLERANCE, patience=stage.default_patience // _IMPATIENCE)
            for stage in plan(objective)
        ]

    began, histories = trainer.communicator.now(), list[History]()
    for number, problem in enumerate(through, start=1):
        until = began + _SHARE * (deadline - began) * number / len(through)
        with error_context(f"In easier problem {number}"):
            history = trainer.run(problem, trainer.network(problem, module), roughly, until)
        # A checkpoint's finished run does not take up stages that were added since.
        history.stages[1:] = [
            s for s in history.stages[1:] if s.steps or s.reason != StopReason.SECONDS
        ]
        histories.append(history.marked(remedy=f"easier problem {number}"))
        if history.stop_reason is StopReason.INTERRUPTED:
            break
    return histories
