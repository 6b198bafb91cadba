"""The one verb."""

import math
import time
import warnings
from collections.abc import Sequence

import torch
from torch import nn

from flowpinn.arguments import positive_number
from flowpinn.errors import ConvergenceWarning
from flowpinn.models import ResPINN
from flowpinn.objective import Network, Objective, balanced_objective, check_fit, judge
from flowpinn.problem import Problem
from flowpinn.solution import Solution
from flowpinn.training.first_order import Adam
from flowpinn.training.gauss_newton import GaussNewton
from flowpinn.training.loop import Loop
from flowpinn.training.quasi_newton import LBFGS
from flowpinn.training.stage import Stage

_GAUSS_NEWTON_WEIGHTS = 5000  # past this, one step takes many seconds on a laptop


def solve(
    problem: Problem,
    model: nn.Module | None = None,
    stages: Stage | Sequence[Stage] | None = None,
    *,
    seed: int = 0,
    seconds: float | None = None,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    progress: bool = True,
) -> Solution:
    """Train a model on a problem and return its best state, as judged on held-out points.

    Args:
        model: any pointwise module from `(N, axes)` to `(N, fields)`, which is trained in place.
            By default, a small `ResPINN`.
        stages: what to run, in order. By default, Gauss-Newton until it stops improving.
        seed: decides the points, and the default model's weights.
        seconds: a budget of wall time for all stages together.
        device, dtype: where to move the model. By default it stays as it is.
        progress: show a progress bar on a terminal.

    Warns:
        ConvergenceWarning: if the residuals are too large to trust the result.
    """
    started = time.perf_counter()
    if not isinstance(problem, Problem):
        raise TypeError(f"solve needs an fp.Problem, not {problem!r}.")
    if not isinstance(model, nn.Module | None):
        raise TypeError(
            f"model must be an nn.Module, such as fp.ResPINN(problem), not {model!r}. "
            "For the default model with stages of your own, write stages=[…]."
        )
    budget = math.inf if seconds is None else positive_number("seconds", seconds)
    model = ResPINN(problem, seed=seed) if model is None else model
    network = Network(model.to(device=device, dtype=dtype))
    check_fit(problem, network)
    with torch.enable_grad():
        objective = balanced_objective(problem, network, seed)
        plan = _default_stages(objective) if stages is None else _checked(stages, objective)
        history = Loop(objective, seed, started, budget, progress).run(plan)
    solution = Solution(problem, model, history, judge(problem, network, seed))
    if not solution.converged:
        message = f"{solution.verdict}. {history.stages[-1]}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return solution


def _default_stages(objective: Objective) -> list[Stage]:
    if 0 < objective.network.size <= _GAUSS_NEWTON_WEIGHTS and not GaussNewton().obstacle(
        objective
    ):
        return [GaussNewton()]
    return [Adam(2000), LBFGS()]


def _checked(stages: Stage | Sequence[Stage], objective: Objective) -> list[Stage]:
    """Refuse a stage that cannot run before any other has spent time."""
    plan = list(stages) if isinstance(stages, Sequence) else [stages]
    if not plan or not all(isinstance(stage, Stage) for stage in plan):
        raise TypeError(f"stages must be a list such as [fp.GaussNewton(100)], not {stages!r}.")
    for stage in plan:
        if objective.network.size and (obstacle := stage.obstacle(objective)):
            raise ValueError(f"{stage.name} cannot run: {obstacle}")
    return plan
