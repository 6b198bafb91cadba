"""A network's residuals on a problem: as a loss, as a Jacobian, and as its uncertainty."""

from flowpinn.objective.balance import balanced_objective, with_stated_weights
from flowpinn.objective.fit import check_fit
from flowpinn.objective.judging import judge, judge_after
from flowpinn.objective.network import Network
from flowpinn.objective.objective import Batch, Objective, Residuals, Samples
from flowpinn.objective.sensitivity import Sensitivity

__all__ = [
    "Batch",
    "Network",
    "Objective",
    "Residuals",
    "Samples",
    "Sensitivity",
    "balanced_objective",
    "check_fit",
    "judge",
    "judge_after",
    "with_stated_weights",
]
