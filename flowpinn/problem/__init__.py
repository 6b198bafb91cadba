"""The statement of a problem: names, conditions, and the scales that follow from them."""

from flowpinn.problem.boundary_layers import BoundaryLayer
from flowpinn.problem.breaks import Break
from flowpinn.problem.checks import first_non_finite
from flowpinn.problem.conditions import (
    Condition,
    Conservation,
    Dirichlet,
    Equation,
    Initial,
    Neumann,
    Periodic,
    Robin,
)
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.corners import Corner
from flowpinn.problem.costs import Cost, Minimize
from flowpinn.problem.data import Data
from flowpinn.problem.expression import Expression
from flowpinn.problem.fields import Field
from flowpinn.problem.frequencies import rms
from flowpinn.problem.implicit import Implicit
from flowpinn.problem.impulses import Delta
from flowpinn.problem.integrals import At, Integral
from flowpinn.problem.jumps import check_jumps
from flowpinn.problem.law import Law, UnknownFunction
from flowpinn.problem.observed import Observed
from flowpinn.problem.pins import Pin
from flowpinn.problem.problem import Problem
from flowpinn.problem.scales import Scales, estimate_scales
from flowpinn.problem.seams import Level, Seams
from flowpinn.problem.soft import Observations, Soft
from flowpinn.problem.symbols import State
from flowpinn.problem.transmission import Interface, Jump
from flowpinn.problem.unknown import Unknown

__all__ = [
    "At",
    "BoundaryLayer",
    "Break",
    "Condition",
    "Conservation",
    "Constraint",
    "Corner",
    "Cost",
    "Data",
    "Delta",
    "Dirichlet",
    "Equation",
    "Expression",
    "Field",
    "Implicit",
    "Initial",
    "Integral",
    "Interface",
    "Jump",
    "Law",
    "Level",
    "Minimize",
    "Neumann",
    "Observations",
    "Observed",
    "Periodic",
    "Pin",
    "Problem",
    "Robin",
    "Scales",
    "Seams",
    "Soft",
    "State",
    "Unknown",
    "UnknownFunction",
    "check_jumps",
    "estimate_scales",
    "first_non_finite",
    "rms",
]
