"""A coefficient to recover."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real

from flowpinn.errors import ProblemError


@dataclass(frozen=True)
class Unknown:
    """A number that training finds, starting from `guess`.

    It stays above zero if `positive`, and strictly within `bounds`, either of which may be None.
    """

    guess: float
    _: KW_ONLY
    positive: bool = False
    bounds: tuple[float | None, float | None] = (None, None)

    def __post_init__(self) -> None:
        if not isinstance(self.guess, Real) or not math.isfinite(self.guess):
            raise ProblemError(
                f"An Unknown needs a finite number as its first guess, not {self.guess!r}. "
                "For a function, use fp.UnknownFunction."
            )
        object.__setattr__(self, "guess", float(self.guess))
        try:
            low, high = self.limits
        except (TypeError, ValueError):
            raise ProblemError(
                f"bounds must be two numbers, as in bounds=(0, 1), not {self.bounds!r}."
            ) from None
        if not low < self.guess < high:
            raise ProblemError(
                f"The first guess {self.guess:g} must lie strictly between {low:g} and {high:g}."
            )

    @property
    def limits(self) -> tuple[float, float]:
        """The open interval that it may take."""
        low, high = self.bounds
        floor = 0.0 if self.positive else -math.inf
        return (
            floor if low is None else max(float(low), floor),
            math.inf if high is None else float(high),
        )
