"""What is said of a model: whether to trust it, and if not, why."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum

from flowpinn.verdict.variations import Variations


class Reason(Enum):
    """Why a solution is or is not converged, as `solution.verdict.reason` gives it.

    Each value is the message of that outcome, with blanks for its details. The names are part of
    the file format, so a program may rely on them.
    """

    CONVERGED = "every test is passed"
    LARGE_RESIDUAL = "a residual is too large"
    TOO_FEW_EQUATIONS = "{equations} equation(s) cannot determine {fields} field(s)"
    BARE_BOUNDARY = "the boundary {name!r} needs a condition"
    FORGOTTEN_START = (
        "nothing is known before t={time:g}, and the equations have forgotten the start by then: "
        "give initial values, or begin the domain there"
    )
    MISFIT_OVER_NOISE = (
        "that misfit is more than the stated noise: check the equation, units and that row"
    )
    MISFIT_UNLIKE_NOISE = (
        "that misfit does not look like noise: check the equation, units and that row"
    )
    TOO_FEW_ROWS = "noise cannot be recognised in under {rows} rows: if there is any, state noise="
    UNDETERMINED_UNKNOWN = "the conditions do not determine {name}, or it has run into a bound"
    UNSETTLED_UNKNOWN = "{name} has not settled"
    OTHER_EXPERIMENT = "it shares {name} with experiment {number}, which is not converged"
    SHARP_LAW = (
        "{name} changes faster than a smooth function can follow, so its band is too narrow: "
        "put its sharp part in its guess, or make it a function of a stretched argument"
    )
    UNDETERMINED_FIELD = (
        "{name} could differ by {amount} with such residuals: "
        "a condition is missing, or they are amplified"
    )
    AMPLIFIED = "{name} could differ by {amount} with such residuals: they are amplified"
    NOISE = "{name} could differ by {amount} within the noise: more data or conditions are needed"
    NEGATIVE = "{name} should be positive, but is {value:.3g} at {place}: give it another guess"
    LARGE_ERROR = "they put the error of {name} at {error:.0e}"
    OVER_TOLERANCE = "they put the error of {name} at {error:.1e}, over tolerance={tolerance:g}"
    SMEARED = "that is not under {limit:g}: give it more seconds"
    UNFINISHED = "{cause}, before the solution was complete and could be judged"


@dataclass(frozen=True)
class Verdict:
    """Whether a model solves its problem, as judged on fresh points and without the reference.

    Attributes:
        residuals: the relative residual of each term.
        worst, where: the term with the largest, and the point at which it peaks.
        doubt: the message of `reason`, unless the size of the residuals says it all.
        error: the estimated error of the worst field over its spread, if the residuals are small.
            It includes what the noise in any observations leaves.
        deviation: how much the loosest field could differ with such residuals, over its spread.
        noise: the deviation of each series of observations, as stated or as found.
        constants: the fields that count as constant, whose variation is not vouched for.
        tolerance: the relative error that was asked for, which `converged` then vouches for.
        viscosity: what was added to capture shocks, if any. The error is then in L1.
        variations: what `Solution.std` and its like are found from, if there are data or unknowns.
    """

    reason: Reason
    residuals: Mapping[str, float]
    worst: str
    where: Mapping[str, float]
    doubt: str = ""
    error: float | None = None
    standard_errors: Mapping[str, float] = field(default_factory=dict)
    noise: Mapping[str, float] = field(default_factory=dict)
    deviation: float | None = None
    constants: Sequence[str] = field(default_factory=list)
    tolerance: float | None = None
    viscosity: float | None = None
    variations: Variations | None = field(default=None, repr=False, compare=False)

    @property
    def converged(self) -> bool:
        return self.reason is Reason.CONVERGED

    @property
    def residual(self) -> float:
        """The largest relative residual."""
        return self.residuals[self.worst]

    @staticmethod
    def unfinished(cause: str, unknowns: Sequence[str] = ()) -> "Verdict":
        """The verdict on a model whose residuals were not measured."""
        reason, errors = Reason.UNFINISHED, dict.fromkeys(unknowns, float("inf"))
        return Verdict(
            reason, {"": float("inf")}, "", {}, reason.value.format(cause=cause), None, errors
        )

    @staticmethod
    def worst_of(verdicts: Sequence["Verdict"]) -> "Verdict":
        """The verdict on a whole, from those on its parts."""
        terms = dict.fromkeys(term for verdict in verdicts for term in verdict.residuals)
        telling = min(verdicts, key=lambda verdict: (verdict.converged, not verdict.doubt))
        return replace(
            max(verdicts, key=lambda verdict: verdict.residual),
            reason=telling.reason,
            residuals={term: max(v.residuals.get(term, 0) for v in verdicts) for term in terms},
            doubt=telling.doubt,
            constants=[f for f in verdicts[0].constants if all(f in v.constants for v in verdicts)],
            error=_largest([verdict.error for verdict in verdicts]),
            deviation=_largest([verdict.deviation for verdict in verdicts]),
        )

    def __str__(self) -> str:
        if self.reason is Reason.UNFINISHED:
            return f"NOT converged: {self.doubt}"
        word = "converged" if self.converged else "NOT converged"
        if self.viscosity is not None:
            size = "unknown" if self.error is None else f"about {self.error:.1e}"
            found = f"its jumps are spread by a viscosity of {self.viscosity:.2g}"
            return f"{word}: {found}, and its L1 error is {size}" + (
                self.doubt and f"; {self.doubt}"
            )
        point = ", ".join(f"{axis}={value:.4g}" for axis, value in self.where.items())
        estimate = "" if self.error is None else f"; the estimated error is {self.error:.0e}"
        if estimate and self.constants:
            estimate += f", taking {' and '.join(self.constants)} to be constant"
        return (
            f"{word}: the largest relative residual "
            f"is {self.residual:.1e}, in {self.worst!r}, peaking at {point}"
        ) + (f"; {self.doubt}" if self.doubt else estimate)


def _largest(values: Sequence[float | None]) -> float | None:
    """None unless all are known."""
    known = [value for value in values if value is not None]
    return max(known) if len(known) == len(values) else None
