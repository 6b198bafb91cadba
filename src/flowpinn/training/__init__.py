"""`solve`, the stages that it runs, and the one loop that runs them."""

from flowpinn.training.first_order import Adam, TorchOptimizer
from flowpinn.training.gauss_newton import GaussNewton
from flowpinn.training.quasi_newton import LBFGS
from flowpinn.training.solve import solve
from flowpinn.training.stage import Stage

__all__ = ["LBFGS", "Adam", "GaussNewton", "Stage", "TorchOptimizer", "solve"]
