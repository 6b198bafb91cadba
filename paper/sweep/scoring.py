"""Errors and pictures of a trained solution. Nothing else in `paper/` reads a reference."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch

import flowpinn as fp
from flowpinn.solution.solution import Errors

_NODES = 101
_SNAPSHOTS = 3  # with two axes of space: the start, the middle and the end


def score(
    solution: fp.Solution, gridded: bool = True
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Relative errors by field, on the papers' grid and off it; and the maps on that grid."""
    problem = solution.problem
    off_grid = {"off_grid": {field: _rounded(e) for field, e in solution.errors().items()}}
    if not gridded:
        return off_grid, {}
    in_snapshots = len(problem.axes) > 2
    nodes = {
        axis: np.linspace(*ends, _SNAPSHOTS if in_snapshots and axis == "t" else _NODES)
        for axis, ends in problem.domain.bounds.items()
    }
    mesh = dict(zip(nodes, np.meshgrid(*nodes.values(), indexing="ij"), strict=True))
    points = torch.from_numpy(np.stack([each.ravel() for each in mesh.values()], axis=1))
    predicted = solution(**mesh)
    exact = {
        field: values.numpy().reshape(predicted[field].shape)
        for field, values in problem.reference_values(points).items()
    }
    errors: dict[str, Any] = {
        "on_grid": {field: _relative(predicted[field], exact[field]) for field in exact},
        **off_grid,
    }
    if in_snapshots:
        for at, time in enumerate(nodes["t"]):
            errors[f"at_t={time:g}"] = {f: _relative(predicted[f][at], exact[f][at]) for f in exact}
    maps = dict(nodes)
    for field in exact:  # half precision is enough for a picture, once the error is a logarithm
        miss = np.abs(predicted[field] - exact[field]).clip(min=1e-16)
        maps[f"{field}.reference"] = exact[field].astype(np.float16)
        maps[f"{field}.predicted"] = predicted[field].astype(np.float16)
        maps[f"{field}.log_error"] = np.log10(miss).round(1).astype(np.float16)
    return errors, maps


def _relative(predicted: np.ndarray, exact: np.ndarray) -> dict[str, float]:
    return _rounded(Errors.between(predicted, exact))


def _rounded(errors: Errors) -> dict[str, float]:
    return {norm: float(f"{error:.4g}") for norm, error in asdict(errors).items()}
