"""The names by which functions ask for an unknown function and for its slopes."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.problem.expression import Expression
from flowpinn.problem.formulas import scalar_derivative
from flowpinn.problem.law import Law
from flowpinn.problem.names import Vocabulary
from flowpinn.problem.symbols import Coefficient, Coordinate, Symbol, has_normals


def slopes_of(name: str, law: Law, axes: tuple[str, ...]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each name with the arguments by which it is differentiated.

    Those by a coordinate are left to the chain rule, as for any derived quantity.
    """
    yield name, ()
    own = [at for at, argument in enumerate(law.of) if argument not in axes]
    for order in (1, 2):
        for by in combinations_with_replacement(own, order):
            yield f"{name}_{''.join(law.of[at] for at in by)}", by


def formula(name: str, law: Law, by: tuple[int, ...], vocabulary: Vocabulary) -> Expression:
    """The law, differentiated `by` those of its arguments."""
    arguments = [Expression.of(argument, vocabulary) for argument in law.of]
    for argument, each in zip(law.of, arguments, strict=True):
        if has_normals(each.symbols.values()) or not (each.field_symbols or each.is_fixed):
            raise ProblemError(f"it may be of coordinates and of fields, but not of {argument}.")
    first = [*vocabulary.guesses].index(name)
    block = Coefficient(range(first, first + len(law.coefficients)), law.coefficients)
    # The arguments stand in as coordinates, so that the chain rule gives the slopes.
    symbols: dict[str, Symbol] = {"": block} | {a: Coordinate(at) for at, a in enumerate(law.of)}
    plain = Expression.of_symbols(symbols, lambda **given: law.at(*(given[s] for s in symbols)))
    for at in by:
        plain = scalar_derivative(plain, at)
    function: Callable[..., Tensor] = partial(_called, plain, [*symbols])
    return Expression.combined(function, Expression.of_symbol(f"{name}°", block), *arguments)


def _called(plain: Expression, keys: list[str], *values: Tensor) -> Tensor:
    return torch.as_tensor(plain.on(dict(zip(keys, values, strict=True))))
