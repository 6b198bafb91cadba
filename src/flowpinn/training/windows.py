"""Marching through time, one window after another."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from flowpinn.derivatives import Basis, MultiIndex
from flowpinn.errors import ProblemError
from flowpinn.geometry import Sample
from flowpinn.models import Windowed
from flowpinn.models.ode_flow import without_adjoint
from flowpinn.objective import Network, Verdict
from flowpinn.problem import Problem
from flowpinn.problem.expression import blame
from flowpinn.problem.windows import window_problem
from flowpinn.solution import History, Solution, StopReason


def march(
    problem: Problem,
    edges: Sequence[float],
    build: Callable[[Problem], nn.Module],
    train: Callable[[Problem, nn.Module, float], Solution],
    deadline: float,
) -> Solution:
    """`train(window, model, deadline)` solves each window, on its share of the time left."""
    solutions: list[Solution] = []

    def solve_window(start: float, end: float, deadline: float) -> Solution:
        last = without_adjoint(solutions[-1].model).requires_grad_(False) if solutions else None
        earlier = None if last is None else partial(_derivative, Network(last))
        window = window_problem(problem, start, end, earlier)
        if last is not None:
            # Inherited weights may start outside the equation's range, such as below a root's zero.
            with suppress(ProblemError):
                return train(window, _inheriting(build(window), last), deadline)
        with blame(f"In the window from t={start:g} to {end:g}"):
            return train(window, build(window), deadline)

    for start, end in pairwise(edges):
        now = time.perf_counter()
        share = (deadline - now) / (len(edges) - 1 - len(solutions))
        try:
            solutions.append(solve_window(start, end, now + share))
        except KeyboardInterrupt:  # while setting up, before the loop could catch it
            if not solutions or deadline <= now:
                raise
            solutions.append(solve_window(start, end, now))
            stages = solutions[-1].history.stages
            stages[-1] = replace(stages[-1], reason=StopReason.INTERRUPTED)
        if solutions[-1].history.stop_reason is StopReason.INTERRUPTED:
            deadline = now  # the remaining windows get their models, but no training
    model = Windowed(problem, edges, [solution.model for solution in solutions])
    history = _joined([solution.history for solution in solutions])
    return Solution(problem, model, history, Verdict.worst_of([s.verdict for s in solutions]))


@torch.no_grad()
def _inheriting(model: nn.Module, last: nn.Module) -> nn.Module:
    """Start from the last window's weights: random ones rarely find a front that has formed."""
    ours, theirs = list(model.parameters()), list(last.parameters())
    if [p.shape for p in ours] == [p.shape for p in theirs]:
        for parameter, value in zip(ours, theirs, strict=True):
            parameter.copy_(value)
    return model


def _derivative(network: Network, points: Tensor, index: MultiIndex) -> Tensor:
    basis = Basis(len(index), [index])
    stack = network.state(Sample.inside(points.to(network.like)), basis).stack
    return stack[-1] if points.requires_grad else stack[-1].detach()


def _joined(histories: Sequence[History]) -> History:
    """One history. A term that a window has built in is NaN there."""
    joined = History({term: w for history in histories for term, w in history.weights.items()})
    missing = dict.fromkeys(joined.weights, torch.nan)
    for window, history in enumerate(histories):
        steps = sum(stage.steps for stage in joined.stages)
        joined.records += [
            replace(record, step=steps + record.step, terms=missing | dict(record.terms))
            for record in history.records
        ]
        if not joined.stages or joined.stop_reason is not StopReason.INTERRUPTED:
            joined.stages += [replace(stage, window=window + 1) for stage in history.stages]
    return joined
