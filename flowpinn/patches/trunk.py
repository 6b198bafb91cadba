"""The frozen features that all cells share, in a cell's own coordinates ξ ∈ [-1, 1]^axes."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np
import torch
from numpy.polynomial import legendre
from torch import Tensor

from flowpinn.derivatives import MultiIndex
from flowpinn.geometry import Stream, random_stream
from flowpinn.geometry.quadrature import gauss_rule
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.models import Flow
from flowpinn.transfer import to_device

# A flow's features are kept as Legendre series of this many more degrees than the encoder has.
_SERIES = 4
_FREQUENCY = 2.5  # radians across half a cell, of the sines from which a flow starts
_POINTS = 1024  # whose tables fit in the cache
_NEW = 1e-9  # of a feature: what adds less to the others than this is rounding
_SLOW = 0.02  # of its middle polynomials, that a singular cell keeps in its highest


class Trunk:
    """The features of a cell, which are orthonormal on it, with their derivatives.

    The encoder gives the products of Legendre polynomials up to a total `degree`. With a `mixing`
    `(polynomials, features)`, the features are those combinations of them. Tensors are made on the
    device and in the precision of `like`.
    """

    def __init__(self, axes: int, degree: int, like: Tensor, mixing: Tensor | None = None) -> None:
        self.axes, self.degree, self.like = axes, degree, like
        self.mixing = None if mixing is None else to_device(mixing, like)
        powers = (p for p in product(range(degree + 1), repeat=axes) if sum(p) <= degree)
        self.powers = np.array(sorted(powers, key=sum))
        """The degree of each polynomial along each axis. Those of a lower trunk come first."""
        self.width = len(self.powers) if mixing is None else mixing.shape[1]
        self.complete = degree - _SERIES * (mixing is not None)
        """The degree up to which it spans every polynomial."""
        self._factors: dict[tuple[MultiIndex, ...], list[Tensor]] = {}
        self._at_nodes: dict[tuple[MultiIndex, ...], Tensor] = {}

    @staticmethod
    def mixed(axes: int, degree: int, mixing: Tensor) -> "Trunk":
        """The trunk of an encoder of this degree, and of a flow that gave this `mixing`."""
        return Trunk(axes, degree + _SERIES, mixing.new_empty(0), mixing)

    @cached_property
    def rule(self) -> tuple[Array, Array]:
        """Gauss points on [0, 1] and their weights, with one more than a line's polynomials."""
        return gauss_rule(self.degree + 2)

    @cached_property
    def nodes(self) -> tuple[Array, Array]:
        """That rule along every axis: points ξ `(n, axes)`, and weights that sum to 1.

        On three axes, only the quarter whose indices are all even or all odd is kept. What that
        adds to an integral is a product of two alternating sums, and within the total degree, one
        of those is always small.
        """
        picks = np.array([*product(range(len(self.rule[0])), repeat=self.axes)])
        if self.axes > 2:
            picks = picks[(picks % 2 == picks[:, :1] % 2).all(axis=1)]
        weights = self.rule[1][picks].prod(axis=1)
        return 2 * self.rule[0][picks] - 1, weights / weights.sum()

    def tables(self, local: Tensor, indices: Sequence[MultiIndex]) -> Tensor:
        """These derivatives by ξ of each feature at points `(N, axes)`: `(N, indices, width)`."""
        (first, *lines), (factor, *factors) = self._lines(local.T), self._factors_of(tuple(indices))
        tables = first @ factor
        for line, factor in zip(lines, factors, strict=True):
            if local.requires_grad or len(local) <= _POINTS:
                tables = tables * (line @ factor)
            else:  # in parts, since fresh memory costs more than the arithmetic
                for part, rows in zip(tables.split(_POINTS), line.split(_POINTS), strict=True):
                    part *= rows @ factor
        tables = tables.view(len(local), len(indices), len(self.powers))
        return tables if self.mixing is None else tables @ self.mixing

    def at_nodes(self, indices: tuple[MultiIndex, ...]) -> Tensor:
        """The tables at `nodes`, which are the same for every cell."""
        if indices not in self._at_nodes:
            self._at_nodes[indices] = self.tables(to_device(self.nodes[0], self.like), indices)
        return self._at_nodes[indices]

    @cached_property
    def projection(self) -> Tensor:
        """`(n, width)`, which takes values at `nodes` to the head that is nearest to them."""
        values = self.at_nodes(((0,) * self.axes,))[:, 0]
        weighted = values * to_device(self.nodes[1], values)[:, None]
        if self.axes <= 2:  # the features are orthonormal on the nodes
            return weighted
        return torch.linalg.solve(values.T @ weighted, weighted.T).T

    def series(self, heads: Tensor) -> Tensor:
        """Heads `(…, width)` as coefficients of the polynomials."""
        return heads if self.mixing is None else heads @ self.mixing.T

    @cached_property
    def is_high(self) -> Mask:
        """The last two degrees of polynomials, since an even or an odd field lacks one of them."""
        return self.powers.sum(axis=1) >= self.complete - 1

    def tails(self, heads: Tensor) -> Array:
        """The squares of their coefficients in `(cells, fields, width)`, summed over the fields."""
        return self.series(heads).square().sum(dim=1).cpu().numpy()[:, self.is_high]

    def tail(self, heads: Tensor, sizes: Tensor) -> Array:
        """Their norm in each cell, over the fields' `sizes`."""
        return np.sqrt(self.tails(heads / sizes[:, None]).sum(axis=1))

    def middle(self, heads: Tensor) -> Array:
        """The norm of each cell's coefficients of two degrees that lie half way to the tail."""
        degrees = self.powers[: self.width].sum(axis=1)
        is_middle = to_device(abs(degrees - self.complete / 2 + 0.5) <= 0.5, heads)
        return (heads * is_middle).norm(dim=(1, 2)).cpu().numpy()

    def is_rough(self, heads: Tensor) -> Mask:
        """Whether each cell's series falls as slowly as it does at a singular point."""
        return np.sqrt(self.tails(heads).sum(axis=1)) > _SLOW * self.middle(heads)

    def _lines(self, x: Tensor) -> Sequence[Tensor]:
        """For each row of `(axes, N)`, multiples qₖ of Legendre's Pₖ, as `(N, degree + 1)`.

        They are scaled so that their recurrence is one operation for each degree.
        """
        rows = [torch.ones_like(x), x]
        for k in range(1, self.degree):
            rows.append(torch.addcmul(rows[-2], x, rows[-1], value=self._recurrence[0][k]))
        return torch.stack(rows, dim=-2).mT.unbind()

    @cached_property
    def _recurrence(self) -> tuple[list[float], Array]:
        """The aₖ of qₖ₊₁ = qₖ₋₁ + aₖ x qₖ from q₀ = 1 and q₁ = x, and the cₖ of Pₖ = cₖ qₖ."""
        steps, scales = [1.0], [1.0, 1.0]
        for k in range(1, self.degree):
            scales.append(-k / (k + 1) * scales[k - 1])
            steps.append((2 * k + 1) / (k + 1) * scales[k] / scales[k + 1])
        return steps, np.array(scales)

    def _factors_of(self, indices: tuple[MultiIndex, ...]) -> list[Tensor]:
        """For each axis, the matrix from its `_lines` to its factor in each entry of the tables."""
        if indices not in self._factors:
            self._factors[indices] = [
                to_device(np.hstack([self._slopes(order)[:, own] for order in orders]), self.like)
                for own, orders in zip(self.powers.T, zip(*indices, strict=True), strict=True)
            ]
        return self._factors[indices]

    def _slopes(self, order: int) -> Array:
        """Column k has that derivative of the normalised Pₖ, as a sum of the qⱼ."""
        lowered = legendre.legder(np.diag(np.sqrt(2 * np.arange(self.degree + 1) + 1)), order)
        missing = self.degree + 1 - len(lowered)
        return self._recurrence[1][:, None] * np.pad(lowered, [(0, missing), (0, 0)])


@torch.no_grad()
def trunk_with(flow: Flow, axes: int, degree: int, seed: int) -> Trunk:
    """The polynomials up to `degree`, and what a flow from sines of ξ adds to them.

    The polynomials stay, since splitting a cell gains nothing unless they are spanned to rounding.
    """
    full = Trunk(axes, degree + _SERIES, torch.empty(0, dtype=torch.float64))
    rng, like = random_stream(Stream.EMBEDDING, seed), next(flow.parameters(), full.like)
    phases = full.nodes[0] @ rng.uniform(-_FREQUENCY, _FREQUENCY, (axes, flow.width))
    start = np.sin(phases + rng.uniform(-np.pi, np.pi, flow.width))
    series = full.projection.T @ to_device(flow(to_device(start, like)), full.like)
    own = int((full.powers.sum(axis=1) <= degree).sum())
    directions, sizes, _ = torch.linalg.svd(series[own:], full_matrices=False)
    added = directions[:, sizes > _NEW * series.norm(dim=0).max()]
    return Trunk.mixed(axes, degree, torch.block_diag(torch.eye(own).to(added), added))
