"""Standard deviations and random draws of any quantity, to first order in the noise."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import as_listed, whole_number
from flowpinn.errors import ProblemError
from flowpinn.problem import Expression
from flowpinn.solution.evaluation import (
    MAX_POINTS,
    Evaluator,
    Named,
    Request,
    inner_names,
    shaped_like,
)
from flowpinn.solution.propagation import propagated
from flowpinn.verdict import Variations


@dataclass(frozen=True)
class Bands:
    """Each method takes one quantity, or None for a dict of all that the coordinates determine."""

    evaluator: Evaluator
    variations: Variations

    def std(self, quantity: Named | None, given: Mapping[str, Any]) -> Any:
        if quantity is None:
            return {name: self.std(name, given) for name in self._names(given)}
        request = Request.of(self.evaluator, quantity, given).detached()
        result, values = self.evaluator.values(request.expression, request.sample)
        sizes = self._propagated(request, lambda changes: changes.norm(dim=2))
        parts = (size.to(v) + 0 * v for size, v in zip(sizes, values.values(), strict=True))
        return shaped_like(result, map(request.coordinates.restore, parts))

    def samples(
        self, count: int, quantity: Named | None, seed: int, given: Mapping[str, Any]
    ) -> Any:
        count, problem = whole_number("count", count, most=MAX_POINTS), self.evaluator.problem
        if quantity is None:
            found = {name: self.samples(count, name, seed, given) for name in self._names(given)}
            return found | {n: self.samples(count, n, seed, {}) for n in problem.vocabulary.numbers}
        request = Request.of(self.evaluator, quantity, given).detached()
        if count * max(len(request.sample.points), self.variations.count) > MAX_POINTS:
            raise ProblemError(
                f"{count:,} samples at {len(request.sample.points):,} points are too many at once. "
                "Take some at a time, with a seed for each."
            )
        draws = self._draws(count, whole_number("seed", seed, least=0))
        result, values = self.evaluator.values(request.expression, request.sample)
        moves = self._propagated(request, lambda changes: changes @ draws.T)
        parts = (v + move.T.to(v) for move, v in zip(moves, values.values(), strict=True))
        return shaped_like(result, map(request.coordinates.restore, parts))

    def _draws(self, count: int, seed: int) -> Tensor:
        """`(count, K)`, which move what is shared alike in every experiment that shares it."""

        def normal(key: int, size: int) -> Tensor:
            return torch.from_numpy(np.random.default_rng([seed, key]).normal(size=(count, size)))

        variations, problem = self.variations, self.evaluator.problem
        draws = normal(variations.experiment, variations.count)
        if variations.shared:
            rows = variations.unknowns[problem.scalar_indices(variations.shared)]
            basis, triangle = torch.linalg.qr(rows.T)
            basis = basis * triangle.diagonal().sign()
            alike = torch.cat(
                [normal(crc32(name.encode()), 1) for name in variations.shared], dim=1
            )
            draws += (alike - draws @ basis) @ basis.T
        return draws

    def _propagated(self, request: Request, reduce: Any) -> Tensor:
        expression, _, sample = request
        return propagated(self.evaluator, self.variations, expression, sample, reduce)

    def _names(self, given: Mapping[str, Any]) -> list[str]:
        problem, vocabulary = self.evaluator.problem, self.evaluator.problem.vocabulary
        known = {at for at, a in enumerate(problem.axes) if a in {as_listed(g, [a]) for g in given}}
        names = [*problem.fields, *inner_names(problem)]
        needs = (vocabulary.axes_of(Expression.of(n, vocabulary).symbols.values()) for n in names)
        found = [name for name, axes in zip(names, needs, strict=True) if axes <= known]
        # With none, the first field's own error says which coordinates are lacking.
        return found or ([] if vocabulary.numbers and not given else names[:1])
