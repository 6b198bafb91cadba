"""Physics-informed neural networks as latent flows: state a `Problem`, and `solve` it."""

from importlib.metadata import version

from flowpinn import catalog, diagnostics, plot, reference
from flowpinn.errors import ConvergenceWarning, IntegrationError, ProblemError, SolutionFileError
from flowpinn.geometry import Ball, Box, Parameters, Polygon
from flowpinn.models import (
    HCPINN,
    MLP,
    OPINN,
    EulerFlow,
    FourierEmbedding,
    HardConstraints,
    Model,
    ODEFlow,
    PeriodicEmbedding,
    PlainFlow,
    RawEmbedding,
    ResPINN,
)
from flowpinn.problem import Dirichlet, Equation, Initial, Neumann, Periodic, Problem, Robin
from flowpinn.solution import Solution, StopReason, load
from flowpinn.training import (
    LBFGS,
    R3,
    RAD,
    Adam,
    Causal,
    GaussNewton,
    GradientNormBalance,
    NTKBalance,
    ResidualAttention,
    SelfAdaptive,
    TorchOptimizer,
    solve,
    solve_progressively,
)

__version__ = version("flowpinn")

__all__ = [
    "HCPINN",
    "LBFGS",
    "MLP",
    "OPINN",
    "R3",
    "RAD",
    "Adam",
    "Ball",
    "Box",
    "Causal",
    "ConvergenceWarning",
    "Dirichlet",
    "Equation",
    "EulerFlow",
    "FourierEmbedding",
    "GaussNewton",
    "GradientNormBalance",
    "HardConstraints",
    "Initial",
    "IntegrationError",
    "Model",
    "NTKBalance",
    "Neumann",
    "ODEFlow",
    "Parameters",
    "Periodic",
    "PeriodicEmbedding",
    "PlainFlow",
    "Polygon",
    "Problem",
    "ProblemError",
    "RawEmbedding",
    "ResPINN",
    "ResidualAttention",
    "Robin",
    "SelfAdaptive",
    "Solution",
    "SolutionFileError",
    "StopReason",
    "TorchOptimizer",
    "catalog",
    "diagnostics",
    "load",
    "plot",
    "reference",
    "solve",
    "solve_progressively",
]
