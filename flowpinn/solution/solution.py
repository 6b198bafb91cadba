"""A trained model with its problem, its history and its verdict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flowpinn.arguments import one_of
from flowpinn.atomic import file_path
from flowpinn.errors import ProblemError
from flowpinn.geometry import Stream
from flowpinn.geometry.domain import FACE_TOLERANCE
from flowpinn.models import HardConstraints
from flowpinn.models.windowed import ModelSource
from flowpinn.objective import Network
from flowpinn.patches import Patches
from flowpinn.patches.model import cells_to_data
from flowpinn.problem import Problem, first_non_finite
from flowpinn.solution.evaluation import Coordinates, evaluate, field_values
from flowpinn.solution.export import on_grid, write_grid
from flowpinn.solution.fingerprint import fingerprint
from flowpinn.solution.history import History
from flowpinn.solution.judging import judge_model
from flowpinn.solution.storage import Contents, read_solution, write_solution
from flowpinn.solution.weights import fits_probe, take_probe
from flowpinn.verdict import Verdict

_SCORING_POINTS = 2**14
_STAGES_SHOWN = 12


@dataclass(frozen=True)
class Errors:
    """The relative errors of one field.

    ‖u - u*‖ / ‖u*‖ in the L2, L1 and maximum norms, for a reference u*.

    Where u* is zero throughout, they are absolute: the error's root mean square, mean and peak.
    """

    l2: float
    l1: float
    max: float

    @staticmethod
    def between(predicted: Tensor | np.ndarray, exact: Tensor | np.ndarray) -> "Errors":
        predicted, exact = torch.as_tensor(predicted).ravel(), torch.as_tensor(exact).ravel()
        miss, scale = predicted - exact, exact if exact.any() else torch.ones_like(exact)
        return Errors(*((miss.norm(p) / scale.norm(p)).item() for p in (2, 1, float("inf"))))


class Solution:
    """A model with the problem that it was trained on, its history and its verdict.

    It evaluates `model` as it stands, so it follows further training. It belongs to the problem as
    that was solved, whatever becomes of the variables that the problem's functions read.
    """

    def __init__(
        self,
        problem: Problem,
        model: nn.Module,
        history: History,
        verdict: Verdict,
        unknowns: Mapping[str, float] = MappingProxyType({}),
    ) -> None:
        self._unknowns = dict(unknowns)
        self.problem, self.model, self.history = problem, model, history
        self._fingerprint = fingerprint(problem, Network(model), unknowns)
        self._note(verdict)

    def _note(self, verdict: Verdict) -> None:
        """Keep a verdict with the state that it is about."""
        self._verdict, self._judged = verdict, self._weights()
        calls_back = self.problem.interfaces or any(map(_calls_back, self.model.modules()))
        self._probe = take_probe(self.problem, self.model) if calls_back else None

    def _weights(self) -> list[Tensor]:
        """A copy of all that training changes, which for patches includes their cells."""
        tensors: list[Tensor] = list(self.model.parameters())
        for part in self.model.modules():
            if isinstance(part, Patches):
                tensors += cells_to_data(part.cells).values()
        return [tensor.detach().to("cpu", copy=True) for tensor in tensors]

    def _is_as_judged(self) -> bool:
        weights = self._weights()
        return len(weights) == len(self._judged) and all(map(torch.equal, weights, self._judged))

    def _network(self) -> Network:
        """The model, which must still be the function that it was."""
        if self._probe and not fits_probe(self.model, self._probe):
            self.problem.check_unchanged()
        return Network(self.model)

    @property
    def unknowns(self) -> dict[str, float]:
        """The value found for each unknown, in the user's units."""
        return dict(self._unknowns)

    @property
    def standard_errors(self) -> dict[str, float]:
        """The standard error of each unknown, from the inverse Gauss-Newton matrix."""
        return dict(self.verdict.standard_errors)

    @property
    def verdict(self) -> Verdict:
        """The residuals on fresh points, found anew if the model's weights have changed."""
        if not self._is_as_judged():
            self.problem.check_unchanged()
            tolerance = self._verdict.tolerance
            self._note(judge_model(self.problem, self.model, self._unknowns, tolerance))
        return self._verdict

    @property
    def converged(self) -> bool:
        """Whether every condition holds on fresh points; see `verdict` for the figures."""
        return self.verdict.converged

    def __call__(self, /, *, extrapolate: bool = False, **coordinates: Any) -> dict[str, Any]:
        """Each field at coordinates that broadcast: tensors for tensors, otherwise NumPy arrays.

        Outside the domain the fields are NaN, unless `extrapolate`.
        """
        network = self._network()
        given = Coordinates(self.problem, coordinates, network.like, extrapolate)
        values = field_values(self.problem, network, given.within())
        return {field: given.restore(column) for field, column in values.items()}

    def evaluate(
        self, function: Callable[..., Any], /, *, extrapolate: bool = False, **coordinates: Any
    ) -> Any:
        """Any function of coordinates, fields and derivatives, such as `lambda u_x: -k * u_x`."""
        network = self._network()
        given = Coordinates(self.problem, coordinates, network.like, extrapolate)
        return evaluate(self.problem, network, self._unknowns, function, given)

    def errors(self, /, **fixed: float) -> dict[str, Errors]:
        """Relative errors by field, on 16,384 Sobol points that no training uses.

        Fixing coordinates, as in `errors(t=1)`, gives the errors on that section.
        """
        domain, network = self.problem.domain, self._network()
        points = domain.fixed_points(_SCORING_POINTS, Stream.SCORING)
        for axis, value in fixed.items():
            points[:, domain.axes.index(one_of("A coordinate", axis, domain.axes))] = value
        if fixed:  # a section may cross a hole
            points = points[domain.contains(points, FACE_TOLERANCE)]
        if not len(points):
            raise ProblemError(f"The section at {fixed} misses {domain}. Choose one through it.")
        predicted = field_values(self.problem, network, points.to(network.like))
        errors = {}
        for field, exact in self.problem.reference_values(points).items():
            if found := first_non_finite(exact, points, domain):
                raise ProblemError(f"The reference for {field} must be finite, but it is {found}.")
            errors[field] = Errors.between(predicted[field].cpu(), exact)
        return errors

    def _anywhere(self, /, **coordinates: Any) -> dict[str, Any]:
        """For a grid, which has already tested its nodes against the domain."""
        return self(extrapolate=True, **coordinates)

    def grid(self, /, **nodes: Any) -> dict[str, Any]:
        """Coordinates and fields on a grid, as NumPy arrays that are NaN outside the domain."""
        return on_grid(self.problem.domain, self._anywhere, nodes)

    def export(self, path: str | PathLike[str], /, **nodes: Any) -> None:
        """Write that grid for NumPy (.npz) or for ParaView (.vtu, .vtk, or .pvd in time)."""
        write_grid(path, self.problem.domain, self._anywhere, nodes)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, which `fp.load` reads back."""
        contents = Contents(self.model, self.history, self.verdict, self._unknowns)
        probe = self._probe or take_probe(self.problem, self.model)
        write_solution(path, contents, self._fingerprint, probe)

    def __repr__(self) -> str:
        title = f"Solution for {', '.join(self.problem.fields)} on {self.problem.domain}"
        errors = self.standard_errors
        found = [f"{name} = {v:.6g} ± {errors[name]:.2g}" for name, v in self._unknowns.items()]
        found += [f"noise of {term!r} = {noise:.2g}" for term, noise in self.verdict.noise.items()]
        stages = list(map(str, self.history.stages))
        if len(stages) > _STAGES_SHOWN:
            half = _STAGES_SHOWN // 2
            stages[half:-half] = [f"… {len(stages) - 2 * half} more, in history.stages"]
        lines = [title, self.verdict, *found, *self.problem.observed, *stages]
        return "\n  ".join(map(str, lines))


def _calls_back(part: nn.Module) -> bool:
    """Whether this part of a model calls the problem's functions whenever it is evaluated."""
    return isinstance(part, HardConstraints) or (isinstance(part, Patches) and part.calls_back)


@torch.inference_mode(False)
def load(path: str | PathLike[str], problem: Problem, model: ModelSource | None = None) -> Solution:
    """Read a saved solution of `problem`.

    A built-in model is rebuilt, on the CPU. For one with code of your own, pass it as `model`;
    it receives the saved weights and their precision. `Patches` receive the saved cells too.
    """
    return Solution(problem, *read_solution(file_path(path), problem, model))
