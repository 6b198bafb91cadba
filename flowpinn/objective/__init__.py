"""A model's residuals on a problem: as a loss, as a Jacobian, and as a verdict."""

from flowpinn.objective.balance import balanced_objective, with_stated_weights
from flowpinn.objective.fit import check_fit
from flowpinn.objective.network import Network
from flowpinn.objective.objective import Batch, Objective, Residuals, Samples
from flowpinn.objective.outcome import Reason, Verdict
from flowpinn.objective.readings import TOLERANCE, Readings, ResidualMonitor
from flowpinn.objective.sensitivity import Sensitivity
from flowpinn.objective.verdict import judge, judge_after

__all__ = [
    "TOLERANCE",
    "Batch",
    "Network",
    "Objective",
    "Readings",
    "Reason",
    "ResidualMonitor",
    "Residuals",
    "Samples",
    "Sensitivity",
    "Verdict",
    "balanced_objective",
    "check_fit",
    "judge",
    "judge_after",
    "with_stated_weights",
]
