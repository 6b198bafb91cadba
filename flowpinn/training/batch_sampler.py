"""The points and weights that each step of a stage trains on."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry import Sample, Sampler
from flowpinn.objective import Batch, Objective, Samples
from flowpinn.objective.objective import MOST_ROWS_AT_ONCE
from flowpinn.problem import Constraint, Observations, Soft
from flowpinn.training.stage import Stage
from flowpinn.training.weighting import Memory, StepView
from flowpinn.transfer import to_device


def shares_points(earlier: Stage, later: Stage, objective: Objective) -> bool:
    """Whether a stage goes on with the points and point weights of the one before."""
    return (
        later.point_rule is not None
        and type(earlier.point_rule) is type(later.point_rule)
        and earlier.sampler == later.sampler
        and earlier.point_counts(objective) == later.point_counts(objective)
    )


class BatchSampler:
    """Draws a stage's pool of points, deals it into mini-batches, and applies the weighting."""

    def __init__(
        self,
        objective: Objective,
        stage: Stage,
        rng: np.random.Generator,
        before: "BatchSampler | None",
    ) -> None:
        self._objective, self._stage, self._rng = objective, stage, rng
        self._pool: Samples = {}
        self._deals: list[dict[Constraint, Tensor]] = []
        self._memories: dict[str, Memory] = {rule.name: {} for rule in stage.rules}
        if before is None:
            return
        same_points = shares_points(before._stage, stage, objective)
        if same_points:
            self._pool = before._pool
        for rule in stage.rules:
            if rule.weighs != "points" or same_points:
                self._memories[rule.name] = before._memories.get(rule.name, {})

    def batch(self, step: int) -> Batch:
        """The batch for steps 1, 2, …: the same object for as long as the loss is the same."""
        stage, every = self._stage, self._stage.redraw_every
        redraw = not self._pool or (every is not None and (step - 1) % every == 0)
        if redraw:
            self._pool, self._deals = self._draw(step), []
        varies = (stage.rules or stage.batches > 1) and not stage.needs_fixed_loss
        if step == 1 or redraw or varies:
            self._batch = self._weighted(step, self._deal())
        return self._batch

    def state(self) -> dict[str, Any]:
        return {
            "pool": {c.name: vars(sample) for c, sample in self._pool.items()},
            "deals": [{c.name: rows for c, rows in deal.items()} for deal in self._deals],
            "memories": self._memories,
            "emphasis": self._batch.row_weights,
        }

    def restore(self, state: dict[str, Any]) -> Batch:
        """Take up a `state`, and return the batch that stands until the next is due."""
        like, named = self._objective.network.like, {c.name: c for c in self._objective.terms}

        def moved(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
            return {key: tensor.to(like.device) for key, tensor in tensors.items()}

        self._pool = {
            c: (Observations if isinstance(c, Soft) else Sample)(**moved(state["pool"][name]))
            for name, c in named.items()
        }
        self._deals = [{named[n]: rows for n, rows in moved(d).items()} for d in state["deals"]]
        self._memories = {rule: moved(memory) for rule, memory in state["memories"].items()}
        self._batch = Batch(self._pool, moved(state["emphasis"]))
        return self._batch

    def _draw(self, step: int) -> Samples:
        stage, objective = self._stage, self._objective
        sampler = Sampler(self._rng, stage.sampler, shifted=step > 1)
        pool = dict(objective.draw(*stage.point_counts(objective), sampler).samples)
        # With data alone, only fresh rows keep a model from missing a front within the groups.
        is_regression = not (objective.equation_terms or objective.problem.unknowns)
        if stage.condenses and stage.redraw_every == 1 and not is_regression:
            pool = dict(objective.condensed(pool))
        if stage.resampling is not None:
            for equation in (c for c in pool if c.is_equation):
                old = self._pool.get(equation, pool[equation])
                pool[equation] = stage.resampling.redraw(objective, equation, old, sampler)
        return pool

    def _deal(self) -> dict[Constraint, Tensor]:
        """The rows of the next mini-batch. Each pass over the pool is shuffled anew."""
        count = self._stage.batches
        if count > 1 and not self._deals:
            shuffled = {
                c: to_device(self._rng.permutation(len(sample.points)), sample.points, torch.int64)
                for c, sample in self._pool.items()
                if c.is_equation
            }
            self._deals = [
                {c: rows[at::count] for c, rows in shuffled.items()} for at in range(count)
            ]
        return self._deals.pop() if self._deals else {}

    def _weighted(self, step: int, rows: dict[Constraint, Tensor]) -> Batch:
        stage = self._stage
        samples = {c: sample[rows[c]] if c in rows else sample for c, sample in self._pool.items()}
        # A step can reuse the rules' graph if that is of its own loss, and small enough to keep.
        is_whole = (
            self._objective.communicator.size == 1 and self._objective.network.sequence is None
        )
        is_reusable = is_whole and all(len(s.points) <= MOST_ROWS_AT_ONCE for s in samples.values())
        view = StepView(
            self._objective,
            step,
            self._pool,
            samples,
            rows,
            self._rng,
            stage.refresh_every,
            stage.needs_fixed_loss,
            {} if stage.evaluates_once and is_reusable else None,
        )
        row_weights: dict[str, Tensor] = {}
        for rule in stage.rules:
            for term, factor in rule.row_weights(view, self._memories[rule.name]).items():
                row_weights[term] = row_weights.get(term, 1) * factor
        return Batch(samples, row_weights, view.lent)
