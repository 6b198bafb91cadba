"""The best state in the checkpoint of a flow's default solve, for another solver to go on from."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn

from flowpinn.errors import SolutionFileError
from flowpinn.geometry import Stream
from flowpinn.models import Model
from flowpinn.models.unknowns import Unknowns
from flowpinn.objective import Network
from flowpinn.problem import Problem
from flowpinn.solution.weights import load_weights
from flowpinn.training.checkpoint import Checkpoint
from flowpinn.training.defaults import default_model
from flowpinn.training.migration import is_chosen_window, unsaved_unknown_scales
from flowpinn.verdict import ResidualMonitor

_DEFAULT_SOLVE = {"windows": None, "default stages": True, "weights": None}
_ACTIVATIONS = ("sine", "tanh")  # released versions tried both, and the file does not say which


def best_saved_state(
    path: str | PathLike[str], problem: Problem
) -> tuple[nn.Module, dict[str, float]] | None:
    """The model and the unknowns of the run on the whole domain that has the smallest residuals.

    Returns None if there is no such file yet. The file is never changed.

    Raises:
        SolutionFileError: if it is the checkpoint of another problem, or of a solve with stages,
            windows, weights or a model that is unlike the default.
    """
    checkpoint = Checkpoint(path, problem, _DEFAULT_SOLVE, easier=None, writes=False)
    runs, states = checkpoint.runs, []
    guesses = [dict(problem.vocabulary.guesses)]
    for at, run in runs.items():
        if is_chosen_window(run, runs):
            continue
        model = _best_model(checkpoint.path, problem, run)
        # A run's unknowns count from the first guesses or from what some earlier run found. The
        # file does not say which, but the residuals do. An easier problem's unknowns are its own.
        is_easier = at < checkpoint.easier_runs
        readings = guesses[:1] if is_easier else [_unknowns(problem, g, run) for g in guesses]
        scored = [(_residual(problem, model, values), model, values) for values in readings]
        states.append(min(scored, key=lambda state: state[0]))
        if states[-1][2] not in guesses:
            guesses.append(states[-1][2])
    return min(states, key=lambda state: state[0])[1:] if states else None


def _best_model(path: Path, problem: Problem, run: Mapping[str, Any]) -> Model:
    head = run["model"].get("model.head.weight")
    width = None if head is None else head.shape[-1]
    for activation in _ACTIVATIONS:
        model = default_model(problem, 0, width, activation=activation, breaks=problem.breaks)
        try:
            load_weights(path, model, run["model"])
        except SolutionFileError:
            if activation == _ACTIVATIONS[-1]:
                raise
        else:
            break
    network = Network(model)
    network.assign(run["referee"]["best"][1][: network.size])
    return model


def _unknowns(
    problem: Problem, guesses: Mapping[str, float], run: Mapping[str, Any]
) -> dict[str, float]:
    """The best values of a run, if it began from these guesses."""
    if not guesses:
        return {}
    guessed = problem.with_guesses(guesses)
    unknowns = Unknowns(guessed)
    unknowns.scales = run.get("unknown scales") or unsaved_unknown_scales(guessed)
    values = unknowns.at(run["referee"]["best"][1][-len(guesses) :].double())
    return dict(zip(unknowns.names, values.tolist(), strict=True))


def _residual(problem: Problem, model: Model, unknowns: Mapping[str, float]) -> float:
    network = Network.of(problem.with_guesses(unknowns), model)
    return ResidualMonitor(problem, network, Stream.HELD_OUT, seed=0).read().largest
