"""From variations of a solution to those of any function of it."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry import Sample
from flowpinn.problem import Constraint, Expression
from flowpinn.problem.constraints import Evaluated
from flowpinn.problem.spread import Spread, dependences
from flowpinn.solution.evaluation import Evaluator
from flowpinn.verdict import Variations

_CHUNK = 8192  # points at a time, each of which has a row of all variations


def propagated(
    evaluator: Evaluator,
    variations: Variations,
    expression: Expression,
    sample: Sample,
    reduce: Callable[[Tensor], Tensor],
) -> Tensor:
    """What `reduce` makes of the variations `(parts, n, K)` of an expression, joined over n."""
    quantity = Evaluated("", evaluator.problem.domain, (), expression)
    return torch.cat([*map(reduce, effects(evaluator, variations, quantity, sample))], dim=1)


def effects(
    evaluator: Evaluator, variations: Variations, constraint: Constraint, sample: Sample
) -> Iterator[Tensor]:
    """The variations `(terms, n, K)` of a constraint's residuals, for some rows at a time."""
    streams, has_remotes = constraint.derivative_set, bool(constraint.remotes)
    for state in evaluator.states(sample, streams, has_remotes, _CHUNK):
        partials = torch.stack([each.partials for each in constraint.linearise(state).values()])
        found = variations.moves(state.sample, streams, partials.nan_to_num(0))
        if constraint.has_unknowns:
            slopes = torch.stack([*constraint.unknown_slopes(state).values()])
            found += slopes.cpu().double() @ variations.unknowns
        for each in dependences(constraint, state):
            sums = torch.from_numpy(each.matrix(partial(_pulled, variations)))
            found += each.slopes.cpu().double()[..., None] * sums[each.spread.rows.cpu()]
        yield found


def _pulled(variations: Variations, spread: Spread, partials: Tensor) -> np.ndarray:
    """The variations `(M, K)` of a spread's sums, given the slopes of its terms by the fields."""
    streams, count = spread.remote.derivative_set, len(spread.nodes.points)
    total = np.zeros((spread.count, variations.count))
    for stream, field in partials.any(dim=1).nonzero().tolist():
        pick = partials.new_zeros(1, len(streams), count, partials.shape[2])
        pick[0, stream, :, field] = 1
        gathering = spread.gathering(partials[stream, :, field], spread.picks, count)
        total += gathering @ variations.moves(spread.nodes, streams, pick)[0].numpy()
    return total
