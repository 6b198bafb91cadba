"""The model and the stage that `solve` uses when it is left to choose."""

from typing import Any

import torch

from flowpinn.geometry import Sample, Stream
from flowpinn.models import Model, ResPINN
from flowpinn.objective import Network, Objective
from flowpinn.problem import Problem
from flowpinn.problem.boundary_layers import find_boundary_layers
from flowpinn.problem.corners import find_corners
from flowpinn.training.gauss_newton import GaussNewton
from flowpinn.training.plan import has_quick_steps, plan
from flowpinn.training.stage import Stage

GOAL = 1e-7
"""The relative residual at which training stops. Below it, rounding makes the error erratic."""
PATIENCE = 16
_CALMINGS = 3


def default_width(problem: Problem) -> int:
    return (12 if len(problem.axes) == 1 else 19) + min(len(problem.fields), 8)


def default_model(problem: Problem, seed: int, width: int | None = None, **options: Any) -> Model:
    model = ResPINN(
        problem,
        width=width or default_width(problem),
        boundary_layers=find_boundary_layers(problem),
        corners=find_corners(problem),
        seed=seed,
        **options,
    )
    # Random weights may take a field below a root's zero, though its given values lie above it.
    for _ in range(_CALMINGS):
        if _is_defined(problem, model):
            break
        model.head.weight.data /= 10
    return model


@torch.no_grad()
def _is_defined(problem: Problem, model: Model) -> bool:
    network, sample = Network(model), Sample.inside(problem.domain.fixed_points(256, Stream.PROBE))
    equations = (c for c in problem.constraints if c.is_equation)
    residuals = (r for c in equations for r in c.residuals(network.state(sample, c.basis)).values())
    return all(residual.isfinite().all() for residual in residuals)


def default_stages(objective: Objective, **options: Any) -> list[Stage]:
    """Gauss-Newton with about two residuals of the equations for each weight."""
    size, axes = objective.network.size, len(objective.problem.axes)
    equations = len(objective.equation_terms)
    points = max(2 * size // max(equations, 1), 384 if axes == 1 else 1024)
    options = {"tolerance": GOAL, "patience": PATIENCE, "points": points} | options
    return [GaussNewton(**options)] if has_quick_steps(objective) else plan(None, objective)
