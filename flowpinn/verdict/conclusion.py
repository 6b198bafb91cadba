"""The tests that a model must pass to be converged. The reference takes no part."""

import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import torch

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import Sample, Stream
from flowpinn.problem import Expression, Observed, Problem
from flowpinn.problem.coverage import bare_boundary, first_known_time
from flowpinn.verdict.forgetting import forgotten_share
from flowpinn.verdict.noise import FEWEST
from flowpinn.verdict.outcome import Reason, Verdict
from flowpinn.verdict.readings import TOLERANCE, Readings, scoring_points
from flowpinn.verdict.subject import Subject
from flowpinn.verdict.uncertainty import Uncertainty

# The limits are shares of a field's magnitude, or of an unknown's scale.
_ERROR = 1e-3  # the estimate is good to ten times, so this keeps the true error under 1%
_LOOSEST_ERROR = 1e-2  # a tolerance may relax that limit to here, where the estimate still holds
_DEVIATION = 0.05  # past this, the estimate of the error cannot be trusted
_UNKNOWN_SCATTER = 0.3  # noise may leave more in an unknown, whose standard error says how much
_NEAR_ZERO = 1e-3  # of its scale: a smaller unknown is not held to digits of its own
_PEAK = 300  # times its root mean square, that an error may reach in a small place
_RANGES = 10  # an unknown's guessed scale may be so many times its measured range, and no more


class _Doubt(NamedTuple):
    """A test that failed."""

    reason: Reason
    message: str


def conclude(
    problem: Problem,
    subject: Subject,
    readings: Readings,
    uncertainty: Callable[[], Uncertainty],
    tolerance: float | None = None,
) -> Verdict:
    """Converged means that the residuals are small, fix the solution, and imply little error.

    Args:
        uncertainty: is costly, so it is called at most once, and only if the residuals are small
            or there are unknowns that need standard errors.
        tolerance: a relative error that the estimate must be under as well.
    """
    small = readings.largest <= TOLERANCE
    wanted = small or (bool(problem.unknowns) and math.isfinite(readings.largest))
    found = uncertainty() if wanted else None
    doubts = chain(_missing_conditions(problem, readings), _unexplained_misfit(readings))
    error = deviation = None
    if small and found:
        limit = min(max(_ERROR, tolerance or 0), _LOOSEST_ERROR)
        doubts = chain(
            doubts,
            _forgotten_start(problem, subject, readings),
            _negative_fields(problem, subject, readings, found),
            _loose_unknowns(problem, readings, found, limit),
            _loose_fields(problem, readings, found, limit),
            _over_tolerance(problem, readings, found, tolerance),
        )
        error = max(map(math.hypot, found.steps, found.scatters))
        deviation = max(found.deviations)
    reason, doubt = next(doubts, (Reason.CONVERGED if small else Reason.LARGE_RESIDUAL, ""))
    standard_errors = {
        name: found.unknown_slopes[at] * found.unknown_deviations[at] if found else math.inf
        for at, name in zip(problem.scalar_indices(problem.unknowns), problem.unknowns, strict=True)
    }
    noises = {
        term: reading.noise * reading.constraint.crowding**0.5
        for term, reading in readings.terms.items()
        if reading.noise and isinstance(reading.constraint, Observed)
    }
    return Verdict(
        reason,
        {term: reading.relative for term, reading in readings.terms.items()},
        readings.worst,
        dict(zip(problem.axes, readings.terms[readings.worst].peak.tolist(), strict=True)),
        doubt,
        error,
        standard_errors,
        noises,
        deviation,
        _constants(problem, readings),
        tolerance,
        variations=found.variations if found else None,
    )


def _constants(problem: Problem, readings: Readings) -> list[str]:
    are_constant = (readings.magnitudes > readings.spreads).tolist()
    return [field for field, constant in zip(problem.fields, are_constant, strict=True) if constant]


def _doubt(reason: Reason, **details: Any) -> _Doubt:
    return _Doubt(reason, reason.value.format(**details))


def _missing_conditions(problem: Problem, readings: Readings) -> Iterator[_Doubt]:
    equations = sum(reading.constraint.is_equation for reading in readings.terms.values())
    if equations < len(problem.fields) and not problem.soft:
        yield _doubt(Reason.TOO_FEW_EQUATIONS, equations=equations, fields=len(problem.fields))
    if piece := bare_boundary(problem):
        yield _doubt(Reason.BARE_BOUNDARY, name=piece)


