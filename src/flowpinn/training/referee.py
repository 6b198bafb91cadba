"""Scoring weights on points that no stage trains on, and keeping the best."""

import math
import time

import torch

from flowpinn.errors import IntegrationError, ProblemError
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.objective import Batch, Objective
from flowpinn.problem import first_non_finite
from flowpinn.solution import History, Record

_INTERIOR_POINTS, _BOUNDARY_POINTS = 4096, 512


class Referee:
    """Holds the held-out points, the best weights so far, and the history."""

    def __init__(self, objective: Objective, seed: int, started: float) -> None:
        self._objective, self._started = objective, started
        sampler = Sampler(random_stream(Stream.HELD_OUT, seed))
        self._batch = objective.draw(_INTERIOR_POINTS, _BOUNDARY_POINTS, sampler)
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
            residuals = self._objective.residuals(self._batch.samples)
            terms = {term: residual.square().mean().item() for term, residual in residuals.items()}
        except IntegrationError:
            terms = dict.fromkeys(weights, math.nan)
        loss = sum((weights[term] ** 2 * square for term, square in terms.items()), 0.0)
        if loss < self.best_loss and self._objective.network.size:
            self._best = (loss, self._objective.network.weights())
        seconds = time.perf_counter() - self._started
        self.history.records.append(Record(step, seconds, training_loss, loss, terms))
        return loss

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
