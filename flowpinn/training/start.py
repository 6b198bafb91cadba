"""Beginning a flow's training from an earlier solution."""

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from flowpinn.errors import ProblemError
from flowpinn.geometry import Stream
from flowpinn.models import HardConstraints, Model
from flowpinn.models.settings import build_model, model_settings
from flowpinn.objective import Network, Objective
from flowpinn.patches import Patches
from flowpinn.problem import Data, Problem
from flowpinn.solution import Solution, StopReason
from flowpinn.training.defaults import default_stages
from flowpinn.training.gauss_newton import GaussNewton
from flowpinn.training.quasi_newton import LBFGS
from flowpinn.training.stage import Stage
from flowpinn.training.trainer import Trainer
from flowpinn.verdict.readings import scoring_points

# The fit only has to reach the right valley, which takes about three digits and this many steps.
_GAUSS_NEWTON_STEPS, _LBFGS_STEPS = 20, 300
_SHARE = 0.25  # of the time left, so that most of it goes to the problem itself
_FEWEST_POINTS = 32  # a start that covers fewer says too little of the domain to be fitted


def copy_to_go_on(start: Solution, problem: Problem) -> Model | None:
    """A copy of a start's flow, or None if it has none that could learn this problem."""
    model = start.model
    if not isinstance(model, Model) or isinstance(model, Patches) or not Network(model).size:
        return None
    if _built_in(start.problem) != _built_in(problem):
        return None
    if not (isinstance(model.output, HardConstraints) or problem.interfaces or problem.partition):
        return copy.deepcopy(model)
    # Such a model calls its problem's functions, so its weights go into one built for this problem.
    if (settings := model_settings(model)) is None:
        return None
    try:
        rebuilt = build_model(settings, problem).to(Network(model).like)
    except (ProblemError, ValueError):  # these conditions cannot be built in
        return None
    if _shapes(rebuilt) != _shapes(model):
        return None
    rebuilt.load_state_dict(model.state_dict())
    return rebuilt


def _built_in(problem: Problem) -> tuple[object, ...]:
    """What a model takes from its problem, and no training can change."""
    periods = {axis: problem.domain.bounds[axis] for axis in problem.periodic_axes}
    held = problem.vocabulary.substituted, problem.vocabulary.logarithmic
    parts = problem.partition and problem.partition.names
    return periods, problem.breaks, len(problem.interfaces), held, parts


def _shapes(model: nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in model.state_dict().items()}


def problem_of_values(source: nn.Module, problem: Problem, count: int) -> Problem | None:
    """That of meeting a module's values at `count` points, or None if too many of them are NaN."""
    points = problem.domain.fixed_points(count, Stream.PROBE).numpy()
    table = dict(zip(problem.axes, points.T, strict=True))
    table |= dict(zip(problem.fields, source(torch.from_numpy(points)).numpy().T, strict=True))
    known = np.isfinite(list(table.values())).all(axis=0)
    if known.sum() < _FEWEST_POINTS:
        return None
    values = Data({name: column[known] for name, column in table.items()})
    return Problem(problem.domain, [*problem.fields], {"start": values})


def fit_to_start(
    start: nn.Module, problem: Problem, module: nn.Module, trainer: Trainer, deadline: float
) -> bool:
    """Train a module briefly on the values of another, wherever those are not NaN.

    This is part of setting up, so it is in no history or checkpoint. Returns whether Ctrl-C was
    pressed meanwhile.
    """
    if trainer.checkpoint is not None and trainer.checkpoint.has_more_runs:
        return False  # the file's weights are about to replace the module's
    if (fit := problem_of_values(start, problem, scoring_points(problem))) is None:
        return False
    now = trainer.communicator.now()
    plain = replace(trainer, checkpoint=None, weights=None)
    history = plain.run(fit, Network(module), _brief, now + _SHARE * (deadline - now))
    return history.stop_reason is StopReason.INTERRUPTED


def _brief(objective: Objective) -> list[Stage]:
    if isinstance(default_stages(objective)[0], GaussNewton):
        return [GaussNewton(_GAUSS_NEWTON_STEPS)]
    return [LBFGS(_LBFGS_STEPS)]
