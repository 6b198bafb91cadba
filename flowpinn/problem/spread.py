"""Remote quantities on a model: their values as sums over nodes, and the slopes of those sums."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy
import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import Domain, Sample
from flowpinn.geometry.cubature import Cubature, Sums
from flowpinn.geometry.solids.charts import Array
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.expression import Expression
from flowpinn.problem.symbols import Remote, State, Summands
from flowpinn.transfer import to_device

Matrix: TypeAlias = Any
"""A NumPy array or a SciPy sparse one, whichever suits the model."""

_FINER = 1.5  # times the points along each axis, in a rule that is to show the error of another
_MOST_KEPT = 16  # spreads; a flow draws new points at every step


class Summed(Remote):
    """A remote quantity that is a weighted sum of a `function` over some points.

    Attributes:
        runs: the axes along which those points are spread out.
        moves: the axes along which they may differ from the point at which it is read.
    """

    def __init__(
        self,
        name: str,
        domain: Domain,
        function: Expression,
        axes: Iterable[int],
        runs: Sequence[int],
    ) -> None:
        self.name, self.domain, self.function = name, domain, function
        self.axes, self.symbols = frozenset(axes), [*function.symbols.values()]
        self.runs = self.moves = tuple(runs)
        indices = (index for symbol in function.field_symbols for index in symbol.indices)
        self.derivative_set = DerivativeSet(len(domain.axes), indices)
        self.fields = 1 + max((symbol.field for symbol in function.field_symbols), default=0)

    @property
    def is_kernel(self) -> bool:
        """Whether it changes along an axis that it runs along, and so costs the square."""
        return not self.axes.isdisjoint(self.runs)

    @abstractmethod
    def sums(self, places: Array, cubature: Cubature | None, count: int, is_fine: bool) -> Sums:
        """Its sum at each of some distinct places, in the boxes of a cubature or in its own."""


@dataclass(frozen=True, eq=False)
class Spread:
    """A remote quantity at N points, as M sums of P terms in all, which read Q nodes.

    Attributes:
        rows: `(N,)`, the sum that each point takes.
        sums, picks, weights: `(P,)`, the sum, the node and the weight of each term.
    """

    remote: Summed
    count: int
    rows: Tensor
    nodes: Sample
    terms: Summands
    sums: Tensor
    picks: Tensor
    weights: Tensor

    @staticmethod
    def of(remote: Summed, places: Tensor, rows: Tensor, found: Sums) -> "Spread":
        nodes = Sample(
            to_device(found.nodes.points, places), to_device(found.nodes.normals, places)
        )
        sums, picks = (to_device(each, places, torch.long) for each in (found.sums, found.picks))
        weights = found.nodes.weights[found.picks] * found.factors
        terms = Summands(nodes.points[picks], nodes.normals[picks], places[sums])
        return Spread(
            remote, len(places), rows, nodes, terms, sums, picks, to_device(weights, places)
        )

    def state(self, stack: Tensor, unknowns: Tensor | None, around: "Surroundings | None") -> State:
        """That of the terms, from the stack at the nodes."""
        streams = self.remote.derivative_set
        return State(self.terms, streams, stack[:, self.picks], unknowns, around)

    def summands(self, state: State) -> Tensor:
        return self.weights * self.remote.function.column(state)

    def totals(self, state: State) -> Tensor:
        return self.weights.new_zeros(self.count).index_add(0, self.sums, self.summands(state))

    def gathering(self, factors: Tensor, columns: Tensor, width: int) -> "scipy.sparse.csr_array":
        """The matrix `(M, width)` that adds each term's factor into its sum and its column."""
        values, *places = (each.cpu().numpy() for each in (factors, self.sums, columns))
        return scipy.sparse.csr_array((values, tuple(places)), shape=(self.count, width))


