"""Physics-informed neural networks as latent flows: state a `Problem`, and `solve` it."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from flowpinn.distil import distil
from flowpinn.eigenmodes import eigenmodes
from flowpinn.errors import (
    ConvergenceWarning,
    ExportError,
    IntegrationError,
    ProblemError,
    SolutionFileError,
)
from flowpinn.geometry import Ball, Box, Mesh, Parameters, Polygon, Slit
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
from flowpinn.patches import Patches
from flowpinn.problem import (
    At,
    Conservation,
    Data,
    Delta,
    Dirichlet,
    Equation,
    Field,
    Implicit,
    Initial,
    Integral,
    Interface,
    Jump,
    Minimize,
    Neumann,
    Periodic,
    Pin,
    Problem,
    Robin,
    Unknown,
    UnknownFunction,
)
from flowpinn.progressive import solve_progressively
from flowpinn.solution import Solution, StopReason, load
from flowpinn.solve import solve
from flowpinn.training import (
    LBFGS,
    R3,
    RAD,
    Adam,
    Causal,
    GaussNewton,
    GradientNormBalance,
    Huber,
    Loss,
    NTKBalance,
    ResidualAttention,
    SelfAdaptive,
    TorchOptimizer,
)
from flowpinn.verdict import Reason

if TYPE_CHECKING:
    from flowpinn import catalog, diagnostics, methods, plot, reference
else:

    def __getattr__(name: str) -> object:
        """These wait for their first use, since a solve needs none of them."""
        if name not in ("catalog", "diagnostics", "methods", "plot", "reference"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = version("flowpinn")

__all__ = [
    "HCPINN",
    "LBFGS",
    "MLP",
    "OPINN",
    "R3",
    "RAD",
    "Adam",
    "At",
    "Ball",
    "Box",
    "Causal",
    "Conservation",
    "ConvergenceWarning",
    "Data",
    "Delta",
    "Dirichlet",
    "Equation",
    "EulerFlow",
    "ExportError",
    "Field",
    "FourierEmbedding",
    "GaussNewton",
    "GradientNormBalance",
    "HardConstraints",
    "Huber",
    "Implicit",
    "Initial",
    "Integral",
    "IntegrationError",
    "Interface",
    "Jump",
    "Loss",
    "Mesh",
    "Minimize",
    "Model",
    "NTKBalance",
    "Neumann",
    "ODEFlow",
    "Parameters",
    "Patches",
    "Periodic",
    "PeriodicEmbedding",
    "Pin",
    "PlainFlow",
    "Polygon",
    "Problem",
    "ProblemError",
    "RawEmbedding",
    "Reason",
    "ResPINN",
    "ResidualAttention",
    "Robin",
    "SelfAdaptive",
    "Slit",
    "Solution",
    "SolutionFileError",
    "StopReason",
    "TorchOptimizer",
    "Unknown",
    "UnknownFunction",
    "catalog",
    "diagnostics",
    "distil",
    "eigenmodes",
    "load",
    "methods",
    "plot",
    "reference",
    "solve",
    "solve_progressively",
]
