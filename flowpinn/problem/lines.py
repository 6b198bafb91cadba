"""The rule of an integral along one axis, which follows its limits and its kernel.

A model's cells resolve its fields, but a kernel or a weight may be far sharper than those. So the
rule also breaks wherever the integrand needs it to, as trials on constant fields show.
"""

from collections.abc import Sequence

import numpy as np
import torch

from flowpinn.errors import ProblemError
from flowpinn.geometry import MARGIN, Stream
from flowpinn.geometry.cubature import Cubature, Reach, Sums
from flowpinn.geometry.solids.charts import Array
from flowpinn.problem.expression import Expression
from flowpinn.problem.spread import Spread, Summed

_PLACES, _COUNTS = 32, (12, 18)  # of the trials, and the points of their two rules
# Towards a kernel's diagonal, each piece is a quarter of the last, and after so many the rest is
# summed as a geometric series. The verdict takes one more, and so sees what that misses.
_LEVELS = 13
_ROUNDINGS = 1e7  # so many numbers must lie across the last piece
_DIVERGENT = 0.99  # pieces that shrink no faster have no sum
_SETTLED = 1e-11  # of the largest integral, by which two rules may differ
_SMOOTH = 1e-10  # a kernel that the pieces change by less does without them
_ROUNDS, _MOST_KNOTS = 36, 128  # which corner a jump to ten digits, or follow some fifty waves


