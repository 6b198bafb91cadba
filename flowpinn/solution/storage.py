"""What a solution file holds, and the checks made when it is read."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from flowpinn.derivatives import MultiIndex
from flowpinn.errors import SolutionFileError
from flowpinn.models.settings import build_model, model_settings
from flowpinn.models.windowed import ModelSource, Windowed, model_for_window
from flowpinn.objective import Network, Verdict
from flowpinn.problem import Problem
from flowpinn.problem.windows import window_problem
from flowpinn.solution.archive import SOLUTION, read_archive, write_archive
from flowpinn.solution.fingerprint import difference, fingerprint
from flowpinn.solution.history import History
from flowpinn.solution.weights import load_weights, weight_tensors


def write_solution(
    path: Path,
    problem: Problem,
    model: nn.Module,
    history: History,
    verdict: Verdict,
    unknowns: Mapping[str, float],
) -> None:
    account, rows = history.to_data()
    description = account | {
        "problem": fingerprint(problem, Network(model), unknowns),
        "models": [
            model_settings(p) for p in (model.parts if isinstance(model, Windowed) else [model])
        ],
        "windows": model.edges if isinstance(model, Windowed) else None,
        "verdict": asdict(verdict),
        "unknowns": dict(unknowns),
    }
    write_archive(path, SOLUTION, description, weight_tensors(problem, model) | {"history": rows})


def read_solution(
    path: Path, problem: Problem, source: ModelSource | None
) -> tuple[nn.Module, History, Verdict, dict[str, float]]:
    version, description, tensors = read_archive(path, SOLUTION)
    if version == 1:
        description = _from_format_1(description)
    if how := difference(description["problem"], problem):
        raise SolutionFileError(f"{path} was saved for another problem: {how}.")
    model = _rebuilt(path, description, problem, source)
    load_weights(path, model, tensors)
    history = History.from_data(description, tensors["history"])
    return model, history, Verdict(**description["verdict"]), description["unknowns"]


def _from_format_1(description: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 had only boxes, and no parameter axes or unknowns."""
    problem = description["problem"] | {"parameters": [], "unknowns": {}, "shape": None}
    return {**description, "problem": problem, "unknowns": {}}


def _rebuilt(
    path: Path, description: Mapping[str, Any], problem: Problem, source: ModelSource | None
) -> nn.Module:
    """A model of the saved structure, whose weights are still to be loaded."""
    settings, edges = description["models"], description["windows"]
    if source is None and None in settings:
        raise SolutionFileError(
            f"{path} holds the weights of a model from fp.methods or with code of your own, and "
            "code is never stored. Build that model again and pass it: "
            "fp.load(path, problem, model)."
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
