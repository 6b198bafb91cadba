"""Recognising a problem without storing its code, by what its conditions return."""

from collections.abc import Mapping
from typing import Any

import torch

from flowpinn.geometry import Sample
from flowpinn.problem import Constraint, Problem, State
from flowpinn.problem.checks import trial_state

_POINTS = 32


def fingerprint(problem: Problem) -> dict[str, Any]:
    """The problem's outline, and each condition's residuals on made-up fields, as plain data.

    The inputs are included, so a match does not depend on how they were drawn.
    """
    conditions = {}
    for constraint in problem.constraints:
        state = trial_state(constraint, len(problem.fields), _POINTS)
        conditions[constraint.name] = _form(constraint) | {
            "points": state.sample.points.tolist(),
            "normals": state.sample.normals.tolist(),
            "stack": state.stack.tolist(),
            "residuals": {t: r.tolist() for t, r in constraint.residuals(state).items()},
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
    points, normals, stack = (
        torch.tensor(saved[key], dtype=torch.float64) for key in ("points", "normals", "stack")
    )
    residuals = constraint.residuals(State(Sample(points, normals), constraint.basis, stack))
    if set(residuals) != set(saved["residuals"]):
        return False
    for term, residual in residuals.items():
        expected = points.new_tensor(saved["residuals"][term])
        rounding = 1e-12 * expected.nan_to_num(0, 0, 0).abs().max().item()
        if not torch.allclose(residual, expected, rtol=0, atol=rounding, equal_nan=True):
            return False
    return True
