"""A function to recover, as it is stated and as it is found."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Real
from typing import Any, Self

import torch
from torch import Tensor

from flowpinn.arguments import as_listed
from flowpinn.errors import ProblemError
from flowpinn.problem.constraints import jacobian_columns
from flowpinn.problem.portable import Portable
from flowpinn.problem.series import HALF_WAVES, REACH, SeriesSum, frequencies
from flowpinn.problem.unknown import Unknown
from flowpinn.transfer import as_tensor

_AT_ONCE = 8192  # points, each of which has a row of all terms


@dataclass(frozen=True, eq=False)
class Law(Portable):
    """An unknown function as it was found. Call it with its arguments, in order or by name.

    It is `base` + c₀ + s, or `base` · c₀ · exp(s) if `positive`, where s is the series of
    `series.py` with the other coefficients.

    Attributes:
        of: the names of its arguments.
        base: the first guess, if that was a function.
        span: for each argument, about the least and the greatest value that the solution gave it.
            Over half that width further out, the law is NaN.
        variations: `(coefficients, K)`, whose product with its transpose is their covariance.
    """

    of: tuple[str, ...]
    positive: bool
    base: Callable[..., Any] | None
    coefficients: tuple[float, ...] = field(repr=False)
    span: tuple[tuple[float, float], ...] | None = None
    variations: Tensor | None = field(default=None, repr=False)

    def __call__(self, /, *values: Any, **named: Any) -> Any:
        """Its values: a tensor for tensors, which autograd can follow, and otherwise an array."""
        return self._mapped(self.at, values, named)

    def std(self, /, *values: Any, **named: Any) -> Any:
        """The standard deviation of each of those values."""
        return self._mapped(self._deviations, values, named)

    def __str__(self) -> str:
        spans = zip(self.of, self.span or (), strict=False)
        where = " and ".join(f"{name} from {low:.4g} to {high:.4g}" for name, (low, high) in spans)
        return f"a function of {where or ' and '.join(self.of)}"

    def at(self, coefficients: Tensor, *arguments: Tensor) -> Tensor:
        """With these coefficients, at `(N,)` values of each argument."""
        coefficients = coefficients.as_subclass(Tensor)
        columns = [each.as_subclass(Tensor) for each in torch.broadcast_tensors(*arguments)]
        places = self.places(torch.stack(columns, dim=-1).view(-1, len(columns)))
        series = SeriesSum.apply(places, coefficients[1:], (0,) * len(columns)).view_as(columns[0])
        if self.positive:
            value = coefficients[0] * series.exp()
            return value if self.base is None else value * self.base(*columns)
        value = coefficients[0] + series
        return value if self.base is None else value + self.base(*columns)

    def places(self, arguments: Tensor) -> Tensor:
        """Values `(N, arguments)` in the units in which its span is from -1 to 1."""
        if self.span is None:  # until it has one, its series is zero
            return 0 * arguments
        low, high = arguments.new_tensor(self.span).T
        return (2 * arguments - low - high) / (high - low)

    def with_coefficients(self, coefficients: Sequence[float]) -> Self:
        return replace(self, coefficients=tuple(coefficients), variations=None)

    @torch.enable_grad()
    def _deviations(self, coefficients: Tensor, *arguments: Tensor) -> Tensor:
        if self.variations is None:
            return torch.full_like(arguments[0], math.inf)
        values = self.at(coefficients.requires_grad_(), *(each.detach() for each in arguments))
        return (jacobian_columns(values, coefficients) @ self.variations.to(values)).norm(dim=1)

    def _mapped(
        self, function: Callable[..., Tensor], values: Sequence[Any], named: dict[str, Any]
    ) -> Any:
        given = dict(zip(self.of, values, strict=False))
        given |= {as_listed(name, self.of): value for name, value in named.items()}
        if set(given) != set(self.of) or len(values) + len(named) != len(self.of):
            raise ProblemError(f"This function takes {' and '.join(self.of)}, and nothing else.")
        tensors = [value for value in given.values() if isinstance(value, Tensor)]
        like = torch.empty(0, dtype=torch.float64, device=tensors[0].device if tensors else "cpu")
        columns = torch.broadcast_tensors(*(as_tensor(given[name]).to(like) for name in self.of))
        table = torch.stack(columns, dim=-1).view(-1, len(columns))
        parts = (
            function(like.new_tensor(self.coefficients), *part.T) for part in table.split(_AT_ONCE)
        )
        # Further out, the cosines would only mirror what lies within.
        is_known = (self.places(table).abs() <= REACH).all(dim=1)
        found = torch.cat([*parts]).where(is_known, torch.nan).view_as(columns[0])
        return found if tensors else found.numpy()


@dataclass(frozen=True)
class UnknownFunction:
    """A function that the data determine: `UnknownFunction(1.0, of="u", positive=True)`.

    Functions ask for it by its name k, and for its slopes by an argument as `k_u` and `k_uu`. It is
    sought as a series of cosines, whose smoothness is found from the data too.
    `solution.unknowns["k"]` is then a function that can be called, and has a method `std`.

    Args:
        guess: a number, or a function of the arguments in their order. Where the data say little,
            the result keeps the shape of the guess.
        of: one or two names, each of a coordinate, a field, a derivative or a derived quantity.
        positive: whether it stays above zero. Its logarithm is then what is smooth.
    """

    guess: float | Callable[..., Any]
    _: KW_ONLY
    of: str | Sequence[str]
    positive: bool = False

    def __post_init__(self) -> None:
        names = [self.of] if isinstance(self.of, str) else self.of
        is_listed = isinstance(names, Sequence) and all(isinstance(name, str) for name in names)
        if not is_listed or len(names) not in HALF_WAVES or len(set(names)) < len(names):
            raise ProblemError(
                f"An UnknownFunction is of one or two names, as in of='u' or of=['x', 'y'], not "
                f"{self.of!r}. A function of more coordinates is one more field."
            )
        object.__setattr__(self, "of", tuple(names))
        if not (callable(self.guess) or isinstance(self.guess, Real)):
            raise ProblemError(
                f"An UnknownFunction needs a number or a function as its guess, not {self.guess!r}."
            )
        self.scalars("")

    def admits(self, value: object) -> bool:
        """Whether a value is a function that a solve found, of the same form as this one."""
        form = len(self.of), self.positive
        return isinstance(value, Law) and (len(value.of), value.positive) == form

    @property
    def law(self) -> Law:
        """The law from which a solve begins."""
        guess, of = self.guess, tuple(self.of)
        if isinstance(guess, Law) and self.admits(guess):
            return replace(guess, of=of)
        base, level = (guess, float(self.positive)) if callable(guess) else (None, guess)
        return Law(of, self.positive, base, (level, *[0.0] * (len(of) + len(frequencies(len(of))))))

    def scalars(self, name: str) -> dict[str, Unknown]:
        """Its coefficients as unknown numbers. The first is its level, and bears its own name."""
        level, *others = self.law.coefficients
        return {name: Unknown(level, positive=self.positive)} | {
            f"{name}[{at}]": Unknown(value) for at, value in enumerate(others, start=1)
        }
