"""Optimisers of a flat vector of weights. They know nothing of equations."""

from flowpinn.optim.broyden import SelfScaledQuasiNewton
from flowpinn.optim.lbfgs import GuardedLBFGS
from flowpinn.optim.levenberg_marquardt import LevenbergMarquardt, NormalEquations

__all__ = ["GuardedLBFGS", "LevenbergMarquardt", "NormalEquations", "SelfScaledQuasiNewton"]
