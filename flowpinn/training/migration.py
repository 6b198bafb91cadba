"""From the runs of an older checkpoint to those of today's format."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import torch

from flowpinn.problem import Problem
from flowpinn.problem.scales import first_order_scales, unknown_scales


def migrate(version: int, runs: dict[int, dict[str, Any]]) -> None:
    for run in runs.values():
        if version < 3:
            run["stages"] = [(_settings(text), steps) for text, steps in run["stages"]]
        if version < 2 and "live" in run and run["stages"][-1][0]["kind"] == "LBFGS":
            run["live"]["stepper"] = _lbfgs_memory(run["live"]["stepper"], len(run["weights"]))


def unsaved_unknown_scales(problem: Problem) -> list[float]:
    """Before format 3, a run's unknowns were in these units, which the file does not hold."""
    return unknown_scales(problem, first_order_scales(problem)).tolist()


def is_chosen_window(run: Mapping[str, Any], runs: Mapping[int, Mapping[str, Any]]) -> bool:
    """Whether a run of a default solve is one of the time windows that released versions tried.

    The first run spans the whole domain, and a default model holds its domain's half widths.
    """
    ours, whole = (each["model"].get("model.units") for each in (run, runs[min(runs)]))
    return ours is not None and whole is not None and not ours.equal(whole)


def _settings(text: str) -> dict[str, Any]:
    """Before format 3, a stage is written as a call, with … for each function."""
    call, _, ending = text.rpartition(")")
    source = re.sub(r"<[^<>]*>", "…", f"{call})").replace(".….", ".").replace("…", "None")
    try:
        settings = _value(ast.parse(source, mode="eval").body)
    except SyntaxError:  # an option with a repr of its own, which leaves only the name to know
        settings = {"kind": text.partition("(")[0]}
    return settings | ({"decay_steps": int(ending.split()[1])} if ending else {})


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(ast.Attribute(ast.Name("np")), [number]):
            return _value(number)
        case ast.Call(ast.Name(kind) | ast.Attribute(_, kind), _, keywords):
            return {"kind": kind} | {word.arg: _value(word.value) for word in keywords}
        case ast.Tuple(items) | ast.List(items):
            return [_value(item) for item in items]
    try:
        return ast.literal_eval(node)
    except ValueError:
        return None


def _lbfgs_memory(state: Any, size: int) -> dict[str, Any]:
    """Format 1 has the state of `torch.optim.LBFGS` on scale · loss(origin + unit · v), or None."""
    unit, scale, kept = (*state[2:4], state[4]["state"].get(0, {})) if state else (1.0, 1.0, {})
    steps, changes = (
        torch.stack(kept[key]) if kept.get(key) else torch.empty(0, size)
        for key in ("old_stps", "old_dirs")
    )
    return {
        "unit": 1 / scale,
        "last": (unit * kept["t"] * kept["d"], kept["prev_flat_grad"] / unit) if kept else None,
        "curvature": {
            "steps": unit * steps,
            "changes": changes / unit,
            "products": steps @ changes.T,
        },
    }
