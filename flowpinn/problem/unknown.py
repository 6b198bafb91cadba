"""A coefficient to recover."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from numbers import Real

from torch import Tensor

from flowpinn.errors import ProblemError

_AT_BOUND = 1e-4  # of the distance that the guess had from it


@dataclass(frozen=True)
class Unknown:
    """A number that a solve finds together with the fields: `unknowns={"k": Unknown(1.0)}`.

    Functions ask for it by its name, and `solution.unknowns` has the value that was found.

    Args:
        guess: the value to start from, which must lie strictly within any bounds.
        positive: whether it stays above zero.
        bounds: the two values that it stays strictly between. Either may be None.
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

    def admits(self, value: object) -> bool:
        """Whether a value is a number that lies strictly within its limits."""
        return isinstance(value, Real) and self.limits[0] < float(value) < self.limits[1]

    def is_at_bound(self, value: float) -> bool:
        """Whether a value is over 10,000 times nearer to a limit than the first guess was."""
        gap, first = (min(abs(each - end) for end in self.limits) for each in (value, self.guess))
        return gap < _AT_BOUND * first < math.inf

    def freed(self, value: Tensor) -> Tensor:
        """The value on a scale without bounds: itself, or a logarithm or a logit between those."""
        low, high = self.limits
        if math.isinf(low) and math.isinf(high):
            return value
        above = (value - low).log() if math.isfinite(low) else 0
        return above - ((high - value).log() if math.isfinite(high) else 0 * value)

    @property
    def limits(self) -> tuple[float, float]:
        """The open interval that it may take."""
        low, high = self.bounds
        floor = 0.0 if self.positive else -math.inf
        return (
            floor if low is None else max(float(low), floor),
            math.inf if high is None else float(high),
        )


def freed(unknowns: Iterable[Unknown], values: Tensor) -> Tensor:
    """Those of several. Products of positive unknowns, as rate laws have, are linear in these."""
    found = values.clone()
    for at, unknown in enumerate(unknowns):
        if unknown.limits != (-math.inf, math.inf):
            found[at] = unknown.freed(values[at])
    return found


def freed_slopes(unknowns: Iterable[Unknown], values: Tensor) -> Tensor:
    """The derivative of each of those by its value."""
    gaps = values.new_tensor([unknown.limits for unknown in unknowns]) - values[:, None]
    return gaps.abs().reciprocal().sum(dim=1).where(gaps.isfinite().any(dim=1), 1)
