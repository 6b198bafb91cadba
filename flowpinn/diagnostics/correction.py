"""The error of any model without a reference, found by correcting it on patches."""

import math
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flowpinn.arguments import one_of, positive_number
from flowpinn.diagnostics.drawing import name_line
from flowpinn.diagnostics.subject import MAX_GIGABYTES, Points, Subject, to_array
from flowpinn.errors import ConvergenceWarning
from flowpinn.geometry import MARGIN, Stream
from flowpinn.models.ode_flow import without_adjoint
from flowpinn.objective import Network
from flowpinn.patches import Patches, obstacle_to_patches
from flowpinn.plot import canvas
from flowpinn.plot.sections import section
from flowpinn.problem import Problem, rms
from flowpinn.solution import History, Solution, StopReason
from flowpinn.solution.evaluation import Evaluator
from flowpinn.solution.solution import ERROR_POINTS
from flowpinn.solve import solve
from flowpinn.verdict import Reason, ResidualMonitor, Verdict

_FIRST = 1e-3  # the tolerance of the first correction, which is cheap and does for a poor model
_TIGHTEST = 1e-12  # patches reach no smaller error in float64
# Of the difference found: the estimated error that a correction may have, and the one that the next
# aims at. An estimate can be a few times too low, and the map must still be within a factor of 2.
_ENOUGH, _AIM = 0.1, 0.02
_MOST_ROUNDS = 4  # each gains a factor of 50 or more, and most gain all that is needed
_ESTIMATED = (Reason.CONVERGED, Reason.OVER_TOLERANCE)  # the verdicts whose error can be trusted


@dataclass(frozen=True)
class ErrorMap:
    """A model's error, taken as its difference from a more accurate solution on patches.

    Attributes:
        points: `(N, axes)`.
        errors: by field, the model less the correction at those points, `(N,)`.
        l2: by field, the norm of those over that of the correction, as in `solution.errors()`.
        uncertainty: by field, the correction's own estimated error on the same scale, with what
            noise in the data leaves open. It is infinite if the correction did not converge.
        unknowns: the model's value of each unknown, less the correction's.
        doubt: why these figures cannot be trusted, or "" if they can.
        correction: the solution on patches, for the problem without its reference.
    """

    points: np.ndarray
    errors: dict[str, np.ndarray]
    l2: dict[str, float]
    uncertainty: dict[str, float]
    unknowns: dict[str, float]
    doubt: str
    correction: Solution
    _model: nn.Module = field(repr=False)
    _scalars: Mapping[str, float] = field(repr=False)

    @property
    def converged(self) -> bool:
        """Whether the correction converged, to an error well under the one that it found."""
        return not self.doubt

    def __str__(self) -> str:
        found = ", ".join(f"{error:.1e} in {name}" for name, error in self.l2.items())
        if self.converged:
            return f"The relative L2 error is {found}"
        return f"NOT converged: {self.doubt}. The relative L2 difference is {found}"

    def plot(self, ax: Any = None, label: str = "", name: str | None = None) -> Any:
        """Draw one field's signed error over the domain: a line on one axis, and colours on two.

        It draws on `ax` or on new Axes, and returns them. `label` names the model in the figure.
        `name` is the field, by default the first.
        """
        name = one_of("name", name or next(iter(self.errors)), self.errors)
        cut, problem = section(self.correction, {}, most_free=2), self.correction.problem
        values = cut.predicted[name].copy()
        inside = ~np.isnan(values)
        nodes = torch.from_numpy(np.stack(np.meshgrid(*cut.free.values()), axis=-1)[inside])
        values[inside] = (
            to_array(_values(problem, self._model, self._scalars, nodes)[name]) - values[inside]
        )
        ax = canvas.new_axes(scale=1.3, aspect=cut.aspect) if ax is None else ax
        size = f"relative L2 {self.l2[name]:.1e}" if self.converged else "NOT converged"
        if len(cut.free) == 1:
            name_line(ax, ax.plot(*cut.free.values(), values)[0], label, size)
            canvas.label(ax, *cut.free, f"error of {name}")
            return ax
        peak = np.abs(np.ma.masked_invalid(values)).max() or 1
        style = {"cmap": "coolwarm", "vmin": -peak, "vmax": peak, "rasterized": True}
        ax.pcolormesh(*cut.free.values(), values, **style)
        if cut.aspect:
            ax.set_aspect("equal")
        canvas.colour_bar(ax)
        canvas.label(ax, *cut.free)
        title = ", ".join(filter(None, [label, f"error of {name}", size]))
        ax.set_title(title, fontsize="medium", **canvas.PLAIN)
        return ax


