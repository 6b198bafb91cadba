"""Built-in models to and from plain data, so that a saved file needs no code."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from flowpinn.models.embeddings import FourierEmbedding, PeriodicEmbedding, RawEmbedding
from flowpinn.models.enriched import EnrichedEmbedding
from flowpinn.models.flows import EulerFlow, PlainFlow
from flowpinn.models.hard import HardConstraints
from flowpinn.models.model import Model
from flowpinn.models.ode_flow import ODEFlow
from flowpinn.models.outputs import Rescale
from flowpinn.problem import Problem

# These names are part of the file format.
_KINDS: Mapping[str, Mapping[str, Any]] = {
    "embedding": {"raw": RawEmbedding, "periodic": PeriodicEmbedding, "fourier": FourierEmbedding},
    "flow": {"plain": PlainFlow, "euler": EulerFlow, "ode": ODEFlow},
    "output": {"rescale": Rescale, "hard": HardConstraints},
}


def model_settings(model: nn.Module) -> dict[str, Any] | None:
    """What `build_model` needs, or None if any part is a user's own."""
    if type(model) is not Model:
        return None
    settings: dict[str, Any] = {"linear_encoder": model.linear_encoder}
    for role, kinds in _KINDS.items():
        part = getattr(model, role)
        if isinstance(part, EnrichedEmbedding):
            settings["sharp"] = {
                "breaks": part.breaks,
                "boundary_layers": part.layers,
                "corners": part.corners,
            } | ({"halos": [(h.boundary, h.thickness) for h in part.halos]} if part.halos else {})
            part = part.smooth
        kind = next((name for name, built_in in kinds.items() if type(part) is built_in), None)
        if kind is None or part.settings is None:
            return None
        settings[role] = {"kind": kind, "arguments": part.settings}
    return settings


def build_model(settings: Mapping[str, Any], problem: Problem, seed: int = 0) -> Model:
    """A new model of that structure."""

    def part(role: str, *leading: Problem) -> Any:
        kind = _KINDS[role][settings[role]["kind"]]
        seeded = {"seed": seed} if "seed" in inspect.signature(kind).parameters else {}
        return kind(*leading, **settings[role]["arguments"], **seeded)

    return Model(
        problem,
        part("embedding", problem),
        part("flow"),
        part("output", problem),
        linear_encoder=settings["linear_encoder"],
        seed=seed,
        **settings.get("sharp", {}),
    )
