"""Conditions as the solver sees them: where to draw points, and which residuals must vanish."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet, MultiIndex, unit_index
from flowpinn.errors import ProblemError
from flowpinn.geometry import START, Domain, Region, Sample, Sampler, Stream, face_names
from flowpinn.geometry.parts import Joint, Parts
from flowpinn.geometry.surfaces import Surface
from flowpinn.problem.expression import Expression, as_column, components, error_context
from flowpinn.problem.symbols import (
    Coefficient,
    FieldSymbol,
    Remote,
    State,
    Symbol,
    everywhere,
    has_normals,
)

_T = TypeVar("_T")

JOINT, SUMS = "a joint", "its integrals"
"""In a region: walls inside the domain, and no place at all."""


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
    """A named condition bound to a domain. Each of its residuals is one term of the loss.

    Attributes:
        symbols: the fields and derivatives that it reads, at its own points or at others.
        remotes: the quantities through which it reads other points.
        parts: those of the domain to which it keeps, if it does.
        joint: the walls inside the domain on which it holds, if its region has `JOINT`.
        is_implied: whether it follows from what a field is, and no condition states it.
        is_soft: whether it need not hold, but is met as well as the others allow.
    """

    parts: Parts | None = None
    joint: Joint | None = None
    is_implied = is_soft = False

    def __init__(
        self, name: str, domain: Domain, region: Region, symbols: Iterable[Symbol]
    ) -> None:
        self.name, self.domain, self.region = name, domain, region
        own = list(symbols)
        self._local = [symbol for symbol in own if isinstance(symbol, FieldSymbol)]
        self.remotes = tuple(dict.fromkeys(s for s in own if isinstance(s, Remote)))
        self.has_normals, symbols = has_normals(own), everywhere(own)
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
    def located(self) -> "Constraint":
        """The constraint whose region says where this one is taken. Only a cost has another."""
        return self

    @property
    def functions(self) -> Sequence[Expression]:
        """The user's functions that hold on its region, in which switches are looked for."""
        return ()

    @cached_property
    def named_derivatives(self) -> DerivativeSet:
        """The derivatives that it reads, without the lower ones that a flow carries them by."""
        named = (index for symbol in self.symbols for index in symbol.indices)
        values = [(0,) * len(self.domain.axes)] * bool(self.remotes or not self.symbols)
        return DerivativeSet.exactly(len(self.domain.axes), [*named, *values])

    @cached_property
    def orders(self) -> Mapping[tuple[int, int], int]:
        """The highest derivative that it takes, by (field, axis). Those of order 0 are left out."""
        orders: dict[tuple[int, int], int] = {}
        for symbol in self._local:
            for axis, order in enumerate(map(max, zip(*symbol.indices, strict=True))):
                if order > orders.get((symbol.field, axis), 0):
                    orders[symbol.field, axis] = order
        return orders

    @abstractmethod
    def _components(self, state: State) -> dict[str, Tensor]:
        """The `(N,)` residuals by label."""

    def sample(self, count: int, sampler: Sampler) -> Sample:
        if self.parts is None:
            return self.domain.sample(self.region, count, sampler)
        outer, samples = tuple(piece for piece in self.region if piece != JOINT), []
        if outer or not self.region:
            samples.append(self.parts.sample(outer, count, sampler))
        if self.joint is not None:
            samples.append(self.joint.beside(self.joint.sample(count, sampler), -1))
        if not len((sample := Sample.join(samples)).points):
            raise ProblemError(
                f"none of its boundary belongs to {self.parts}, where it would hold."
            )
        return sample

    @property
    def walls(self) -> list[tuple[str, Surface]]:
        """The surfaces of its region, if that is a boundary, each with the name of its piece."""
        known = {**self.domain.walls, JOINT: self.joint.surfaces if self.joint else ()}
        return [(piece, wall) for piece in self.region for wall in known.get(piece, ())]

    def admits(self, points: Tensor) -> Tensor:
        """Whether each of `(N, axes)` points lies in the domain, and in its `parts` of that."""
        inside = self.domain.contains(points)
        return inside if self.parts is None else inside & self.parts.holds(points)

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
        slopes = jacobian_columns(torch.cat([*residuals.values()]), unknowns)
        return dict(zip(residuals, slopes.chunk(len(residuals)), strict=True))

    def unknown_gains(self, state: State) -> dict[str, Tensor]:
        """What errors of 100% in the unknowns would add to each term, which may read no field."""
        assert state.unknowns is not None
        sizes = state.unknowns.detach().abs()
        sizes = sizes if sizes.any() else torch.ones_like(sizes)
        return {term: each.abs() @ sizes for term, each in self.unknown_slopes(state).items()}


