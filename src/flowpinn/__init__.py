"""Physics-informed neural networks as latent flows: state a `Problem`, and `solve` it."""

from importlib.metadata import version

from flowpinn import catalog, plot
from flowpinn.errors import ConvergenceWarning, IntegrationError, ProblemError, SolutionFileError
from flowpinn.geometry import Box
from flowpinn.models import (
    MLP,
    OPINN,
    EulerFlow,
    FourierEmbedding,
    Model,
    ODEFlow,
    PeriodicEmbedding,
    PlainFlow,
    RawEmbedding,
    ResPINN,
)
from flowpinn.problem import Dirichlet, Equation, Initial, Neumann, Periodic, Problem, Robin
from flowpinn.solution import Solution, StopReason, load
from flowpinn.training import LBFGS, Adam, GaussNewton, TorchOptimizer, solve

__version__ = version("flowpinn")

__all__ = [
    "LBFGS",
    "MLP",
    "OPINN",
    "Adam",
    "Box",
    "ConvergenceWarning",
    "Dirichlet",
    "Equation",
    "EulerFlow",
    "FourierEmbedding",
    "GaussNewton",
    "Initial",
    "IntegrationError",
    "Model",
    "Neumann",
    "ODEFlow",
    "Periodic",
    "PeriodicEmbedding",
    "PlainFlow",
    "Problem",
    "ProblemError",
    "RawEmbedding",
    "ResPINN",
    "Robin",
    "Solution",
    "SolutionFileError",
    "StopReason",
    "TorchOptimizer",
    "catalog",
    "load",
    "plot",
    "solve",
]
