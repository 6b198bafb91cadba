"""The PINN and the ResPINN that `paper/` trained under the paper's protocol, with seed 0."""

from pathlib import Path

import numpy as np
import torch
from torch.nn.utils import vector_to_parameters

import flowpinn as fp

RECORDS = Path(__file__).parent.parent / "paper" / "results" / "laptop" / "residual-flows"


def trained_pair(name, report):
    """The problem of that name, and both networks."""
    problem = getattr(fp.catalog, name)()
    models = {
        "PINN": fp.methods.PINN(problem, width=182),
        "ResPINN": fp.methods.ResPINN(problem, width=32),
    }
    for label, model in models.items():
        with np.load(RECORDS / f"{name}-{label}-float32-seed0.npz") as record:
            weights = torch.from_numpy(record["model.weights"]).double()
        vector_to_parameters(weights, model.parameters())
        error = fp.diagnostics.readout(problem, model).head[-1, 0]
        report.note(f"{label}: relative L2 error {error:.1e}")
    return problem, models


def listed(values):
    return ", ".join(f"{value:.2g}" for value in values)
