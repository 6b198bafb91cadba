"""The statement of a problem: names, conditions, and the scales that follow from them."""

from flowpinn.problem.checks import first_non_finite
from flowpinn.problem.conditions import (
    Condition,
    Dirichlet,
    Equation,
    Initial,
    Neumann,
    Periodic,
    Robin,
)
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.expression import Expression
from flowpinn.problem.problem import Problem
from flowpinn.problem.scales import Scales, estimate_scales, rms
from flowpinn.problem.symbols import State

__all__ = [
    "Condition",
    "Constraint",
    "Dirichlet",
    "Equation",
    "Expression",
    "Initial",
    "Neumann",
    "Periodic",
    "Problem",
    "Robin",
    "Scales",
    "State",
    "estimate_scales",
    "first_non_finite",
    "rms",
]
