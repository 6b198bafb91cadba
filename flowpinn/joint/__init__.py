"""Unknowns that one solve cannot settle: those of several experiments, and smooth functions."""

from flowpinn.joint.common import shared_names
from flowpinn.joint.rounds import solve_jointly

__all__ = ["shared_names", "solve_jointly"]
