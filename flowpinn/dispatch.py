"""Choosing a model for one problem, and handing it to that model's solver."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from types import MappingProxyType
from typing import Any

import torch
from torch import nn

from flowpinn.adaptive import Options, adapt
from flowpinn.models.windowed import ModelSource
from flowpinn.patches import Patches, suit_patches
from flowpinn.problem import Problem
from flowpinn.problem.fields import Fields
from flowpinn.problem.holding import guessed_model
from flowpinn.problem.viscosity import shock_advice
from flowpinn.solution import History, Solution
from flowpinn.solution.journal import holds_flows
from flowpinn.solution.start import model_of
from flowpinn.training import Stage, best_saved_state, train
from flowpinn.training.given_weights import Weights
from flowpinn.verdict import Reason


@dataclass(frozen=True, kw_only=True)
class Dispatch:
    """The arguments of `solve` beside the problem, the model and the start, already checked."""

    options: Options
    stages: Stage | Sequence[Stage] | None
    edges: Sequence[float] | None
    through: Sequence[Problem]
    weights: Weights | None
    device: torch.device | str | None
    dtype: torch.dtype | None

    def solve(
        self,
        problem: Problem,
        model: ModelSource | None,
        start: Solution | None,
        guesses: Mapping[str, float] = MappingProxyType({}),
    ) -> Solution:
        """With these first `guesses` of some scalars, in place of the problem's."""
        if self.edges is None and callable(model) and not isinstance(model, nn.Module):
            model = model(problem)
        options, checkpoint = self.options, self.options.checkpoint
        for_flows = {"stages": self.stages, "windows": self.edges, "weights": self.weights}
        precision = {"dtype": None if self.dtype == torch.float64 else self.dtype}
        if (patches := _patches(problem, model, for_flows | precision)) is None:
            return _advised(self._train(problem.with_guesses(guesses), model, start))
        patches.to(self.device, torch.float64)
        fields, stated = _beginning(problem, patches, start, checkpoint)
        solution = adapt(problem, patches, fields, {**stated, **guesses}, self.through, options)
        is_default = all(each is None for each in (model, start, checkpoint))
        if is_default and _is_lost_in_logarithms(solution):
            solution = _better(solution, _from_plain_fields(problem, options, self.device))
        return _advised(solution)

    def go_on(self, problem: Problem, model: nn.Module, guesses: Mapping[str, float]) -> Solution:
        """Solve again in place, with a model that has nearly solved this problem."""
        if isinstance(model, Patches):
            return _advised(adapt(problem, model, model, guesses, (), self.options))
        return _advised(self._train(problem.with_guesses(guesses), model, None, is_near=True))

    def _train(
        self,
        problem: Problem,
        model: ModelSource | None,
        start: Solution | None,
        is_near: bool = False,
    ) -> Solution:
        own = {name: each for name, each in vars(self).items() if name != "options"}
        return train(problem, model, start=start, is_near=is_near, **own, **vars(self.options))


def _patches(problem: Problem, model: object, for_flows: Mapping[str, object]) -> Patches | None:
    """The patches to solve with: the user's, or the default wherever nothing calls for a flow."""
    named = [name for name, value in for_flows.items() if value is not None]
    if model is None:
        return Patches(problem) if not named and suit_patches(problem) else None
    if not isinstance(model, Patches):
        return None
    if named:
        raise ValueError(
            f"Patches have a solver of their own, in float64, which takes no {named[0]}. Leave "
            "that out, or train a flow such as fp.ResPINN(problem), which can take start=solution."
        )
    model.check_built_for(problem)
    return model


def _beginning(
    problem: Problem, model: Patches, start: Solution | None, checkpoint: str | PathLike[str] | None
) -> tuple[nn.Module | None, Mapping[str, float]]:
    """The fields and the unknowns from which patches begin."""
    if checkpoint is not None and holds_flows(checkpoint):
        return best_saved_state(checkpoint, problem) or (None, problem.vocabulary.guesses)
    if start is not None:
        return model_of(start, problem), problem.vocabulary.guesses
    is_constant = len(model.cells) == 1 and not model.heads[..., 1:].any()
    return guessed_model(problem) if is_constant else model, problem.vocabulary.guesses


def _is_lost_in_logarithms(solution: Solution) -> bool:
    has_failed = not (solution.converged or solution.history.cut_short)
    return has_failed and bool(solution.problem.vocabulary.logarithmic)


def _from_plain_fields(problem: Problem, options: Options, device: Any) -> Solution:
    """Newton's method lowers a logarithm by one at each step, however linear the problem is."""
    plain = replace(problem, fields=Fields.of(problem.fields).settled(()))
    patches = [Patches(each).to(device) for each in (plain, problem)]
    first = adapt(plain, patches[0], *_beginning(plain, patches[0], None, None), (), options)
    return adapt(problem, patches[1], *_beginning(problem, patches[1], first, None), (), options)


def _better(first: Solution, second: Solution) -> Solution:
    """The second, unless it has not converged and has the worse estimate. It has both histories."""
    errors = [
        math.inf if each.verdict.error is None else each.verdict.error for each in (first, second)
    ]
    best = second if second.converged or errors[1] <= errors[0] else first
    histories = (
        each.history if each is best else each.history.marked(kept=False)
        for each in (first, second)
    )
    best.history = History.joined(list(histories))
    return best


def _advised(solution: Solution) -> Solution:
    """With a word on shocks in its verdict, if one may be why it has failed."""
    problem, verdict = solution.problem, solution.verdict
    is_open = verdict.reason in (Reason.LARGE_RESIDUAL, Reason.UNFINISHED, Reason.AMPLIFIED)
    if not (is_open and (advice := shock_advice(problem, isinstance(solution.model, Patches)))):
        return solution
    verdict = replace(verdict, doubt="; ".join(filter(None, [verdict.doubt, advice])))
    return Solution(problem, solution.model, solution.history, verdict, solution.scalars)
