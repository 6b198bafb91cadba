"""Recognising a problem without storing its code, by what its conditions return."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from flowpinn.geometry import Sample
from flowpinn.objective import Network
from flowpinn.problem import Constraint, Problem, State
from flowpinn.problem.checks import trial_state

_POINTS = 32


@torch.no_grad()
def fingerprint(problem: Problem, network: Network) -> dict[str, Any]:
    """The problem's outline, and each condition's residuals on made-up fields, as plain data.

    Some of those fields are near the solution, where a term such as exp(-1000/T) matters. They
    are stored too, so a match does not depend on how they were drawn.
    """
    conditions = {}
    for constraint in problem.constraints:
        trial = trial_state(constraint, len(problem.fields), _POINTS)
        solved = network.state(trial.sample.to(network.like), trial.basis).stack.detach()
        states = [trial, replace(trial, stack=solved.to(trial.stack) * (0.9 + trial.stack / 5))]
        conditions[constraint.name] = _form(constraint) | {
            "points": trial.sample.points.tolist(),
            "normals": trial.sample.normals.tolist(),
            "probes": [
                [
                    state.stack.tolist(),
                    {t: r.tolist() for t, r in constraint.residuals(state).items()},
                ]
                for state in states
            ],
        }
    return _outline(problem) | {"conditions": conditions}


def difference(saved: Mapping[str, Any], problem: Problem) -> str | None:
    """Say how a problem differs from a saved fingerprint, or return None if it does not."""
    for what, here in _outline(problem).items():
        if saved[what] != here:
            return f"its {what} were {saved[what]}, not {here}"
    if set(saved["conditions"]) != set(problem.conditions):
        return f"its conditions were {list(saved['conditions'])}, not {list(problem.conditions)}"
    for constraint in problem.constraints:
        if not _same(saved["conditions"][constraint.name], constraint):
            return f"its condition {constraint.name!r} had another formula, value or place"
    return None


def _outline(problem: Problem) -> dict[str, Any]:
    bounds = [[axis, *ends] for axis, ends in problem.domain.bounds.items()]
    return {"axes": bounds, "fields": list(problem.fields)}


def _form(constraint: Constraint) -> dict[str, Any]:
    return {
        "region": sorted(constraint.region),
        "derivatives": [list(index) for index in constraint.basis.indices],
    }


def _same(saved: Mapping[str, Any], constraint: Constraint) -> bool:
    if any(saved[key] != value for key, value in _form(constraint).items()):
        return False
    tensor = partial(torch.tensor, dtype=torch.float64)
    sample = Sample(tensor(saved["points"]), tensor(saved["normals"]))
    for stack, expected in saved["probes"]:
        residuals = constraint.residuals(State(sample, constraint.basis, tensor(stack)))
        if residuals.keys() != expected.keys():
            return False
        for term, residual in residuals.items():
            # Two spellings of one formula may round differently.
            rounding = 1e-9 * residual.nan_to_num(0, 0, 0).abs().max().item()
            if not torch.allclose(residual, tensor(expected[term]), 0, rounding, equal_nan=True):
                return False
    return True
