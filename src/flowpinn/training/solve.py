"""The one verb."""

import math
import time
import warnings
from collections.abc import Sequence
from functools import partial

import torch
from torch import nn

from flowpinn.arguments import positive_number
from flowpinn.errors import ConvergenceWarning
from flowpinn.models import ResPINN, Windowed
from flowpinn.models.windowed import ModelSource, model_for_window
from flowpinn.objective import Network, balanced_objective, check_fit, judge
from flowpinn.problem import Problem
from flowpinn.problem.windows import window_edges
from flowpinn.solution import Solution
from flowpinn.training.loop import Loop, despite_interrupts
from flowpinn.training.plan import plan
from flowpinn.training.stage import Stage
from flowpinn.training.windows import march


def solve(
    problem: Problem,
    model: ModelSource | None = None,
    stages: Stage | Sequence[Stage] | None = None,
    *,
    seed: int = 0,
    seconds: float | None = None,
    windows: int | Sequence[float] | None = None,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
    progress: bool = True,
) -> Solution:
    """Train a model on a problem and return its best state, as judged on held-out points.

    Args:
        model: any pointwise module from `(N, axes)` to `(N, fields)`, which is trained in place.
            Or a function that builds one from a problem. By default, a small `ResPINN`.
        stages: what to run, in order. By default, Gauss-Newton until it stops improving.
        seed: decides the points, and the default model's weights.
        seconds: a budget of wall time for all stages together.
        windows: solve in this many spans of time, or cut at these times, each with a model of its
            own and all the stages.
        device, dtype: where to move the model. By default it stays as it is.
        progress: show a progress bar on a terminal.

    Warns:
        ConvergenceWarning: if the residuals are too large to trust the result.
    """
    started = time.perf_counter()
    if not isinstance(problem, Problem):
        raise TypeError(f"solve needs an fp.Problem, not {problem!r}.")
    source = partial(ResPINN, seed=seed) if model is None else model
    if not callable(source):
        raise TypeError(
            f"model must be an nn.Module, such as fp.ResPINN(problem), not {model!r}. "
            "For the default model with stages of your own, write stages=[…]."
        )
    if isinstance(source, Windowed):
        raise ValueError("A model made of time windows cannot be trained further. Solve anew.")
    if dtype not in (None, torch.float32, torch.float64):
        raise ValueError(f"dtype must be torch.float64 or torch.float32, not {dtype!r}.")
    deadline = started + (math.inf if seconds is None else positive_number("seconds", seconds))

    @torch.enable_grad()
    def train(problem: Problem, module: nn.Module, deadline: float) -> Solution:
        network = Network(module.to(device=device, dtype=dtype))
        check_fit(problem, network)
        objective = balanced_objective(problem, network, seed)
        history = Loop(objective, seed, started, deadline, progress).run(plan(stages, objective))
        return despite_interrupts(
            lambda: Solution(problem, module, history, judge(problem, network, seed))
        )

    if windows is None:
        solution = train(
            problem, source if isinstance(source, nn.Module) else source(problem), deadline
        )
    else:
        build = partial(model_for_window, source, seed=seed)
        solution = march(problem, window_edges(problem, windows), build, train, deadline)
    if not solution.converged:
        message = f"{solution.verdict}. {solution.history.stages[-1]}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return solution