def error_map(
    problem: Problem,
    model: nn.Module | Solution,
    points: Points = ERROR_POINTS,
    *,
    seconds: float | None = None,
    max_gigabytes: float = MAX_GIGABYTES,
) -> ErrorMap:
    """Find the error of any model on a problem that patches take. No reference is ever read.

    The problem is solved on patches, starting from the model, until their estimated error is under
    a tenth of their difference from it. Of several solutions, that finds the one near the model.

    Args:
        problem: the model's problem.
        model: a module, or a solution, whose unknowns are then corrected too. It is left as it is.
        points: a count of Sobol points, or an array `(N, axes)`.
        seconds: a budget of wall time for the correction.
        max_gigabytes: a request that would need more memory is refused.

    Warns:
        ConvergenceWarning: if the correction cannot be trusted that far.
    """
    allowed = math.inf if seconds is None else positive_number("seconds", seconds)
    deadline = time.perf_counter() + allowed
    stated = model.unknowns if isinstance(model, Solution) else {}
    subject = _subject(problem, model, points, max_gigabytes)
    problem, module = replace(problem, reference=None), subject.network.module
    places = _checked_points(subject)
    problem = problem.with_guesses({n: stated[n] for n in problem.laws if n in stated})
    found = model.scalars if isinstance(model, Solution) else {}
    scalars = {name: found.get(name, u.guess) for name, u in problem.scalars.items()}
    values = _values(problem, module, scalars, places)

    start = Solution(problem, module, History({}), Verdict.unfinished("it was passed"), scalars)
    best, tolerance = None, _FIRST
    for _ in range(_MOST_ROUNDS):
        latest = _Comparison(_corrected(problem, start, tolerance, deadline), places, values)
        if best is not None and not latest.error < best.error:
            break
        best, start, tighter = latest, latest.correction, max(_AIM * latest.gap, _TIGHTEST)
        is_stopped = start.history.stop_reason is StopReason.INTERRUPTED
        # One that missed its tolerance would miss a tighter one too.
        can_go_on = start.converged and tighter < tolerance and time.perf_counter() < deadline
        if not latest.doubt or is_stopped or not can_go_on:
            break
        tolerance = tighter

    assert best is not None
    if best.doubt:
        message = f"The error map cannot be trusted: {best.doubt}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return ErrorMap(
        to_array(places),
        dict(zip(problem.fields, to_array(best.errors.T), strict=True)),
        dict(zip(problem.fields, best.l2.tolist(), strict=True)),
        dict(zip(problem.fields, best.uncertainty.tolist(), strict=True)),
        {
            n: found[n] - value
            for n, value in best.correction.scalars.items()
            if n in found.keys() & problem.vocabulary.numbers
        },
        best.doubt,
        best.correction,
        module,
        scalars,
    )


class _Comparison:
    """A model's `values` at some points, beside those of one correction.

    Attributes:
        error: the correction's estimated error, over the sizes that its verdict gives the fields.
        gap: over the same sizes, the least difference that any field has from the model.
    """

    def __init__(self, correction: Solution, points: Tensor, values: Mapping[str, Tensor]) -> None:
        problem, verdict, self.correction = correction.problem, correction.verdict, correction
        ours, theirs = (
            torch.stack(list(each.values()), dim=1)
            for each in (_values(problem, correction.model, correction.scalars, points), values)
        )
        self.errors, self.error, sizes = theirs - ours, math.inf, ours.new_ones(ours.shape[1])
        if verdict.reason in _ESTIMATED and verdict.error is not None:
            network = Network.of(problem.with_guesses(correction.scalars), correction.model)
            sizes = ResidualMonitor(problem, network, Stream.VERDICT, seed=0).read().magnitudes
            self.error, sizes = verdict.error, sizes.where(sizes > 0, 1)
        norms, differences = rms(ours, dim=0), rms(self.errors, dim=0)
        # A field that the correction cannot tell from zero has absolute errors.
        norms = norms.where(norms > (self.error if self.error < 1 else 0) * sizes, 1)
        self.l2, self.uncertainty = differences / norms, self.error * sizes / norms
        gaps = (differences / sizes).nan_to_num(math.inf)
        self.gap, self._nearest = gaps.min().item(), int(gaps.argmin())

    @property
    def doubt(self) -> str:
        if self.error == math.inf:
            verdict = str(self.correction.verdict).removeprefix("NOT converged: ")
            return f"the correction on patches did not converge ({verdict})"
        if self.error <= _ENOUGH * self.gap:
            return ""
        name, own = self.correction.problem.fields[self._nearest], self.uncertainty[self._nearest]
        if self.correction.verdict.noise:
            return (
                f"noise in the data leaves {name} uncertain by about {own:.0e}, which is not well "
                "under the model's difference from the best fit"
            )
        return (
            f"the correction's own error in {name}, about {own:.0e}, is not well under its "
            "difference from the model"
        )


def _subject(
    problem: Problem, model: nn.Module | Solution, points: Points, limit: float
) -> Subject:
    """The model frozen, since only its values matter and its gradients need no checks."""
    module = model.model if isinstance(model, Solution) else model
    if isinstance(module, nn.Module):
        module = without_adjoint(module).requires_grad_(False)
    if isinstance(problem, Problem) and (obstacle := obstacle_to_patches(problem)):
        raise ValueError(
            f"An error map is found on patches. {obstacle} For an estimate of the error's size, "
            "see solution.verdict.error."
        )
    return Subject(problem, module, points, limit)


def _checked_points(subject: Subject) -> Tensor:
    """The points in float64, after any rounding to the model's precision."""
    domain = subject.problem.domain
    subject.require(6 * subject.count * len(subject.problem.fields), "The errors")
    points = subject.points().cpu().double()
    if len(outside := points[~domain.contains(points, MARGIN)]):
        raise ValueError(
            f"points must lie in {domain}, but {domain.describe(outside[0])} does not."
        )
    return points


def _values(
    problem: Problem, module: nn.Module, scalars: Mapping[str, float], points: Tensor
) -> dict[str, Tensor]:
    """A field is zero where it does not exist, and so has no error there."""
    network = Network(module)
    values = Evaluator(problem, network, scalars).fields(points.to(network.like))
    for at, home in problem.context.homes.items():
        name = problem.fields[at]
        values[name] = values[name].where(home.holds(points).to(network.like.device), 0)
    return {name: column.cpu().double() for name, column in values.items()}


def _corrected(problem: Problem, start: Solution, tolerance: float, deadline: float) -> Solution:
    # However late it is, a solve takes one step and says where it got to.
    left = None if deadline == math.inf else max(deadline - time.perf_counter(), 1e-9)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return solve(problem, Patches, tolerance=tolerance, start=start, seconds=left)
