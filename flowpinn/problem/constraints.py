"""Conditions as the solver sees them: where to draw points, and which residuals must vanish."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet, MultiIndex, unit_index
from flowpinn.errors import ProblemError
from flowpinn.geometry import Domain, Region, Sample, Sampler, face_names
from flowpinn.problem.expression import Expression, as_column, components, error_context
from flowpinn.problem.symbols import Coefficient, FieldSymbol, State, Symbol

_T = TypeVar("_T")


class Linearised(NamedTuple):
    """A residual `(N,)` and its derivative by each entry of the state's stack."""

    residual: Tensor
    partials: Tensor


class _Linearisation(Mapping[str, Linearised]):
    """Differentiates each term when it is asked for, so a large system never holds all of them."""

    def __init__(self, residuals: Mapping[str, Tensor], stack: Tensor) -> None:
        self._residuals, self._stack = residuals, stack

    def __getitem__(self, term: str) -> Linearised:
        residual, stack = self._residuals[term], self._stack
        if not residual.requires_grad:
            return Linearised(residual, torch.zeros_like(stack))
        with torch.enable_grad():
            total = residual.sum()
        (partials,) = torch.autograd.grad(total, stack, retain_graph=True, materialize_grads=True)
        return Linearised(residual.detach(), partials)

    def __iter__(self) -> Iterator[str]:
        return iter(self._residuals)

    def __len__(self) -> int:
        return len(self._residuals)


class Constraint(ABC):
    """A named condition bound to a domain. Each of its residuals is one term of the loss."""

    def __init__(
        self, name: str, domain: Domain, region: Region, symbols: Iterable[Symbol]
    ) -> None:
        self.name, self.domain, self.region = name, domain, region
        symbols = list(symbols)
        self.symbols = tuple(symbol for symbol in symbols if isinstance(symbol, FieldSymbol))
        self.has_unknowns = any(isinstance(symbol, Coefficient) for symbol in symbols)
        self.derivative_set = DerivativeSet(
            len(domain.axes), (i for s in self.symbols for i in s.indices)
        )

    @property
    def is_equation(self) -> bool:
        """Whether it holds throughout the interior."""
        return not self.region

    @property
    def functions(self) -> Sequence[Expression]:
        """The user's functions that hold on its region, in which switches are looked for."""
        return ()

    @cached_property
    def named_derivatives(self) -> DerivativeSet:
        """The derivatives that it reads, without the lower ones that a flow carries them by."""
        named = (index for symbol in self.symbols for index in symbol.indices)
        return DerivativeSet.exactly(len(self.domain.axes), named)

    @cached_property
    def orders(self) -> Mapping[tuple[int, int], int]:
        """The highest derivative that it takes, by (field, axis). Those of order 0 are left out."""
        orders: dict[tuple[int, int], int] = {}
        for symbol in self.symbols:
            for axis, order in enumerate(map(max, zip(*symbol.indices, strict=True))):
                if order > orders.get((symbol.field, axis), 0):
                    orders[symbol.field, axis] = order
        return orders

    @abstractmethod
    def _components(self, state: State) -> dict[str, Tensor]:
        """The `(N,)` residuals by label."""

    def sample(self, count: int, sampler: Sampler) -> Sample:
        return self.domain.sample(self.region, count, sampler)

    def draw_size(self, count: int) -> int:
        """About how many residuals each term has when `count` points are asked for."""
        return count

    def rows(self, sample: Sample) -> int:
        """How many residuals each term has on a sample."""
        return len(sample.points)

    def select(self, sample: Sample, rows: Tensor) -> Sample:
        """The part of a sample that gives these rows of the residuals."""
        return sample[rows]

    def residuals(self, state: State) -> dict[str, Tensor]:
        """The `(N,)` residuals by term."""
        with error_context(f"Condition {self.name!r}"):
            return self.by_term(self._components(state))

    def by_term(self, parts: Mapping[str, _T]) -> dict[str, _T]:
        """From labels to the names of terms: "name" if there is one, otherwise "name.label"."""
        if len(parts) == 1:
            return {self.name: next(iter(parts.values()))}
        return {f"{self.name}.{label}": part for label, part in parts.items()}

    @torch.enable_grad()
    def linearise(self, state: State) -> Mapping[str, Linearised]:
        """Each term with its partial derivatives, cut from the graph that made the state."""
        stack = state.stack.detach().requires_grad_()
        unknowns = None if state.unknowns is None else state.unknowns.detach()
        return _Linearisation(self.residuals(replace(state, stack=stack, unknowns=unknowns)), stack)

    @torch.enable_grad()
    def unknown_slopes(self, state: State) -> dict[str, Tensor]:
        """The derivative of each term by each unknown, `(N, unknowns)`."""
        assert state.unknowns is not None
        unknowns = state.unknowns.detach().requires_grad_()
        residuals = self.residuals(replace(state, stack=state.stack.detach(), unknowns=unknowns))
        return {term: _columns(residual, unknowns) for term, residual in residuals.items()}


def _columns(values: Tensor, inputs: Tensor) -> Tensor:
    """∂values/∂inputs for few inputs: vᵀJ is linear in v, and its gradients are J's columns."""
    if not values.requires_grad:
        return values.new_zeros(len(values), len(inputs))
    v = torch.zeros_like(values, requires_grad=True)
    (row,) = torch.autograd.grad(values, inputs, v, create_graph=True, materialize_grads=True)
    columns = (torch.autograd.grad(e, v, retain_graph=True, materialize_grads=True) for e in row)
    return torch.stack([column for (column,) in columns], dim=1)


