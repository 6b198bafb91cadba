"""The model and the stage that `solve` uses when it is left to choose."""

from typing import Any

from flowpinn.models import Model, ResPINN
from flowpinn.objective import Objective
from flowpinn.problem import Problem
from flowpinn.problem.boundary_layers import find_boundary_layers
from flowpinn.problem.corners import find_corners
from flowpinn.training.gauss_newton import GaussNewton
from flowpinn.training.plan import plan, suits_gauss_newton
from flowpinn.training.stage import Stage

GOAL = 1e-8
"""The relative residual at which training stops."""
PATIENCE = 16


def default_width(problem: Problem) -> int:
    return (12 if len(problem.axes) == 1 else 19) + min(len(problem.fields), 8)


def default_model(problem: Problem, seed: int, width: int | None = None, **options: Any) -> Model:
    width = width or default_width(problem)
    return ResPINN(
        problem,
        width=width,
        breaks=problem.breaks,
        boundary_layers=find_boundary_layers(problem),
        corners=find_corners(problem),
        seed=seed,
        **options,
    )


def default_stages(objective: Objective, **options: Any) -> list[Stage]:
    """Gauss-Newton with about two residuals of the equations for each weight."""
    size, axes = objective.network.size, len(objective.problem.axes)
    equations = sum(len(terms) for c, terms in objective.terms.items() if not c.region)
    points = max(2 * size // max(equations, 1), 384 if axes == 1 else 1024)
    options = {"tolerance": GOAL, "patience": PATIENCE, "points": points} | options
    return [GaussNewton(**options)] if suits_gauss_newton(objective) else plan(None, objective)
