"""Whether to trust a model, from its residuals on fresh points. The reference takes no part."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from flowpinn.geometry import Stream
from flowpinn.objective.leeway import Leeway
from flowpinn.objective.network import Network
from flowpinn.objective.noise import FEWEST
from flowpinn.objective.readings import TOLERANCE, Gauge, Readings
from flowpinn.problem import Observed, Problem
from flowpinn.problem.coverage import bare_boundary

# Of a field's spread, or of an unknown's scale:
_ERROR = 1e-3
_LEEWAY = 0.05  # past this, the estimate of the error cannot be trusted
_LOOSEST_UNKNOWN = 0.3


@dataclass(frozen=True)
class Verdict:
    """`residuals` are relative, by term; `where` is the point of the worst term's peak."""

    converged: bool
    residuals: Mapping[str, float]
    worst: str
    where: Mapping[str, float]
    doubt: str = ""
    """Why small residuals prove nothing, if so."""
    error: float | None = None
    """The estimated error of the worst field, over its spread, if the residuals are small."""
    standard_errors: Mapping[str, float] = field(default_factory=dict)
    noise: Mapping[str, float] = field(default_factory=dict)
    """The deviation of each series of observations, as stated or as found."""

    @property
    def residual(self) -> float:
        return self.residuals[self.worst]

    @staticmethod
    def worst_of(verdicts: Sequence["Verdict"]) -> "Verdict":
        """The verdict on a whole, from those on its parts."""
        terms = dict.fromkeys(term for verdict in verdicts for term in verdict.residuals)
        errors = [verdict.error for verdict in verdicts if verdict.error is not None]
        return replace(
            max(verdicts, key=lambda verdict: verdict.residual),
            converged=all(verdict.converged for verdict in verdicts),
            residuals={term: max(v.residuals.get(term, 0) for v in verdicts) for term in terms},
            doubt=next((verdict.doubt for verdict in verdicts if verdict.doubt), ""),
            error=max(errors) if len(errors) == len(verdicts) else None,
        )

    def __str__(self) -> str:
        point = ", ".join(f"{axis}={value:.4g}" for axis, value in self.where.items())
        estimate = "" if self.error is None else f"; the estimated error is {self.error:.0e}"
        return (
            f"{'converged' if self.converged else 'NOT converged'}: the largest relative residual "
            f"is {self.residual:.1e}, in {self.worst!r}, peaking at {point}"
        ) + (f"; {self.doubt}" if self.doubt else estimate)


def judge(problem: Problem, network: Network, seed: int = 0) -> Verdict:
    """Converged means that the residuals are small, leave little leeway, and imply little error."""
    return judge_after(None, problem, network, seed)[0]


def judge_after(
    before: Leeway | None, problem: Problem, network: Network, seed: int
) -> tuple[Verdict, Leeway | None]:
    """The verdict on a window of time, and the leeway that it hands to the next."""
    readings = Gauge(problem, network, Stream.VERDICT, seed).read()
    small = readings.largest <= TOLERANCE
    wanted = small or (bool(problem.unknowns) and math.isfinite(readings.largest))
    leeway = Leeway(problem, network, readings, seed, before) if wanted else None
    doubt = _incomplete(problem, readings) or _unexplained(readings)
    if small and leeway and not doubt:
        doubt = _too_loose(problem, readings, leeway)
    errors = dict.fromkeys(problem.unknowns, math.inf)
    if leeway and network.unknowns:
        deviations = leeway.unknowns * network.unknowns.slopes()
        errors = dict(zip(errors, deviations.tolist(), strict=True))
    verdict = Verdict(
        small and not doubt,
        {term: reading.relative for term, reading in readings.terms.items()},
        readings.worst,
        dict(zip(problem.axes, readings.terms[readings.worst].peak.tolist(), strict=True)),
        doubt,
        max(leeway.errors) if leeway and small else None,
        errors,
        {term: reading.noise for term, reading in readings.terms.items() if reading.noise},
    )
    return verdict, leeway


def _incomplete(problem: Problem, readings: Readings) -> str:
    equations = sum(reading.constraint.is_equation for reading in readings.terms.values())
    if equations < len(problem.fields) and not problem.observed:
        return f"{equations} equation(s) cannot determine {len(problem.fields)} field(s)"
    if piece := bare_boundary(problem):
        return f"the boundary {piece!r} needs a condition"
    return ""


def _unexplained(readings: Readings) -> str:
    observed = readings.terms[readings.worst].constraint
    if readings.largest <= TOLERANCE or not isinstance(observed, Observed):
        return ""
    if observed.series[readings.worst].noise is not None:
        return "that misfit is more than the stated noise: check the equation, units and that row"
    if observed.draw_size(0) < FEWEST:
        return f"noise cannot be recognised in under {FEWEST} rows: if there is any, state noise="
    return "that misfit does not look like noise: check the equation, units and that row"


def _too_loose(problem: Problem, readings: Readings, leeway: Leeway) -> str:
    """Noisy data cannot fix a solution much more closely than they are known themselves."""
    noise = readings.noise
    for name, loose, error in zip(
        problem.unknowns, leeway.unknowns, leeway.unknown_errors, strict=True
    ):
        if not loose <= min(max(_LEEWAY, 30 * noise), _LOOSEST_UNKNOWN):
            return f"the conditions do not determine {name}, or it has run into a bound"
        if not error <= max(_ERROR, min(loose, 10 * noise)):
            return f"{name} has not settled"
    for name, loose, error in zip(problem.fields, leeway.fields, leeway.errors, strict=True):
        if not loose <= max(_LEEWAY, noise):
            amount = f"{loose:.0%}" if loose < 1 else "over 100%"
            cause = "a condition is missing, or " * (readings.largest < _ERROR * _LEEWAY)
            return f"{name} could differ by {amount} with such residuals: {cause}they are amplified"
        if not error <= max(_ERROR, noise / 3):
            return f"they put the error of {name} at {error:.0e}"
    return ""