class Residual(Constraint):
    """The constraint of an `Equation`: f = 0 for a user's function f."""

    def __init__(
        self,
        name: str,
        domain: Domain,
        region: Region,
        function: Expression,
        pointwise: bool = False,
    ) -> None:
        super().__init__(name, domain, region, function.symbols.values())
        self.function, self.pointwise = function, pointwise

    @property
    def functions(self) -> Sequence[Expression]:
        return [self.function]

    def _components(self, state: State) -> dict[str, Tensor]:
        parts = components(self.function(state))
        if not parts:
            raise ProblemError("the function returned no residual.")
        for part in parts.values():
            if isinstance(part, Tensor) and part.dtype == torch.bool:
                raise ProblemError(
                    "expected a residual, but got a comparison. For a == b, return a - b."
                )
            if isinstance(part, Tensor) and part.ndim == 0:
                raise ProblemError(
                    "expected one residual per point, shape (N,), but got a single number. "
                    "Return the residual itself, not its mean or norm."
                )
        return {label: as_column(part, state) for label, part in parts.items()}


class Prescribed(Constraint):
    """The constraint of initial, Dirichlet and Neumann values: each labelled symbol has a value."""

    exact = True
    """False if the values are themselves approximate, so that no model should build them in."""
    least_sizes: Tensor | None = None
    """For each field, a size below which approximate values have no detail worth following."""

    def __init__(
        self,
        name: str,
        domain: Domain,
        region: Region,
        targets: Mapping[str, tuple[FieldSymbol, Expression]],
    ) -> None:
        symbols = (
            s for symbol, value in targets.values() for s in (symbol, *value.symbols.values())
        )
        super().__init__(name, domain, region, symbols)
        self.targets = targets

    @property
    def functions(self) -> Sequence[Expression]:
        return [value for _, value in self.targets.values()]

    def _components(self, state: State) -> dict[str, Tensor]:
        return {
            label: symbol.read(state) - value.column(state)
            for label, (symbol, value) in self.targets.items()
        }


class Exchange(NamedTuple):
    """The parts of one Robin condition, a·u + b·u_n = g."""

    u: FieldSymbol
    u_n: FieldSymbol
    a: Expression
    b: Expression
    g: Expression


class RobinConstraint(Constraint):
    """The constraint of `Robin` conditions, with one `Exchange` for each labelled field."""

    def __init__(
        self, name: str, domain: Domain, region: Region, exchanges: Mapping[str, Exchange]
    ) -> None:
        symbols = [
            symbol
            for u, u_n, a, b, g in exchanges.values()
            for symbol in (u, u_n, *a.symbols.values(), *b.symbols.values(), *g.symbols.values())
        ]
        super().__init__(name, domain, region, symbols)
        self.exchanges = exchanges

    @property
    def functions(self) -> Sequence[Expression]:
        return [part for each in self.exchanges.values() for part in (each.a, each.b, each.g)]

    def _components(self, state: State) -> dict[str, Tensor]:
        return {
            label: a.column(state) * u.read(state)
            + b.column(state) * u_n.read(state)
            - g.column(state)
            for label, (u, u_n, a, b, g) in self.exchanges.items()
        }


class Continuity(Constraint):
    """The common form of periodic conditions and interfaces.

    Each labelled quantity is the same at two places, which a subclass pairs up.

    A sample has 2N points for N residuals: those of one side, and then their images.
    """

    def __init__(
        self, name: str, domain: Domain, region: Region, matched: Mapping[str, Expression]
    ) -> None:
        symbols = (symbol for quantity in matched.values() for symbol in quantity.symbols.values())
        super().__init__(name, domain, region, symbols)
        self.matched = matched

    def rows(self, sample: Sample) -> int:
        return len(sample.points) // 2

    def select(self, sample: Sample, rows: Tensor) -> Sample:
        return sample[torch.cat([rows, rows + self.rows(sample)])]

    def _components(self, state: State) -> dict[str, Tensor]:
        return {
            f"{label}.{part}" if part else label: torch.sub(*values.chunk(2))
            for label, quantity in self.matched.items()
            for part, values in quantity.columns(state).items()
        }


class PeriodicConstraint(Continuity):
    """Continuity from one end of a periodic axis to the other."""

    def __init__(
        self, name: str, domain: Domain, axis: str, matched: Mapping[str, Expression]
    ) -> None:
        super().__init__(name, domain, domain.region(face_names(axis)), matched)
        self.axis = axis

    def sample(self, count: int, sampler: Sampler) -> Sample:
        return self.domain.sample_pairs(self.axis, count, sampler)


def equations_in(constraints: Iterable[Constraint]) -> list[Constraint]:
    """Those that hold throughout the interior."""
    return [constraint for constraint in constraints if constraint.is_equation]


def equation_order(constraints: Iterable[Constraint], field: int, axis: int) -> int:
    """The highest derivative of a field along an axis in the interior equations."""
    return len(lower_derivatives(equations_in(constraints), field, axis))


def lower_derivatives(constraints: Sequence[Constraint], field: int, axis: int) -> list[MultiIndex]:
    """The value of a field and its derivatives along an axis, below the highest that these take.

    They are its state along that axis: what a start must give, and what may not jump across a
    seam, an interface or the edge of a window. A field that is not differentiated there has none.
    """
    order = max((constraint.orders.get((field, axis), 0) for constraint in constraints), default=0)
    return [unit_index(len(constraints[0].domain.axes), axis, lower) for lower in range(order)]