class Line:
    """Lays out the sums of `remote` between its `ends`, or along the whole axis."""

    def __init__(
        self,
        remote: Summed,
        reach: Reach,
        ends: Sequence[Expression],
        has_diagonal: bool,
        lattice: Cubature,
    ) -> None:
        self._remote, self._reach, self._ends, self._has_diagonal = (
            remote,
            reach,
            ends,
            has_diagonal,
        )
        domain, (self._axis,), self._lattice = remote.domain, reach.axes, lattice
        self._low, self._high = domain.bounds[domain.axes[self._axis]]
        self._places = domain.fixed_points(_PLACES if remote.axes else 1, Stream.PROBE).numpy()
        self._knots: Array = np.empty(0)
        self._ratio = self._diagonal_ratio() if has_diagonal else None
        self._find_knots()
        if self._ratio is not None and self._is_smooth():  # the knots have resolved it
            self._ratio = None

    def sums(self, places: Array, cubature: Cubature, count: int, is_fine: bool = False) -> Sums:
        if self._ratio is None:
            return self._broken(places, cubature, count, np.empty(0))
        found = self._broken(places, cubature, count, steps := self._steps(_LEVELS + is_fine))
        offsets, gaps = self._offsets(places, found), self._limits(places) - places[:, [self._axis]]
        # Only on a side of the diagonal where the last two pieces are whole.
        room = np.where(offsets > 0, gaps.max(axis=1)[found.sums], -gaps.min(axis=1)[found.sums])
        is_whole = (room > steps[-2]) & (gaps.prod(axis=1) <= 0)[found.sums]
        rings = [abs(offsets) < steps[-1], abs(offsets) < steps[-2]]
        tails = np.select(rings, [0, 1 / (1 - self._ratio)], 1)
        return found._replace(factors=found.factors * np.where(is_whole, tails, 1))

    def _broken(self, places: Array, cubature: Cubature, count: int, steps: Array) -> Sums:
        """At the knots, at the diagonal, and at these distances from it."""
        ends, breaks = self._limits(places), np.tile(self._knots, (len(places), 1))
        if self._has_diagonal:
            breaks = np.c_[breaks, places[:, [self._axis]] + np.r_[-steps, 0, steps]]
        edges = np.c_[ends, breaks.clip(ends.min(axis=1)[:, None], ends.max(axis=1)[:, None])]
        found = cubature.sums(places, self._reach, count, np.sort(edges, axis=1))
        return found._replace(factors=np.sign(ends[:, 1] - ends[:, 0])[found.sums])

    def _limits(self, places: Array) -> Array:
        """`(M, 2)`."""
        low, high = self._low, self._high
        if not self._ends:
            return np.tile([low, high], (len(places), 1))
        ends = np.stack([end.at(torch.from_numpy(places)).numpy() for end in self._ends], axis=1)
        if (beyond := ~(abs(ends - (low + high) / 2) <= (0.5 + MARGIN) * (high - low))).any():
            raise ProblemError(
                f"a limit of {self._remote.name!r} is {ends[beyond][0]:g}, outside its axis. Keep "
                f"it in with clamp({low:g}, {high:g})."
            )
        return ends

    def _steps(self, levels: int) -> Array:
        width, spacing = self._high - self._low, np.spacing(max(-self._low, self._high))
        most = int(np.log(width / (_ROUNDINGS * spacing)) / np.log(4))
        return width * 4.0 ** -np.arange(1, max(levels + min(most - _LEVELS - 1, 0), 3) + 1)

    def _offsets(self, places: Array, found: Sums) -> Array:
        """Those of each term from the diagonal."""
        return found.nodes.points[found.picks, self._axis] - places[found.sums, self._axis]

    @torch.no_grad()
    def _trial(self, found: Sums) -> Array:
        """The terms for constant fields."""
        remote, places = self._remote, torch.from_numpy(self._places)
        spread = Spread.of(remote, places, torch.arange(len(places)), found)
        shape = len(remote.derivative_set), len(found.nodes.points), remote.fields
        terms = spread.summands(spread.state(places.new_full(shape, 0.5), None, None))
        return terms.nan_to_num(0, 0, 0).numpy()

    def _diagonal_ratio(self) -> float:
        """That by which the pieces towards the diagonal shrink, which is ¼ for a bounded kernel."""
        steps = self._steps(_LEVELS)
        found = self._broken(self._places, self._lattice, _COUNTS[0], steps)
        rings = np.searchsorted(-steps, -abs(self._offsets(self._places, found)))
        *_, outer, inner, _ = np.bincount(rings, abs(self._trial(found)), len(steps) + 1)
        if inner > _DIVERGENT * outer:
            raise ProblemError(
                f"the kernel of {self._remote.name!r} is too singular to integrate. Subtract its "
                "singularity, or integrate by parts."
            )
        return inner / outer if outer else 0.25

    def _by_panel(self, found: Sums, edges: Array) -> Array:
        """The trial sums `(places, panels)` between these edges."""
        panels = np.searchsorted(edges[1:-1], found.nodes.points[found.picks, self._axis])
        totals = np.zeros((len(self._places), len(edges) - 1))
        np.add.at(totals, (found.sums, panels), self._trial(found))
        return totals

    def _find_knots(self) -> None:
        """Halve each panel until two rules agree in it. Cells may be as wide as the whole axis."""
        whole = Cubature.around(self._remote.domain, self._lattice.arcs, 1)
        for _ in range(_ROUNDS):
            edges = np.r_[self._low, self._knots, self._high]
            rough, fine = (
                self._by_panel(self.sums(self._places, whole, n), edges) for n in _COUNTS
            )
            is_open = abs(rough - fine).max(axis=0) > _SETTLED * abs(fine).sum(axis=1).max()
            if not is_open.any() or len(self._knots) + is_open.sum() > _MOST_KNOTS:
                return
            self._knots = np.union1d(self._knots, ((edges[1:] + edges[:-1]) / 2)[is_open])

    def _is_smooth(self) -> bool:
        """Whether the pieces towards the diagonal change nothing."""
        whole, edges = Cubature.around(self._remote.domain, self._lattice.arcs, 1), np.zeros(2)
        plain = self._broken(self._places, whole, _COUNTS[0], np.empty(0))
        graded = self.sums(self._places, whole, _COUNTS[0])
        first, second = (self._by_panel(each, edges) for each in (plain, graded))
        return bool(abs(first - second).max() <= _SMOOTH * abs(second).max())
