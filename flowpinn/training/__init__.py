"""`solve`, the stages that it runs, and the one loop that runs them."""

from flowpinn.training.first_order import Adam, TorchOptimizer
from flowpinn.training.gauss_newton import GaussNewton
from flowpinn.training.loss import Loss
from flowpinn.training.progressive import solve_progressively
from flowpinn.training.quasi_newton import LBFGS
from flowpinn.training.resampling import R3, RAD
from flowpinn.training.solve import solve
from flowpinn.training.stage import Stage
from flowpinn.training.weighting import (
    Causal,
    GradientNormBalance,
    Huber,
    NTKBalance,
    ResidualAttention,
    SelfAdaptive,
)

__all__ = [
    "LBFGS",
    "R3",
    "RAD",
    "Adam",
    "Causal",
    "GaussNewton",
    "GradientNormBalance",
    "Huber",
    "Loss",
    "NTKBalance",
    "ResidualAttention",
    "SelfAdaptive",
    "Stage",
    "TorchOptimizer",
    "solve",
    "solve_progressively",
]
