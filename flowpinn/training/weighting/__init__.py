"""Rules that weight points, times or terms during a stage, on top of the balanced loss."""

from flowpinn.training.weighting.causal import Causal
from flowpinn.training.weighting.huber import Huber
from flowpinn.training.weighting.points import ResidualAttention, SelfAdaptive
from flowpinn.training.weighting.rule import Memory, StepView, Weighting
from flowpinn.training.weighting.terms import GradientNormBalance, NTKBalance

__all__ = [
    "Causal",
    "GradientNormBalance",
    "Huber",
    "Memory",
    "NTKBalance",
    "ResidualAttention",
    "SelfAdaptive",
    "StepView",
    "Weighting",
]
