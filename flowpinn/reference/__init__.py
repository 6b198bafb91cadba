"""Classical solvers, for references to score against. They know nothing of networks."""

from flowpinn.reference.spectral import SpectralSolution

__all__ = ["SpectralSolution"]
