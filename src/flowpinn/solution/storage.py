"""What a solution file holds, and the checks made when it is read."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from flowpinn.derivatives import MultiIndex
from flowpinn.errors import SolutionFileError
from flowpinn.geometry import Stream
from flowpinn.models.settings import build_model, model_settings
from flowpinn.models.windowed import ModelSource, Windowed, model_for_window
from flowpinn.objective import Network, Verdict
from flowpinn.problem import Problem
from flowpinn.problem.windows import window_problem
from flowpinn.solution.archive import read_archive, write_archive
from flowpinn.solution.fingerprint import difference, fingerprint
from flowpinn.solution.history import History, Record, StageSummary, StopReason

_WEIGHTS = "model."
_PROBE_POINTS = 32


@torch.no_grad()
def write_solution(
    path: Path, problem: Problem, model: nn.Module, history: History, verdict: Verdict
) -> None:
    points = problem.domain.fixed_points(_PROBE_POINTS, Stream.PROBE).to(Network(model).like)
    description = {
        "problem": fingerprint(problem, Network(model)),
        "models": [
            model_settings(p) for p in (model.parts if isinstance(model, Windowed) else [model])
        ],
        "windows": model.edges if isinstance(model, Windowed) else None,
        "verdict": asdict(verdict),
        "weights": list(history.weights.items()),
        "stages": [asdict(stage) | {"reason": stage.reason.name} for stage in history.stages],
    }
    rows = [
        [r.step, r.seconds, r.training_loss, r.loss, *(r.terms[term] for term in history.weights)]
        for r in history.records
    ]
    tensors = {_WEIGHTS + name: tensor for name, tensor in model.state_dict().items()} | {
        "history": torch.tensor(rows, dtype=torch.float64),
        "probe.points": points,
        "probe.fields": model(points),
    }
    write_archive(path, description, tensors)


def read_solution(
    path: Path, problem: Problem, source: ModelSource | None
) -> tuple[nn.Module, History, Verdict]:
    description, tensors = read_archive(path)
    if how := difference(description["problem"], problem):
        raise SolutionFileError(f"{path} was saved for another problem: {how}.")
    model = _rebuilt(path, description, problem, source)
    _load_weights(path, model, tensors)
    return model, _history(description, tensors["history"]), Verdict(**description["verdict"])


def _rebuilt(
    path: Path, description: Mapping[str, Any], problem: Problem, source: ModelSource | None
) -> nn.Module:
    """A model of the saved structure, whose weights are still to be loaded."""
    settings, edges = description["models"], description["windows"]
    if source is None and None in settings:
        raise SolutionFileError(
            f"{path} holds the weights of a model with code of your own, and code is never "
            "stored. Build that model again and pass it: fp.load(path, problem, model)."
        )
    if isinstance(source, nn.Module) and (edges is None or isinstance(source, Windowed)):
        return source
    if edges is None:
        return build_model(settings[0], problem) if source is None else source(problem)

    def placeholder(points: Tensor, index: MultiIndex) -> Tensor:
        """A window's start only sets its scales, which the file has."""
        return points.new_zeros(len(points), len(problem.fields))

    parts = []
    for at, (start, end) in enumerate(pairwise(edges)):
        window = window_problem(problem, start, end, placeholder if at else None)
        parts.append(model_for_window(source or partial(build_model, settings[at]), window, seed=0))
    return Windowed(problem, edges, parts)


@torch.no_grad()
def _load_weights(path: Path, model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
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


def _history(description: Mapping[str, Any], rows: Tensor) -> History:
    weights = dict(description["weights"])
    records = [
        Record(int(step), seconds, training_loss, loss, dict(zip(weights, terms, strict=True)))
        for step, seconds, training_loss, loss, *terms in rows.tolist()
    ]
    stages = [
        replace(StageSummary(**stage), reason=StopReason[stage["reason"]])
        for stage in description["stages"]
    ]
    return History(weights, records, stages)
