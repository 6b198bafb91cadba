"""A model's weights as stored tensors, with enough of its values to recognise it by."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from flowpinn.errors import SolutionFileError
from flowpinn.geometry import Stream
from flowpinn.objective import Network
from flowpinn.patches import Patches
from flowpinn.patches.model import OPTIONAL_STATE
from flowpinn.problem import Problem

_WEIGHTS = "model."
_PROBE_POINTS = 32


@torch.no_grad()
def take_probe(problem: Problem, model: nn.Module) -> dict[str, Tensor]:
    """The model's values at some points. Equal weights do not make equal models, since an
    activation or an output map may differ."""
    points = problem.domain.fixed_points(_PROBE_POINTS, Stream.PROBE).to(Network(model).like)
    return {"probe.points": points.cpu(), "probe.fields": model(points).cpu()}


@torch.no_grad()
def fits_probe(model: nn.Module, probe: Mapping[str, Tensor]) -> bool:
    points, expected = probe["probe.points"], probe["probe.fields"]
    precision = torch.finfo(points.dtype).eps
    tolerance = 1e-5 * expected.std(dim=0) + 1000 * precision * expected.abs().amax(dim=0)
    return not ((model(points.to(Network(model).like)).cpu() - expected).abs() > tolerance).any()


def weight_tensors(model: nn.Module, probe: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {_WEIGHTS + name: tensor for name, tensor in model.state_dict().items()} | dict(probe)


@torch.no_grad()
def load_weights(path: Path, model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load in the saved precision, or leave the model as it was."""
    saved = {n.removeprefix(_WEIGHTS): t for n, t in tensors.items() if n.startswith(_WEIGHTS)}
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    for name in sorted((saved.keys() | before.keys()) - _resizable(model, saved)):
        there, here = (tuple(s[name].shape) if name in s else "absent" for s in (saved, before))
        if there != here:
            raise SolutionFileError(
                f"{path} was saved for another model: {name!r} is {there} in the file, "
                f"but {here} in the model."
            )
    precision = Network(model).like.dtype
    model.to(tensors["probe.points"].dtype).load_state_dict(saved)
    if not fits_probe(model, tensors):
        model.to(precision).load_state_dict(before)
        raise SolutionFileError(
            f"{path} was saved for another model: with the same weights, this one computes other "
            "values. Build it exactly as it was built for training."
        )


def _resizable(model: nn.Module, saved: Mapping[str, Tensor]) -> set[str]:
    """The names in the state of patches, which take any number of cells and of features."""
    names = set()
    for place, part in model.named_modules():
        prefix = place and place + "."
        if isinstance(part, Patches) and part.can_load(saved, prefix):
            names |= {prefix + name for name in (*part.state_dict(), *OPTIONAL_STATE)}
    return names
