"""The model and the stages that `solve` uses when it is left to choose."""

from types import MappingProxyType
from typing import Any

import torch

from flowpinn.geometry import Sample, Stream
from flowpinn.models import Model, ResPINN
from flowpinn.objective import Network, Objective
from flowpinn.problem import Problem
from flowpinn.problem.boundary_layers import find_boundary_layers
from flowpinn.problem.corners import find_corners
from flowpinn.training.first_order import Adam
from flowpinn.training.gauss_newton import WIDE_RESIDUALS, GaussNewton
from flowpinn.training.quasi_newton import LBFGS
from flowpinn.training.stage import Stage

# Below this relative residual, rounding makes the error erratic. A run whose residual has not
# halved in this many steps gains more from a remedy than from going on.
_EAGER = MappingProxyType({"tolerance": 1e-7, "patience": 16})
PATIENT = MappingProxyType({"tolerance": None, "patience": None, "points": None})
"""The options for a model that no remedy will replace: it gets the time to leave a plateau."""
FIXED_WIDTH = 20
"""The width of the default model where no remedy can widen it, as under a user's stages."""

# Up to here, a step on two residuals for each weight takes a few seconds at most on a laptop.
_QUICK_WEIGHTS = 5000
_FEWEST_POINTS = 256  # for each equation; on fewer, a step fits those points and nothing else
_CALMINGS = 3  # times that the head is made ten times smaller


def first_damping(residual: float, cautious: bool = False) -> float:
    """For going on from a relative residual, where the usual first damping would waste steps.

    It follows the loss. Be `cautious` after the terms' weights change, which moves the minimum.
    """
    caution = 1 if cautious else 1e-4
    return min(GaussNewton.damping, max(caution * min(residual, 1e3) ** 2, 1e-16))


def default_width(problem: Problem) -> int:
    """About 400 weights on one axis and 1,000 on more, and a unit for each of the first fields."""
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
    residuals = (
        r for c in equations for r in c.residuals(network.state(sample, c.derivative_set)).values()
    )
    return all(residual.isfinite().all() for residual in residuals)


def has_quick_steps(objective: Objective) -> bool:
    """Whether Gauss-Newton is cheap enough on its usual points for remedies to be tried."""
    small = 0 < objective.network.size <= _QUICK_WEIGHTS and bool(objective.terms)
    stage = GaussNewton()
    # Chunks would make a larger Jacobian fit, but not quick.
    quick = small and stage.gigabytes(objective) <= stage.max_gigabytes
    return quick and not stage.obstacle(objective)


def default_stages(objective: Objective, **options: Any) -> list[Stage]:
    """Gauss-Newton wherever it can run: in equal time it is far ahead on large networks too.

    A small network gets about two residuals of the equations for each weight, and the `options`.
    """
    size, equations = objective.network.size, max(len(objective.equation_terms), 1)
    if has_quick_steps(objective):
        points = max(2 * size // equations, 384 if len(objective.problem.axes) == 1 else 1024)
        options = {**_EAGER, "points": points, **options}
        return [GaussNewton(**options)]
    if size and objective.terms and (points := WIDE_RESIDUALS // equations) >= _FEWEST_POINTS:
        stage = GaussNewton(points=points)
        if not stage.obstacle(objective):
            return [stage]
    return [Adam(2000), LBFGS()]
