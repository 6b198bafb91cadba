"""What a solution file holds, and the checks made when it is read."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from flowpinn.derivatives import MultiIndex
from flowpinn.errors import ConvergenceWarning, SolutionFileError
from flowpinn.geometry import Stream
from flowpinn.models.settings import build_model, model_settings
from flowpinn.models.windowed import ModelSource, Windowed, model_for_window
from flowpinn.objective import Network
from flowpinn.objective.variations import FlowVariations
from flowpinn.patches import Patches
from flowpinn.patches.variations import PatchVariations
from flowpinn.problem import Problem
from flowpinn.problem.windows import window_problem
from flowpinn.solution.archive import SOLUTION, packed, read_archive, unpacked, write_archive
from flowpinn.solution.fingerprint import difference, is_conclusive
from flowpinn.solution.history import History
from flowpinn.solution.judging import judge_model
from flowpinn.solution.migration import migrated
from flowpinn.solution.weights import load_weights, weight_tensors
from flowpinn.verdict import TOLERANCE, Reason, ResidualMonitor, Variations, Verdict

_SURPRISE = 30  # times the saved residual: more than other points or another version can explain
_PATCHES = {"kind": "patches"}  # their settings in a file, since their state has all the rest


class Contents(NamedTuple):
    """What a solution file holds beside the fingerprint of its problem."""

    model: nn.Module
    history: History
    verdict: Verdict
    scalars: Mapping[str, float]


def write_solution(
    path: str | PathLike[str],
    problem: Problem,
    contents: Contents,
    fingerprint: Mapping[str, Any],
    probe: Mapping[str, Tensor],
) -> None:
    model, history, verdict, scalars = contents
    account, rows = history.to_data()
    tensors = {"history": rows}
    description = account | {
        "problem": fingerprint,
        "models": [_settings(p) for p in (model.parts if isinstance(model, Windowed) else [model])],
        "windows": model.edges if isinstance(model, Windowed) else None,
        "verdict": asdict(replace(verdict, variations=None)) | {"reason": verdict.reason.name},
        "unknowns": dict(scalars),
        "spans": {name: law.span for name, law in problem.laws.items()},
        "variations": packed(_data_of(verdict.variations), tensors),
    }
    write_archive(path, SOLUTION, description, tensors | weight_tensors(model, probe))


def _settings(model: nn.Module) -> dict[str, Any] | None:
    return _PATCHES if type(model) is Patches else model_settings(model)


def _built(settings: Mapping[str, Any], problem: Problem) -> nn.Module:
    return Patches(problem) if settings == _PATCHES else build_model(settings, problem)


def read_solution(
    path: Path, problem: Problem, source: ModelSource | None
) -> tuple[Problem, Contents]:
    """The problem with the spans that were found for any unknown functions, and the contents."""
    version, description, tensors = read_archive(path, SOLUTION)
    description = migrated(version, description)
    problem = _spanned(problem, description["spans"])
    if how := difference(description["problem"], problem):
        raise SolutionFileError(f"{path} was saved for another problem: {how}.")
    problem.check_unchanged()
    model = _rebuilt(path, description, problem, source)
    load_weights(path, model, tensors)
    history = History.from_data(description, tensors["history"])
    verdict = Verdict(
        **description["verdict"] | {"reason": Reason[description["verdict"]["reason"]]}
    )
    if data := unpacked(description["variations"], tensors):
        verdict = replace(verdict, variations=_variations(data, model, problem))
    contents = Contents(model, history, verdict, description["unknowns"])
    if verdict.converged and not is_conclusive(description["problem"], problem):
        contents = contents._replace(verdict=_confirmed(path, problem, contents))
    return problem, contents


def _data_of(variations: Variations | None) -> dict[str, Any] | None:
    if variations is None:
        return None
    return variations.to_data() | {
        "shared": [*variations.shared],
        "experiment": variations.experiment,
    }


def _variations(data: Mapping[str, Any], model: nn.Module, problem: Problem) -> Variations:
    variations = (
        PatchVariations.from_data(data, problem)
        if "heads" in data
        else FlowVariations.from_data(data, model, problem)
    )
    return replace(variations, shared=data["shared"], experiment=data["experiment"])


def _spanned(problem: Problem, spans: Mapping[str, Any]) -> Problem:
    laws = {name: law for name, law in problem.laws.items() if spans.get(name)}
    return problem.with_guesses(
        {name: replace(law, span=tuple(map(tuple, spans[name]))) for name, law in laws.items()}
    )


def _confirmed(path: Path, problem: Problem, contents: Contents) -> Verdict:
    """The saved verdict, unless the model plainly fails on this problem.

    An older file cannot tell its problem from one with a narrow source, and its verdict may have
    taken a guessed scale or noisy data on trust. It must still open, but not as converged.
    """
    saved = contents.verdict
    network = Network.of(problem.with_guesses(contents.scalars), contents.model)
    limit = max(TOLERANCE, _SURPRISE * saved.residual)
    # Without data the residuals say it all, and they cost far less than a whole verdict.
    if not problem.observed:
        monitor = ResidualMonitor(problem, network, Stream.VERDICT, seed=0)
        if monitor.read().largest <= limit:
            return saved
    fresh = judge_model(problem, contents.model, contents.scalars, saved.tolerance)
    if fresh.residual <= limit and fresh.reason not in (Reason.NOISE, Reason.FORGOTTEN_START):
        return saved
    warnings.warn(
        f"{path} was saved as converged, but on this problem it is {fresh}. Either it was saved "
        "for a problem that differs in a small place, or it should be solved again.",
        ConvergenceWarning,
        stacklevel=5,
    )
    return fresh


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
    if edges is None:
        if source is None:
            return _built(settings[0], problem)
        model = source if isinstance(source, nn.Module) else source(problem)
        _check_kind(path, settings[0], model)
        return model
    if isinstance(source, Windowed):
        return source
    _check_kind(path, settings[0], source)

    def placeholder(points: Tensor, index: MultiIndex) -> Tensor:
        """A window's start only sets its scales, which the file has."""
        return points.new_zeros(len(points), len(problem.fields))

    parts = []
    for at, (start, end) in enumerate(pairwise(edges)):
        window = window_problem(problem, start, end, placeholder if at else None)
        parts.append(model_for_window(source or partial(_built, settings[at]), window, seed=0))
    return Windowed(problem, edges, parts)


def _check_kind(path: Path, settings: Mapping[str, Any] | None, model: object) -> None:
    """Raise if patches are offered for the weights of a flow, or a network for patches."""
    if settings is None or not isinstance(model, nn.Module):
        return
    if (settings == _PATCHES) != isinstance(model, Patches):
        saved = "patches" if settings == _PATCHES else "a flow"
        raise SolutionFileError(
            f"{path} was saved for another model: it holds {saved}, not the weights of this "
            f"{type(model).__name__}. Leave out the model: fp.load(path, problem)."
        )
