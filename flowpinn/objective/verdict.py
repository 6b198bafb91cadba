"""The tests that a model must pass to be converged. The reference takes no part."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import torch

from flowpinn.geometry import Stream
from flowpinn.objective.forgetting import first_known_time, forgotten_share
from flowpinn.objective.network import Network
from flowpinn.objective.noise import FEWEST
from flowpinn.objective.outcome import Reason, Verdict
from flowpinn.objective.readings import TOLERANCE, Readings, ResidualMonitor
from flowpinn.objective.sensitivity import Sensitivity
from flowpinn.problem import Observed, Problem
from flowpinn.problem.coverage import bare_boundary

# The limits are shares of a field's magnitude, or of an unknown's scale.
_ERROR = 1e-3  # the estimate is good to ten times, so this keeps the true error under 1%
_DEVIATION = 0.05  # past this, the estimate of the error cannot be trusted
_UNKNOWN_SCATTER = 0.3  # noise may leave more in an unknown, whose standard error says how much
_NEAR_ZERO = 1e-3  # of its scale: a smaller unknown is not held to digits of its own
_RANGES = 10  # an unknown's guessed scale may be so many times its measured range, and no more


class _Doubt(NamedTuple):
    """A test that failed."""

    reason: Reason
    message: str


def judge(problem: Problem, network: Network, seed: int = 0) -> Verdict:
    """Converged means that the residuals are small, fix the solution, and imply little error."""
    return judge_after(None, problem, network, seed)[0]


@torch.inference_mode(False)
def judge_after(
    before: Sensitivity | None, problem: Problem, network: Network, seed: int
) -> tuple[Verdict, Sensitivity | None]:
    """The verdict on a window of time, and the sensitivity that it hands to the next."""
    readings = ResidualMonitor(problem, network, Stream.VERDICT, seed).read()
    small = readings.largest <= TOLERANCE
    wanted = small or (bool(problem.unknowns) and math.isfinite(readings.largest))
    sensitivity = Sensitivity(problem, network, readings, seed, before) if wanted else None
    doubts = chain(_missing_conditions(problem, readings), _unexplained_misfit(readings))
    error = deviation = None
    if small and sensitivity:
        doubts = chain(
            doubts,
            _forgotten_start(problem, network, readings),
            _loose_unknowns(network, readings, sensitivity),
            _loose_fields(problem, readings, sensitivity),
        )
        error = max(map(math.hypot, sensitivity.steps, sensitivity.scatters))
        deviation = max(sensitivity.deviations)
    reason, doubt = next(doubts, (Reason.CONVERGED if small else Reason.LARGE_RESIDUAL, ""))
    standard_errors = dict.fromkeys(problem.unknowns, math.inf)
    if sensitivity and network.unknowns:
        slopes, deviations = network.unknowns.slopes().tolist(), sensitivity.unknown_deviations
        for name, slope, of_weight in zip(problem.unknowns, slopes, deviations, strict=True):
            standard_errors[name] = slope * of_weight
    verdict = Verdict(
        reason,
        {term: reading.relative for term, reading in readings.terms.items()},
        readings.worst,
        dict(zip(problem.axes, readings.terms[readings.worst].peak.tolist(), strict=True)),
        doubt,
        error,
        standard_errors,
        {term: reading.noise for term, reading in readings.terms.items() if reading.noise},
        deviation,
        _constants(problem, readings),
    )
    return verdict, sensitivity


def _constants(problem: Problem, readings: Readings) -> list[str]:
    are_constant = (readings.magnitudes > readings.spreads).tolist()
    return [field for field, constant in zip(problem.fields, are_constant, strict=True) if constant]


def _doubt(reason: Reason, **details: Any) -> _Doubt:
    return _Doubt(reason, reason.value.format(**details))


def _missing_conditions(problem: Problem, readings: Readings) -> Iterator[_Doubt]:
    equations = sum(reading.constraint.is_equation for reading in readings.terms.values())
    if equations < len(problem.fields) and not problem.observed:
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


def _forgotten_start(problem: Problem, network: Network, readings: Readings) -> Iterator[_Doubt]:
    if (seen := first_known_time(problem)) is not None:
        precision = max(readings.noise, readings.largest, torch.finfo(network.like.dtype).eps)
        if forgotten_share(problem, network, seen, precision) > _DEVIATION:
            yield _doubt(Reason.FORGOTTEN_START, time=seen)


def _loose_unknowns(
    network: Network, readings: Readings, sensitivity: Sensitivity
) -> Iterator[_Doubt]:
    """All is in units of each unknown's weight, whose unit change is its guessed scale."""
    if network.unknowns is None:
        return
    values = (network.unknowns().abs() / network.unknowns.slopes()).tolist()
    for at, name in enumerate(network.unknowns.names):
        scale = min(1, _RANGES * sensitivity.unknown_ranges[at])
        scatter = sensitivity.unknown_scatters[at] * readings.noisy
        loosest = max(_DEVIATION * scale, min(2 * scatter, _UNKNOWN_SCATTER * scale))
        if not sensitivity.unknown_deviations[at] <= loosest:
            yield _doubt(Reason.UNDETERMINED_UNKNOWN, name=name)
        size = min(max(values[at], _NEAR_ZERO * scale), scale)
        if not sensitivity.unknown_steps[at] <= max(_ERROR * size, scatter):
            yield _doubt(Reason.UNSETTLED_UNKNOWN, name=name)


def _loose_fields(problem: Problem, readings: Readings, found: Sensitivity) -> Iterator[_Doubt]:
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
        if not step <= max(_ERROR, 2 * scatter * readings.noisy):
            yield _doubt(Reason.LARGE_ERROR, name=name, error=step)