def _unexplained_misfit(readings: Readings) -> Iterator[_Doubt]:
    observed = readings.terms[readings.worst].constraint
    if readings.largest <= TOLERANCE or not isinstance(observed, Observed):
        return
    if observed.series[readings.worst].noise is not None:
        yield _doubt(Reason.MISFIT_OVER_NOISE)
    elif observed.draw_size(0) < FEWEST:
        yield _doubt(Reason.TOO_FEW_ROWS, rows=FEWEST)
    else:
        yield _doubt(Reason.MISFIT_UNLIKE_NOISE)


def _forgotten_start(problem: Problem, subject: Subject, readings: Readings) -> Iterator[_Doubt]:
    if (seen := first_known_time(problem)) is not None:
        precision = max(readings.noise, readings.largest, torch.finfo(subject.like.dtype).eps)
        if forgotten_share(problem, subject, seen, precision) > _DEVIATION:
            yield _doubt(Reason.FORGOTTEN_START, time=seen)


@torch.no_grad()
def _negative_fields(
    problem: Problem, subject: Subject, readings: Readings, found: Uncertainty
) -> Iterator[_Doubt]:
    """Those that should be positive, and are further below zero than their error explains."""
    for at, name in enumerate(problem.fields):
        if name in problem.options and problem.options[name].positive:
            points = problem.domain.fixed_points(scoring_points(problem), Stream.VERDICT)
            state = subject.state(
                Sample.inside(points).to(subject.like), DerivativeSet(len(problem.axes))
            )
            value, row = Expression.of(name, problem.vocabulary).column(state).min(dim=0)
            error = math.hypot(found.steps[at], found.scatters[at]) * readings.magnitudes[at]
            if value < -_PEAK * error:
                place = problem.domain.describe(points[int(row)])
                yield _doubt(Reason.NEGATIVE, name=name, value=value.item(), place=place)


def _loose_unknowns(
    problem: Problem, readings: Readings, found: Uncertainty, limit: float
) -> Iterator[_Doubt]:
    """All is in units of each unknown's weight, whose unit change is its guessed scale.

    Of an unknown function only the level counts, since its other terms may rightly be loose.
    """
    for at, name in zip(problem.scalar_indices(problem.unknowns), problem.unknowns, strict=True):
        if problem.costs and problem.scalars[name].is_at_bound(found.unknown_values[at]):
            continue  # where a cost may well want it
        scale = min(1, _RANGES * found.unknown_ranges[at])
        scatter = found.unknown_scatters[at] * readings.noisy
        loosest = max(_DEVIATION * scale, min(2 * scatter, _UNKNOWN_SCATTER * scale))
        if not found.unknown_deviations[at] <= loosest:
            yield _doubt(Reason.UNDETERMINED_UNKNOWN, name=name)
        slope = found.unknown_slopes[at]  # which is zero once it has run into a bound
        value = abs(found.unknown_values[at]) / slope if slope else math.inf
        size = min(max(value, _NEAR_ZERO * scale), scale)
        if not found.unknown_steps[at] <= max(limit * size, scatter):
            yield _doubt(Reason.UNSETTLED_UNKNOWN, name=name)


def _loose_fields(
    problem: Problem, readings: Readings, found: Uncertainty, limit: float
) -> Iterator[_Doubt]:
    """No limit on the deviation widens with the noise, so worse data never pass more easily."""
    for name, deviation, step, scatter in zip(
        problem.fields, found.deviations, found.steps, found.scatters, strict=True
    ):
        if not deviation <= _DEVIATION:
            amount = f"{deviation:.0%}" if deviation < 1 else "over 100%"
            if readings.noisy:
                reason = Reason.NOISE
            elif readings.largest < _ERROR * _DEVIATION:
                reason = Reason.UNDETERMINED_FIELD
            else:
                reason = Reason.AMPLIFIED
            yield _doubt(reason, name=name, amount=amount)
        # A fit need not be settled much more closely than the noise lets it be known.
        if not step <= max(limit, 2 * scatter * readings.noisy):
            yield _doubt(Reason.LARGE_ERROR, name=name, error=step)


def _over_tolerance(
    problem: Problem, readings: Readings, found: Uncertainty, tolerance: float | None
) -> Iterator[_Doubt]:
    """No solver can remove what noise leaves, so then only the fit's own error counts."""
    for name, step, scatter in zip(problem.fields, found.steps, found.scatters, strict=True):
        error = step if readings.noisy else math.hypot(step, scatter)
        if tolerance is not None and not error <= tolerance:
            yield _doubt(Reason.OVER_TOLERANCE, name=name, error=error, tolerance=tolerance)
