"""Scoring weights on points that no stage trains on, and keeping the best."""

import math
import time
from typing import Any

import torch

from flowpinn.errors import IntegrationError, ProblemError
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.objective import Batch, Objective
from flowpinn.problem import first_non_finite
from flowpinn.solution import History, Record
from flowpinn.verdict.readings import scoring_points

_BOUNDARY_POINTS = 512


class Validator:
    """Holds the held-out points, the best weights so far, and the history.

    A `lenient` one scores equations by (mean |r|)² in place of mean(r²).
    """

    def __init__(
        self, objective: Objective, seed: int, started: float, lenient: bool = False
    ) -> None:
        self._objective, self._started = objective, started
        self._powers = {term: 2 for terms in objective.terms.values() for term in terms}
        if lenient:
            self._powers |= dict.fromkeys(objective.equation_terms, 1)
        sampler = Sampler(random_stream(Stream.HELD_OUT, seed))
        self._batch = objective.draw(scoring_points(objective.problem), _BOUNDARY_POINTS, sampler)
        self._best: tuple[float, torch.Tensor | None] = (math.inf, None)
        self.history = History(objective.weights)
        self.first_loss = self.score(0, math.nan)
        if not math.isfinite(self.first_loss):
            raise ProblemError(f"Before training, {self.fault(self._batch)}.")

    @property
    def best_loss(self) -> float:
        return self._best[0]

    @torch.no_grad()
    def score(self, step: int, training_loss: float) -> float:
        """Record and return the held-out loss of the present weights."""
        weights = self._objective.weights
        try:
            residuals = self._objective.residuals(self._objective.condensed(self._batch.samples))
            terms = {
                term: (residuals[term].abs().pow(p).mean() ** (2 / p)).item()
                for term, p in self._powers.items()
            }
        except IntegrationError:
            terms = dict.fromkeys(weights, math.nan)
        loss = sum((weights[term] ** 2 * square for term, square in terms.items()), 0.0)
        if loss < self.best_loss and self._objective.network.size:
            self._best = (loss, self._objective.network.weights())
        seconds = time.perf_counter() - self._started
        self.history.records.append(Record(step, seconds, training_loss, loss, terms))
        return loss

    def state(self) -> dict[str, Any]:
        return {"best": self._best, "history": self.history.to_data()}

    def restore(self, state: dict[str, Any]) -> None:
        self._best, self.history = state["best"], History.from_data(*state["history"])
        self.first_loss = self.history.records[0].loss
        # The clock goes on from where it stopped.
        self._started = min(self._started, time.perf_counter() - self.history.records[-1].seconds)

    def restore_best(self) -> None:
        if self._best[1] is not None:
            self._objective.network.assign(self._best[1])

    @torch.no_grad()
    def fault(self, batch: Batch) -> str:
        """Say which term is not finite and where, on a batch or on the held-out points."""
        for constraint, sample in [*batch.samples.items(), *self._batch.samples.items()]:
            for term, residual in self._objective.residuals({constraint: sample}).items():
                if found := first_non_finite(residual, sample.points, constraint.domain):
                    return f"the residual of {term!r} is {found}"
        return "the loss is far too large"
