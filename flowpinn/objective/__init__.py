"""A model's residuals on a problem: as a loss, as a Jacobian, and as a verdict."""

from flowpinn.objective.balance import balanced_objective, with_stated_weights
from flowpinn.objective.fit import check_fit
from flowpinn.objective.leeway import Leeway
from flowpinn.objective.network import Network
from flowpinn.objective.objective import Batch, Objective, Residuals, Samples
from flowpinn.objective.readings import TOLERANCE, Gauge, Readings
from flowpinn.objective.verdict import Verdict, judge, judge_after

__all__ = [
    "TOLERANCE",
    "Batch",
    "Gauge",
    "Leeway",
    "Network",
    "Objective",
    "Readings",
    "Residuals",
    "Samples",
    "Verdict",
    "balanced_objective",
    "check_fit",
    "judge",
    "judge_after",
    "with_stated_weights",
]
