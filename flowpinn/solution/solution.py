"""A trained model with its problem, its history and its verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from types import MappingProxyType
from typing import Any, Never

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
from flowpinn.problem import Problem, UnknownFunction, first_non_finite
from flowpinn.problem.context import Names
from flowpinn.problem.expression import titled
from flowpinn.problem.neighbours import coefficients_of
from flowpinn.solution.bands import Bands
from flowpinn.solution.evaluation import Coordinates, Evaluator, Named, evaluate, inner_names
from flowpinn.solution.export import on_grid, write_grid
from flowpinn.solution.fingerprint import fingerprint
from flowpinn.solution.gradient import Responses
from flowpinn.solution.grid import Evaluate
from flowpinn.solution.history import History
from flowpinn.solution.integration import integrate
from flowpinn.solution.judging import judge_model
from flowpinn.solution.program import is_program, write_program
from flowpinn.solution.storage import Contents, read_solution, write_solution
from flowpinn.solution.weights import fits_probe, take_probe
from flowpinn.verdict import Variations, Verdict

ERROR_POINTS = 2**14
"""The number of points on which a solution's true errors are measured."""

_STAGES_SHOWN = 12


@dataclass(frozen=True)
class Errors:
    """The relative errors ‖u - u*‖ / ‖u*‖ of one field u against a reference u*.

    Where u* is zero throughout, they are absolute: the error's root mean square, mean and peak.

    Attributes:
        l2: the error in the L2 norm.
        l1: the error in the L1 norm.
        max: the error in the maximum norm.
    """

    l2: float
    l1: float
    max: float

    @staticmethod
    def between(predicted: Tensor | np.ndarray, exact: Tensor | np.ndarray) -> "Errors":
        """The errors of some values against exact ones at the same points."""
        predicted, exact = torch.as_tensor(predicted).ravel(), torch.as_tensor(exact).ravel()
        miss, scale = predicted - exact, exact if exact.any() else torch.ones_like(exact)
        return Errors(*((miss.norm(p) / scale.norm(p)).item() for p in (2, 1, float("inf"))))


