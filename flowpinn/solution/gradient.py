"""The derivative of any result by the coefficients of its problem."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from flowpinn.errors import ProblemError
from flowpinn.objective import Network
from flowpinn.objective.response import response as flow_response
from flowpinn.patches import Patches
from flowpinn.patches.judging import evidence_about
from flowpinn.patches.response import response as patch_response
from flowpinn.problem import Problem
from flowpinn.problem.neighbours import Neighbours
from flowpinn.solution.evaluation import Evaluator, Named, Request, shaped_like
from flowpinn.solution.propagation import propagated


class Responses:
    """How a solution follows some coefficients, by name. Finding that takes one factor."""

    @torch.inference_mode(False)
    def __init__(
        self, problem: Problem, model: nn.Module, scalars: Mapping[str, float], names: Sequence[str]
    ) -> None:
        if problem.soft:
            raise ProblemError(
                "A fit to data or an optimum has no gradient here. Take the difference of two "
                "solves, the second with start=."
            )
        if not names:
            raise ProblemError(
                "This problem has no coefficient. State one as in fp.Problem(…, derived={'k': "
                "0.1}), and let the functions ask for k."
            )
        problem.check_unchanged()
        self._scalars, found = scalars, problem.with_guesses(scalars)
        dtype = Network(model).like.dtype
        self._changes = {name: Neighbours.of(problem, name, dtype) for name in names}
        changes = [*self._changes.values()]
        self._variations = (
            patch_response(evidence_about(found, model), changes)
            if isinstance(model, Patches)
            else flow_response(found, Network.of(found, model), changes)
        )

    def of(self, evaluator: Evaluator, quantity: Named, given: Mapping[str, Any]) -> dict[str, Any]:
        """The total derivative: through the fields and the unknowns, and by its own formula."""
        expression, coordinates, sample = Request.of(evaluator, quantity, given).detached()
        result = evaluator.values(expression, sample)[0]
        moves = propagated(evaluator, self._variations, expression, sample, lambda each: each)

        def under(other: Problem) -> torch.Tensor:
            there = Evaluator(other, evaluator.network, self._scalars)
            return torch.stack([*there.values(there.expression(quantity), sample)[1].values()])

        found = {}
        for at, (name, change) in enumerate(self._changes.items()):
            own = change.slope(under)
            found[name] = shaped_like(
                result, map(coordinates.restore, own + moves[..., at].to(own))
            )
        return found
