"""The output map ψ + φ·u, which makes initial and Dirichlet conditions exact."""

from flowpinn.models.hard.output import HardConstraints

__all__ = ["HardConstraints"]