def points_for(remote: Summed, count: int) -> int:
    """A kernel makes do with about half, which still integrate a cell's polynomials exactly."""
    return min(count, count // 2 + 4) if remote.is_kernel else count


class Spreads:
    """Lays remote quantities out by one rule, and keeps the latest.

    Args:
        count: the points along each side of a box.
        cubature: that of a model's own cells. By default, each quantity has a lattice.
        is_fine: take a finer rule, as a verdict must, to see the error of the one that was fitted.
    """

    def __init__(self, count: int, cubature: Cubature | None = None, is_fine: bool = False) -> None:
        self._count, self._cubature, self._is_fine = count, cubature, is_fine
        self._kept: dict[tuple[Remote, int], tuple[Tensor, Spread]] = {}

    def __call__(self, remote: Remote, points: Tensor) -> Spread:
        if (key := (remote, id(points))) not in self._kept:
            self._kept = dict([*self._kept.items()][1 - _MOST_KEPT :])
            self._kept[key] = points, self._laid_out(remote, points)  # held, so that no id recurs
        return self._kept[key][1]

    def _laid_out(self, remote: Remote, points: Tensor) -> Spread:
        assert isinstance(remote, Summed)
        table = points.detach().cpu().double().numpy()
        keys = np.c_[np.zeros(len(table)), table[:, sorted(remote.axes)]]
        _, firsts, rows = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        count = round(points_for(remote, self._count) * (_FINER if self._is_fine else 1))
        sums = remote.sums(table[firsts], self._cubature, count, self._is_fine)
        places = to_device(table[firsts], points)
        return Spread.of(remote, places, to_device(rows.ravel(), points, torch.long), sums)


class Surroundings:
    """A model's fields at other points, for the remote quantities of some states."""

    def __init__(self, spreads: Spreads, stack_at: Callable[[Spread], Tensor]) -> None:
        self.spreads, self._stack_at, self._is_tracked = spreads, stack_at, torch.is_grad_enabled()
        self._stacks: dict[Spread, Tensor] = {}

    def __call__(self, remote: Remote, state: State) -> Tensor:
        spread = self.spreads(remote, state.sample.points)
        return spread.totals(self.state(spread, state.unknowns))[spread.rows]

    def state(self, spread: Spread, unknowns: Tensor | None) -> State:
        if spread not in self._stacks:
            with torch.set_grad_enabled(self._is_tracked):
                self._stacks[spread] = self._stack_at(spread)
        return spread.state(self._stacks[spread], unknowns, self)


class Dependence(NamedTuple):
    """How some values depend on the fields through one remote quantity.

    Attributes:
        slopes: `(values, N)`, their derivatives by that quantity at each point.
        partials: `(streams, P, fields)`, those of its terms by the fields.
        inner: how those terms depend on the fields through other remote quantities.
    """

    spread: Spread
    slopes: Tensor
    partials: Tensor
    inner: Sequence["Dependence"]

    def matrix(self, pull: Callable[[Spread, Tensor], Matrix]) -> Matrix:
        """The slopes of its M sums by a model's weights, which `pull` finds from any partials."""
        found = pull(self.spread, self.partials)
        for each in self.inner:
            gathering = self.spread.gathering(each.slopes[0], each.spread.rows, each.spread.count)
            found = found + gathering @ each.matrix(pull)
        return found

    def gains(self) -> Tensor:
        """What a slow error of unit size in each field could cause, `(values, N, fields)`."""
        remote = self.spread.remote
        rates = to_device(remote.derivative_set.powers(1 / remote.domain.half_widths), self.slopes)
        by_term = torch.einsum("s,spf->pf", rates, self.partials.abs())
        by_term = sum((each.gains()[0] for each in self.inner), by_term)
        sums = by_term.new_zeros(self.spread.count, by_term.shape[1])
        by_point = sums.index_add_(0, self.spread.sums, by_term)[self.spread.rows]
        return self.slopes.abs()[..., None] * by_point


def dependences(constraint: Constraint, state: State) -> list[Dependence]:
    """Those of each of its terms. A made-up state has none, as its partials stand for them."""
    if not (constraint.remotes and isinstance(state.elsewhere, Surroundings)):
        return []
    return _differentiated(constraint.residuals, constraint.remotes, state)[1]


def far_gains(found: Sequence[Dependence], rows: int) -> Tensor:
    """The sum of their gains, `(terms, rows, fields)`, over the one or two points of each row."""
    return torch.stack([each.gains() for each in found]).sum(0).unflatten(1, (-1, rows)).sum(dim=1)


@torch.enable_grad()
def _differentiated(
    function: Callable[[State], Mapping[str, Tensor]], remotes: Sequence[Remote], state: State
) -> tuple[Tensor, list[Dependence]]:
    """The partials of a function's last value by the stack, and all its values' dependences."""
    around, stack = state.elsewhere, state.stack.detach().requires_grad_()
    assert isinstance(around, Surroundings)
    leaves = {remote: remote.read(state).detach().requires_grad_() for remote in remotes}
    values = function(replace(state, stack=stack, elsewhere=lambda remote, _: leaves[remote]))
    inputs = [stack, *leaves.values()]
    gradients = [
        torch.autograd.grad(value.sum(), inputs, retain_graph=True, materialize_grads=True)
        if value.requires_grad
        else [*map(torch.zeros_like, inputs)]
        for value in values.values()
    ]
    found = []
    for at, remote in enumerate(leaves, start=1):
        spread = around.spreads(remote, state.sample.points)
        partials, inner = _differentiated(
            lambda terms, spread=spread: {"": spread.summands(terms)},  # type: ignore[misc]
            spread.remote.function.remotes,
            around.state(spread, state.unknowns),
        )
        slopes = torch.stack([each[at] for each in gradients]).nan_to_num(0, 0, 0)
        found.append(Dependence(spread, slopes, partials, inner))
    return gradients[-1][0].nan_to_num(0, 0, 0), found
