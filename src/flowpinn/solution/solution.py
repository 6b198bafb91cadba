"""A trained model with its problem, its history and its verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from flowpinn.arguments import one_of
from flowpinn.errors import ProblemError
from flowpinn.geometry import Stream
from flowpinn.models.windowed import ModelSource
from flowpinn.objective import Network, Verdict, judge
from flowpinn.problem import Problem, first_non_finite
from flowpinn.solution.evaluation import Coordinates, evaluate, field_values
from flowpinn.solution.history import History
from flowpinn.solution.storage import read_solution, write_solution

_SCORING_POINTS = 2**14


@dataclass(frozen=True)
class Errors:
    """‖u - u*‖ / ‖u*‖ in the L2, L1 and maximum norms, for a reference u*.

    Where u* is zero throughout, they are absolute: the error's root mean square, mean and peak.
    """

    l2: float
    l1: float
    max: float


class Solution:
    """What `solve` returns. It evaluates `model` as it stands, so it follows further training."""

    def __init__(
        self, problem: Problem, model: nn.Module, history: History, verdict: Verdict
    ) -> None:
        self.problem, self.model, self.history = problem, model, history
        self._verdict, self._judged = verdict, self._weights()

    def _weights(self) -> list[Tensor]:
        return [parameter.detach().to("cpu", copy=True) for parameter in self.model.parameters()]

    @property
    def verdict(self) -> Verdict:
        """The residuals on fresh points, found anew if the model's weights have changed."""
        weights = self._weights()
        if len(weights) != len(self._judged) or not all(map(torch.equal, weights, self._judged)):
            self._verdict, self._judged = judge(self.problem, Network(self.model)), weights
        return self._verdict

    @property
    def converged(self) -> bool:
        """Whether every condition holds on fresh points; see `verdict` for the figures."""
        return self.verdict.converged

    def __call__(self, /, **coordinates: Any) -> dict[str, Any]:
        """Each field at coordinates that broadcast: tensors for tensors, otherwise NumPy arrays."""
        network = Network(self.model)
        given = Coordinates(self.problem, coordinates, network.like)
        values = field_values(self.problem, network, given.points)
        return {field: given.restore(column) for field, column in values.items()}

    def evaluate(self, function: Callable[..., Any], /, **coordinates: Any) -> Any:
        """Any function of coordinates, fields and derivatives, such as `lambda u_x: -k * u_x`."""
        return evaluate(self.problem, Network(self.model), function, coordinates)

    def errors(self, /, **fixed: float) -> dict[str, Errors]:
        """Relative errors by field, on 16,384 Sobol points that no training uses.

        Fixing coordinates, as in `errors(t=1)`, gives the errors on that section.
        """
        domain, network = self.problem.domain, Network(self.model)
        points = domain.fixed_points(_SCORING_POINTS, Stream.SCORING)
        for axis, value in fixed.items():
            points[:, domain.axes.index(one_of("A coordinate", axis, domain.axes))] = value
        predicted = field_values(self.problem, network, points.to(network.like))
        errors = {}
        for field, exact in self.problem.reference_values(points).items():
            if found := first_non_finite(exact, points, domain):
                raise ProblemError(f"The reference for {field} must be finite, but it is {found}.")
            miss = predicted[field].cpu() - exact
            scale = exact if exact.any() else torch.ones_like(exact)
            ratios = ((miss.norm(p) / scale.norm(p)).item() for p in (2, 1, float("inf")))
            errors[field] = Errors(*ratios)
        return errors

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, which `fp.load` reads back."""
        write_solution(Path(path), self.problem, self.model, self.history, self.verdict)

    def __repr__(self) -> str:
        title = f"Solution for {', '.join(self.problem.fields)} on {self.problem.domain}"
        return "\n  ".join(map(str, [title, self.verdict, *self.history.stages]))


def load(path: str | PathLike[str], problem: Problem, model: ModelSource | None = None) -> Solution:
    """Read a saved solution of `problem`.

    A built-in model is rebuilt, on the CPU. For one with code of your own, pass it as `model`;
    it receives the saved weights and their precision.
    """
    return Solution(problem, *read_solution(Path(path), problem, model))
