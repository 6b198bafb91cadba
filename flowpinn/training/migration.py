"""From the runs of an older checkpoint to those of today's format."""

from typing import Any

import torch


def migrate(version: int, runs: dict[int, dict[str, Any]]) -> None:
    for run in runs.values():
        if version == 1 and "live" in run and run["stages"][-1][0].startswith("LBFGS("):
            run["live"]["stepper"] = _lbfgs_memory(run["live"]["stepper"], len(run["weights"]))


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