def jacobian_columns(values: Tensor, inputs: Tensor) -> Tensor:
    """∂values/∂inputs for few inputs: vᵀJ is linear in v, and its gradients are J's columns."""
    if not values.requires_grad:
        return values.new_zeros(len(values), len(inputs))
    v = torch.zeros_like(values, requires_grad=True)
    (row,) = torch.autograd.grad(values, inputs, v, create_graph=True, materialize_grads=True)
    options = {"retain_graph": True, "is_grads_batched": True, "allow_unused": True}
    (columns,) = torch.autograd.grad(row, v, torch.ones_like(row).diag(), **options)
    return values.new_zeros(len(values), len(inputs)) if columns is None else columns.T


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
                    "Return the residual itself, not its mean or norm. For a condition on a mean, "
                    "use fp.Integral."
                )
        return {label: as_column(part, state) for label, part in parts.items()}


class Evaluated(Residual):
    """Any function as if it were a residual. Unlike an equation's, a part may be one number."""

    def _components(self, state: State) -> dict[str, Tensor]:
        return self.function.columns(state)


class Summary(Residual):
    """An `Equation` that reads the fields only by integrals, or at fixed places.

    It changes along some `axes` at most. With none, it is one row.
    """

    def __init__(self, name: str, domain: Domain, function: Expression, axes: Set[int]) -> None:
        super().__init__(name, domain, (SUMS,), function)
        self.axes = sorted(axes)

    def draw_size(self, count: int) -> int:
        return count if self.axes else 1

    def sample(self, count: int, sampler: Sampler) -> Sample:
        return self.domain.sample((), count, sampler) if self.axes else self._anywhere

    @cached_property
    def _anywhere(self) -> Sample:
        return Sample.inside(self.domain.fixed_points(1, Stream.PROBE))


class Prescribed(Constraint):
    """The constraint of initial, Dirichlet and Neumann values: each labelled symbol has a value.

    `gaps` are the differences from their values of quantities that have a formula. A label in
    `masks` holds only in those parts of the domain.
    """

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
        gaps: Mapping[str, Expression],
    ) -> None:
        self.targets, self.gaps, self.masks = targets, gaps, dict[str, Parts]()
        self.reads = {label: [s, *value.symbols.values()] for label, (s, value) in targets.items()}
        self.reads |= {label: [*gap.symbols.values()] for label, gap in gaps.items()}
        super().__init__(name, domain, region, (s for each in self.reads.values() for s in each))

    @property
    def functions(self) -> Sequence[Expression]:
        return [*(value for _, value in self.targets.values()), *self.gaps.values()]

    def _components(self, state: State) -> dict[str, Tensor]:
        found = {
            label: symbol.read(state) - value.column(state)
            for label, (symbol, value) in self.targets.items()
        }
        found |= {label: gap.column(state) for label, gap in self.gaps.items()}
        for label, parts in self.masks.items():
            found[label] = found[label].where(parts.holds(state.sample.points), 0)
        return found


class Exchange(NamedTuple):
    """The parts of one Robin condition, a·u + b·u_n = g."""

    u: Expression
    u_n: Expression
    a: Expression
    b: Expression
    g: Expression


class RobinConstraint(Constraint):
    """The constraint of `Robin` conditions, with one `Exchange` for each labelled field."""

    def __init__(
        self, name: str, domain: Domain, region: Region, exchanges: Mapping[str, Exchange]
    ) -> None:
        symbols = [s for each in exchanges.values() for part in each for s in part.symbols.values()]
        super().__init__(name, domain, region, symbols)
        self.exchanges = exchanges

    @property
    def functions(self) -> Sequence[Expression]:
        return [part for each in self.exchanges.values() for part in (each.a, each.b, each.g)]

    def _components(self, state: State) -> dict[str, Tensor]:
        return {
            label: a.column(state) * u.column(state)
            + b.column(state) * u_n.column(state)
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


def after_start(constraints: Iterable[Constraint]) -> list[Constraint]:
    """Those that set the order in time. Beside an equation, a wall that stores heat can do so."""
    return [constraint for constraint in constraints if START not in constraint.region]


def lower_derivatives(constraints: Sequence[Constraint], field: int, axis: int) -> list[MultiIndex]:
    """The value of a field and its derivatives along an axis, below the highest that these take.

    They are its state along that axis: what a start must give, and what may not jump across a
    seam, an interface or the edge of a window. A field that is not differentiated there has none.
    """
    order = max((constraint.orders.get((field, axis), 0) for constraint in constraints), default=0)
    return [unit_index(len(constraints[0].domain.axes), axis, lower) for lower in range(order)]
