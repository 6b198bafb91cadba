"""Changes of a network's fields, as changes of the weights in whose tangents they were found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import Sample
from flowpinn.models.settings import build_model, model_settings
from flowpinn.objective.network import Network
from flowpinn.problem import Problem
from flowpinn.verdict.variations import Variations

_ENTRIES = 2**22  # of a Jacobian at a time


@dataclass(frozen=True, eq=False)
class FlowVariations(Variations):
    """Changes `(weights, K)` of the `named` parameters of a module, and then of any `stand_in`.

    The stand-in is the default model of a `SurrogateJacobian`.
    """

    module: nn.Module
    named: Sequence[str]
    stand_in: nn.Module | None
    weights: Tensor

    @staticmethod
    def of(tangents: Network, changes: Tensor) -> "FlowVariations":
        """From changes `(tangents.size, K)`, in which the unknowns' weights come last."""
        own, *others = tangents.parts
        names = {id(each): name for name, each in own.module.named_parameters()}
        named = [names[id(each)] for each in own.parameters if id(each) in names]
        slopes = changes.new_zeros(0) if tangents.unknowns is None else tangents.unknowns.slopes()
        weights, shifts = changes.tensor_split([len(changes) - len(slopes)])
        stand_in = others[0].module if others else None
        unknowns = slopes.cpu().double()[:, None] * shifts
        return FlowVariations(unknowns, own.module, named, stand_in, weights)

    @staticmethod
    def from_data(data: Mapping[str, Any], module: nn.Module, problem: Problem) -> "FlowVariations":
        stand_in = None
        if data["stand-in"] is not None:
            settings, state = data["stand-in"]
            stand_in = build_model(settings, problem).to(Network(module).like)
            stand_in.load_state_dict(state)
        return FlowVariations(data["unknowns"], module, data["named"], stand_in, data["weights"])

    def to_data(self) -> dict[str, Any]:
        other = self.stand_in
        return {
            "unknowns": self.unknowns,
            "named": list(self.named),
            "stand-in": None if other is None else (model_settings(other), other.state_dict()),
            "weights": self.weights,
        }

    def moves(self, sample: Sample, derivative_set: DerivativeSet, partials: Tensor) -> Tensor:
        parameters = dict(self.module.named_parameters())
        parts = [Network(self.module, only=[parameters[name] for name in self.named])]
        parts += [] if self.stand_in is None else [Network(self.stand_in.to(parts[0].like))]
        found, step = [], max(_ENTRIES // len(self.weights), 1)
        for start in range(0, max(len(sample.points), 1), step):
            rows = slice(start, start + step)
            gradients = [part.gradients(sample[rows], derivative_set) for part in parts]
            blocks = ([b.dense() for g in gradients for b in g(p[:, rows])] for p in partials)
            jacobians = torch.stack([torch.cat(each, dim=1) for each in blocks])
            found.append(jacobians.detach().cpu().double() @ self.weights)
        return torch.cat(found, dim=1)
