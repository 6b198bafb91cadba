"""A model's weights as stored tensors, with enough of its values to recognise it by."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from flowpinn.errors import SolutionFileError
from flowpinn.geometry import Stream
from flowpinn.objective import Network
from flowpinn.problem import Problem

_WEIGHTS = "model."
_PROBE_POINTS = 32


@torch.no_grad()
def weight_tensors(problem: Problem, model: nn.Module) -> dict[str, Tensor]:
    points = problem.domain.fixed_points(_PROBE_POINTS, Stream.PROBE).to(Network(model).like)
    weights = {_WEIGHTS + name: tensor for name, tensor in model.state_dict().items()}
    return weights | {"probe.points": points, "probe.fields": model(points)}


@torch.no_grad()
def load_weights(path: Path, model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load in the saved precision, or leave the model as it was."""
    saved = {n.removeprefix(_WEIGHTS): t for n, t in tensors.items() if n.startswith(_WEIGHTS)}
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    for name in sorted(saved.keys() | before.keys()):
        there, here = (tuple(s[name].shape) if name in s else "absent" for s in (saved, before))
        if there != here:
            raise SolutionFileError(
                f"{path} was saved for another model: {name!r} is {there} in the file, "
                f"but {here} in the model."
            )
    like, points, expected = Network(model).like, tensors["probe.points"], tensors["probe.fields"]
    model.to(points.dtype).load_state_dict(saved)
    # Equal shapes do not make equal models: an activation or an output map may differ.
    precision = torch.finfo(points.dtype).eps
    tolerance = 1e-5 * expected.std(dim=0) + 1000 * precision * expected.abs().amax(dim=0)
    if ((model(points.to(like.device)).cpu() - expected).abs() > tolerance).any():
        model.to(like.dtype).load_state_dict(before)
        raise SolutionFileError(
            f"{path} was saved for another model: with the same weights, this one computes other "
            "values. Build it exactly as it was built for training."
        )
