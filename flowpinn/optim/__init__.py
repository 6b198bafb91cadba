"""Optimisers of a flat vector of weights. They know nothing of equations."""

from flowpinn.optim.broyden import SelfScaledQuasiNewton
from flowpinn.optim.lbfgs import GuardedLBFGS
from flowpinn.optim.levenberg_marquardt import LevenbergMarquardt, Products

__all__ = ["GuardedLBFGS", "LevenbergMarquardt", "Products", "SelfScaledQuasiNewton"]