class Solution:
    """The result of a solve: a model with its problem, its history and a verdict on its accuracy.

    Call it with coordinates to get the fields, as in `solution(t=1, x=xs)["u"]`. It evaluates
    `model` as that stands, so it follows further training. It belongs to the problem as that was
    solved, whatever becomes of the variables that the problem's functions read.

    Attributes:
        problem: the problem that was solved.
        model: the module from points `(N, axes)` to `(N, fields)`. For a positive field it may give
            the logarithm, and under a point source it leaves out the singular part.
        history: the scores by step, and a summary of each stage.
    """

    def __init__(
        self,
        problem: Problem,
        model: nn.Module,
        history: History,
        verdict: Verdict,
        scalars: Mapping[str, float] = MappingProxyType({}),
    ) -> None:
        self._scalars = dict(scalars)
        self.problem, self.model, self.history = problem, model, history
        self._fingerprint = fingerprint(problem, Network(model), scalars)
        self._note(verdict)

    def _note(self, verdict: Verdict) -> None:
        """Keep a verdict with the state that it is about."""
        self._verdict, self._judged = verdict, self._weights()
        self._responses: dict[tuple[str, ...], Responses] = {}
        calls_back = (
            self.problem.interfaces
            or self.problem.partition
            or any(map(_calls_back, self.model.modules()))
        )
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

    def _evaluator(self) -> Evaluator:
        """The model, which must still be the function that it was."""
        if self._probe and not fits_probe(self.model, self._probe):
            self.problem.check_unchanged()
        # Listing a flow's weights would take a quarter of the time of evaluating one point.
        return Evaluator(self.problem, Network(self.model, only=()), self._scalars)

    def _variations(self) -> Variations:
        problem = self.problem
        if not (problem.observed or problem.unknowns):
            raise ProblemError(
                "This problem has no data, so no noise leaves anything uncertain. The estimate of "
                "its error is solution.verdict.error."
            )
        if self.verdict.variations is None and self._verdict.error is not None:  # an older file
            fresh = judge_model(problem, self.model, self._scalars, self._verdict.tolerance)
            self._verdict = replace(self._verdict, variations=fresh.variations)
        if self._verdict.variations is None:
            raise ProblemError(
                f"This solution is too far off to have a band. It is {self._verdict}."
            )
        return self._verdict.variations

    @property
    def scalars(self) -> dict[str, float]:
        """Every number that was found: the unknowns, with each function as its coefficients.

        Those of an unknown function k are called "k", "k[1]", "k[2]" and so on.
        """
        return dict(self._scalars)

    @property
    def unknowns(self) -> dict[str, Any]:
        """The value that was found for each unknown, by name and in the problem's own units.

        That of an `Unknown` is a float. That of an `UnknownFunction` can be called with its
        arguments, in order or by name.
        """
        found: dict[str, Any] = {name: self._scalars[name] for name in self.problem.unknowns}
        for name, stated in self.problem.unknowns.items():
            if isinstance(stated, UnknownFunction):
                names, variations = [*stated.scalars(name)], self.verdict.variations
                law = stated.law.with_coefficients([self._scalars[each] for each in names])
                indices = self.problem.scalar_indices(names)
                rows = None if variations is None else variations.unknowns[indices]
                found[name] = replace(law, variations=rows)
        return found

    @property
    def standard_errors(self) -> dict[str, Any]:
        """The standard error of each unknown, from the inverse Gauss-Newton matrix.

        That of an unknown function is a function of the same arguments. A solution that is too far
        off to have standard errors has infinite ones.
        """
        laws = {name: each.std for name, each in self.unknowns.items() if callable(each)}
        return {**self.verdict.standard_errors, **laws}

    @property
    def covariance(self) -> np.ndarray:
        """The covariance matrix of the unknown numbers, in their order in `unknowns`.

        Unknown functions have no rows in it.

        Raises:
            ProblemError: if there are no data or unknowns, or the solution is too far off.
        """
        indices = self.problem.scalar_indices(self.problem.vocabulary.numbers)
        rows = self._variations().unknowns[indices]
        return (rows @ rows.T).numpy()

    @property
    def verdict(self) -> Verdict:
        """Whether to trust the solution and why, with its residuals and its estimated error.

        It comes from points that were not fitted, and never from the reference. It is found anew if
        the model's weights have changed.
        """
        if not self._is_as_judged():
            self.problem.check_unchanged()
            tolerance = self._verdict.tolerance
            self._note(judge_model(self.problem, self.model, self._scalars, tolerance))
        return self._verdict

    @property
    def converged(self) -> bool:
        """Whether the solution has passed every test of its `verdict`, which has the figures."""
        return self.verdict.converged

    def __call__(
        self, /, *unnamed: Never, extrapolate: bool = False, **coordinates: Any
    ) -> dict[str, Any]:
        """Evaluate the fields, as in `solution(t=0.5, x=np.linspace(0, 1, 50))`.

        Args:
            extrapolate: whether to give the model's values outside the domain, in place of NaN.
            **coordinates: a number, a list, an array or a tensor for each axis. They broadcast, so
                a column and a row make a grid.

        Returns:
            A dict with each field in the shape of the coordinates. It holds tensors if any
            coordinate is one, and otherwise NumPy arrays.
        """
        if unnamed:
            named = ", ".join(f"{axis}=..." for axis in self.problem.axes)
            raise TypeError(f"Give each coordinate by its name, as in solution({named}).")
        evaluator = self._evaluator()
        given = Coordinates(self.problem, coordinates, evaluator.network.like, extrapolate)
        values = evaluator.fields(given.within())
        return {field: given.restore(column) for field, column in values.items()}

    def evaluate(self, function: Named, /, *, extrapolate: bool = False, **coordinates: Any) -> Any:
        """Evaluate a derivative, a derived quantity or any function of the names.

        Args:
            function: a name in quotes, a function of the names such as `lambda u_x: -k * u_x`, or
                an `Integral` or `At`.
            extrapolate: whether to give the model's values outside the domain, in place of NaN.
            **coordinates: as for calling the solution. Those on which the quantity does not depend,
                as an integral may not, can be left out.

        Returns:
            Its values in the shape of the coordinates, or a tuple or a dict of such arrays if the
            function returns one.
        """
        return evaluate(self._evaluator(), function, coordinates, extrapolate)

    def std(self, quantity: Named | None = None, /, **coordinates: Any) -> Any:
        """The standard deviation that the noise in the data leaves in a quantity, to first order.

        Args:
            quantity: anything that `evaluate` takes. By default, all the fields and derived
                quantities that need no other coordinates than those given.
            **coordinates: as for `evaluate`.

        Returns:
            An array like that of `evaluate`, or without a quantity, a dict of them by name.

        Raises:
            ProblemError: if there are no data or unknowns, or the solution is too far off.
        """
        return Bands(self._evaluator(), self._variations()).std(quantity, coordinates)

    def samples(
        self, count: int, quantity: Named | None = None, /, *, seed: int = 0, **coordinates: Any
    ) -> Any:
        """Random draws of a quantity, from the normal distribution that `std` describes.

        Args:
            count: how many draws to take.
            quantity: as for `std`. Without one, the dict has draws of the unknown numbers too.
            seed: decides the draws. Under one seed and count, those of all quantities and places
                belong together.
            **coordinates: as for `evaluate`.

        Returns:
            What `std` would, with a new first axis of length `count` on each array.
        """
        bands = Bands(self._evaluator(), self._variations())
        return bands.samples(count, quantity, seed, coordinates)

    def gradient(
        self, quantity: Named, /, by: str | Sequence[str] | None = None, **coordinates: Any
    ) -> Any:
        """The derivative of a result by coefficients of the problem, without another solve.

        A coefficient is a plain number among the problem's `derived`. The fields and any unknowns
        follow it as they would in another solve.

        Args:
            quantity: anything that `evaluate` takes.
            by: the name of a coefficient, or a list of them. By default, all of them.
            **coordinates: as for `evaluate`.

        Returns:
            For one name, an array like that of `evaluate`. Otherwise a dict of them by coefficient.

        Raises:
            ProblemError: for a fit to data, an optimum, a shock, or a flow in time windows.
        """
        if self.verdict.viscosity is not None:
            raise ProblemError("A shock has no gradient. Add a viscosity to the flux yourself.")
        listed = coefficients_of(self.problem) if by is None else by
        names = (listed,) if isinstance(listed, str) else tuple(listed)
        if names not in self._responses:
            self._responses = {names: Responses(self.problem, self.model, self._scalars, names)}
        found = self._responses[names].of(self._evaluator(), quantity, coordinates)
        return found[by] if isinstance(by, str) else found

    def integrate(
        self,
        function: Named,
        /,
        on: Names | None = None,
        *,
        inside: Names | None = None,
        **fixed: float,
    ) -> Any:
        """Integrate a quantity over every axis that is not fixed, as in `integrate("u", t=1)`.

        Args:
            function: a name in quotes, or a function of the names.
            on: a boundary or a list of them, to integrate over in place of the interior.
            inside: the name of the part of a shape to keep to, or a list of them.
            **fixed: a number for each coordinate that is not to be integrated over.

        Returns:
            A float, or a tuple or a dict of floats if the function returns one.
        """
        return integrate(self._evaluator(), function, on, inside, fixed)

    def errors(self, /, **fixed: float) -> dict[str, Errors]:
        """The true errors against the problem's reference, on 16,384 points that no training uses.

        Args:
            **fixed: a number for some coordinates, as in `errors(t=1)`, for the errors on that
                section.

        Returns:
            For each field that the reference gives, its relative errors `l2`, `l1` and `max`.

        Raises:
            ProblemError: if the problem has no reference. `verdict.error` is an estimate that needs
                none.
        """
        domain, evaluator = self.problem.domain, self._evaluator()
        points = domain.fixed_points(ERROR_POINTS, Stream.SCORING)
        for axis, value in fixed.items():
            points[:, domain.axes.index(one_of("A coordinate", axis, domain.axes))] = value
        if fixed:  # a section may cross a hole
            points = points[domain.contains(points, FACE_TOLERANCE)]
        if not len(points):
            raise ProblemError(f"The section at {fixed} misses {domain}. Choose one through it.")
        predicted = evaluator.fields(points.to(evaluator.network.like))
        errors = {}
        for field, exact in self.problem.reference_values(points).items():
            home = self.problem.context.homes.get(self.problem.fields.index(field))
            own = slice(None) if home is None else home.holds(points)
            if found := first_non_finite(exact[own], points[own], domain):
                raise ProblemError(f"The reference for {field} must be finite, but it is {found}.")
            errors[field] = Errors.between(predicted[field].cpu()[own], exact[own])
        return errors

    def at_nodes(self, quantities: Mapping[str, Named], /, **coordinates: Any) -> dict[str, Any]:
        """The fields and some other quantities, at points that are known to lie in the domain.

        Grids and figures use it, since it does not test the points again.

        Args:
            quantities: by the title to give it, anything that `evaluate` takes. The parts of a
                tuple or a dict are called "title_0", "title_key" and so on.
            **coordinates: as for calling the solution.
        """
        found = self(extrapolate=True, **coordinates)
        for label, quantity in quantities.items():
            found |= titled(label, self.evaluate(quantity, extrapolate=True, **coordinates))
        return found

    def _gridded(self, given: Mapping[str, Any]) -> tuple[Evaluate, dict[str, Any]]:
        """What a grid shows, and the arguments that are its nodes."""
        problem = self.problem
        added = {name: each for name, each in given.items() if callable(each)}
        if taken := added.keys() & {*problem.axes, *problem.fields}:
            raise ProblemError(
                f"{min(taken)!r} names an axis or a field. Give the function another name."
            )
        shown: dict[str, Named] = {name: name for name in inner_names(problem)}
        return partial(self.at_nodes, shown | added), {a: given[a] for a in given if a not in added}

    def grid(self, /, **nodes: Any) -> dict[str, Any]:
        """The coordinates, the fields and the derived quantities on a regular grid.

        Args:
            **nodes: for an axis, an int for so many even nodes, the nodes themselves, or a float
                for one coordinate. By default, space and time are spread evenly and a parameter is
                at its middle. Any other keyword with a function of the names, such as
                `flux=lambda u_x: -u_x`, adds that quantity.

        Returns:
            A dict of NumPy arrays of one shape, with a dimension for each axis that is not fixed.
            All but the coordinates are NaN outside the domain.
        """
        return on_grid(self.problem.domain, *self._gridded(nodes))

    def export(self, path: str | PathLike[str], /, **nodes: Any) -> None:
        """Write the solution for other programs, as a grid or as a program of its own.

        Args:
            path: the file, whose suffix chooses the format. A grid is written for NumPy (.npz) or
                for ParaView (.vtu or .vtk for one time, and .pvd for a series). A .pt2 or .onnx
                file gets a program from `(N, axes)` to `(N, fields)`, which runs without flowpinn.
            **nodes: as for `grid`, and none for a program. With `mesh=`, a file or a `meshio.Mesh`,
                ParaView gets those cells in place of a grid's.

        Raises:
            ExportError: if no program computes the fields.
        """
        if is_program(path):
            return write_program(path, self._evaluator(), nodes)
        return write_grid(path, self.problem.domain, *self._gridded(nodes))

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, which `fp.load` reads back.

        It holds the weights, the unknowns, the history, the verdict and a fingerprint of the
        problem, but no code.
        """
        contents = Contents(self.model, self.history, self.verdict, self._scalars)
        probe = self._probe or take_probe(self.problem, self.model)
        write_solution(path, self.problem, contents, self._fingerprint, probe)

    def __repr__(self) -> str:
        title = f"Solution for {', '.join(self.problem.fields)} on {self.problem.domain}"
        errors = self.standard_errors
        found = [
            f"{name} = {each}"
            if callable(each)
            else f"{name} = {each:.6g}" + f" ± {errors[name]:.2g}" * (not self.problem.costs)
            for name, each in self.unknowns.items()
        ]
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
    """Read a solution that `Solution.save` has written.

    Args:
        path: the file.
        problem: the problem that was solved, stated again, since a file holds no code.
        model: needed only for a model from `fp.methods` or with code of your own, as a module or a
            function that builds one. It receives the saved weights and their precision, and
            `Patches` the saved cells too. By default, the model is rebuilt on the CPU.

    Raises:
        SolutionFileError: if the file is damaged or too new, or was saved for another problem or
            model.
    """
    problem, contents = read_solution(file_path(path), problem, model)
    return Solution(problem, *contents)
