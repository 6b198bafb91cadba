"""The quantities that a user's function can ask for."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet, MultiIndex
from flowpinn.geometry import Sample
from flowpinn.transfer import to_device


@dataclass(frozen=True)
class State:
    """Everything that a condition's function can ask for, at some points.

    The fields at some points: `stack[s, n, f]` is derivative `derivative_set.indices[s]` of field
    f.

    `unknowns` has the value of each unknown. Without it, they are at their first guesses.
    `elsewhere` gives what depends on other points. A made-up state has none; see `Remote`.
    """

    sample: Sample
    derivative_set: DerivativeSet
    stack: Tensor
    unknowns: Tensor | None = None
    elsewhere: "Callable[[Remote, State], Tensor] | None" = None

    @staticmethod
    def of_points(points: Tensor) -> "State":
        """The state that has coordinates and no fields."""
        return State(Sample.inside(points), DerivativeSet(0), points.new_empty(1, len(points), 0))

    def rows(self, rows: slice | Tensor) -> "State":
        return replace(self, sample=self.sample[rows], stack=self.stack[:, rows])

    def derivative(self, field: int, index: MultiIndex) -> Tensor:
        return self.stack[self.derivative_set.stream[index], :, field]


@dataclass(frozen=True)
class Coordinate:
    """The position along one axis, as a function asks for it."""

    axis: int

    def read(self, state: State) -> Tensor:
        return state.sample.points[:, self.axis]


@dataclass(frozen=True)
class Summands(Sample):
    """The points of an integral, each with the `outer` point at which that integral is read."""

    outer: Tensor


@dataclass(frozen=True)
class Outer:
    """In a kernel, the position along one axis at which the integral is read."""

    axis: int

    def read(self, state: State) -> Tensor:
        assert isinstance(state.sample, Summands)
        return state.sample.outer[:, self.axis]


@dataclass(frozen=True)
class Normal:
    """The component along one axis of a surface's unit normal."""

    axis: int

    def read(self, state: State) -> Tensor:
        return state.sample.normals[:, self.axis]


@dataclass(frozen=True)
class Coefficient:
    """An unknown as a scalar, or the coefficients of an unknown function as a vector."""

    index: int | range
    guess: float | tuple[float, ...]

    def read(self, state: State) -> Tensor:
        if state.unknowns is None:
            return to_device(self.guess, state.stack)
        at = self.index
        return state.unknowns[at.start : at.stop] if isinstance(at, range) else state.unknowns[at]


@dataclass(frozen=True)
class Derivative:
    """A field or one of its derivatives, as a function asks for it.

    The sum of ∂^α of a field over `indices`: one α for u or u_xy, one per axis for lap_u.
    """

    field: int
    indices: tuple[MultiIndex, ...]

    def read(self, state: State) -> Tensor:
        streams = state.derivative_set.streams_of(self.indices)
        parts = [state.stack[stream, :, self.field] for stream in streams]
        return sum(parts[1:], parts[0]) if parts else torch.zeros_like(state.stack[0, :, 0])

    def along(self, axis: int) -> "Derivative":
        """Its own derivative."""
        raised = (tuple(n + (at == axis) for at, n in enumerate(index)) for index in self.indices)
        return Derivative(self.field, tuple(raised))


@dataclass(frozen=True)
class NormalDerivative:
    """A field's slope across a boundary or an interface.

    n · ∇u, where `indices` are the first derivatives along the axes of space.
    """

    field: int
    indices: tuple[MultiIndex, ...]

    def read(self, state: State) -> Tensor:
        normals = state.sample.normals
        parts = [normals[:, i.index(1)] * state.derivative(self.field, i) for i in self.indices]
        return torch.stack(parts).sum(dim=0)


class Remote(ABC):
    """A quantity that depends on the fields at other points, such as an integral.

    Attributes:
        axes: those along which its value may change.
        symbols: what it reads at those other points.
    """

    name: str
    axes: frozenset[int]
    symbols: Sequence["Symbol"]

    def read(self, state: State) -> Tensor:
        return self.supposed(state) if state.elsewhere is None else state.elsewhere(self, state)

    @abstractmethod
    def supposed(self, state: State) -> Tensor:
        """Roughly what it would be at each point, if the fields were everywhere as they are there.

        That serves to check a condition, to guess its scales and to know it again.
        """


@dataclass(frozen=True)
class Derived:
    """A quantity that has a formula, or the sum of its derivatives `indices`.

    If `is_normal`, each of those is multiplied by its component of the normal.
    """

    name: str
    indices: tuple[MultiIndex, ...]
    is_normal: bool = False


FieldSymbol: TypeAlias = Derivative | NormalDerivative
Symbol: TypeAlias = Coordinate | Outer | Normal | Coefficient | FieldSymbol | Remote


def everywhere(symbols: Iterable[Symbol]) -> list[Symbol]:
    """The symbols, and all that the remote ones among them read at other points."""
    own = list(symbols)
    return own + [s for each in own if isinstance(each, Remote) for s in everywhere(each.symbols)]


def has_normals(symbols: Iterable[Symbol]) -> bool:
    return any(isinstance(symbol, Normal | NormalDerivative) for symbol in symbols)
