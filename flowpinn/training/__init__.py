"""Training a network: the stages, and the one loop that runs them."""

from flowpinn.training.first_order import Adam, TorchOptimizer
from flowpinn.training.gauss_newton import GaussNewton
from flowpinn.training.loss import Loss
from flowpinn.training.quasi_newton import LBFGS
from flowpinn.training.resampling import R3, RAD
from flowpinn.training.saved_state import best_saved_state
from flowpinn.training.stage import Stage
from flowpinn.training.train import train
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
    "best_saved_state",
    "train",
]
