"""The order in which the links between cells are eliminated.

Groups of cells are merged in pairs, always the pair that leaves the fewest links to the others.
That needs no geometry, and on a regular mesh it amounts to nested dissection from the bottom up.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry.boxes import Indices
from flowpinn.transfer import to_device

_SMALL = 96  # a front of fewer columns takes less time to factorise than to set up


class Front(NamedTuple):
    """One dense step of the factorisation.

    It stacks what is left of some `parts`, which are cells, or earlier fronts numbered after the
    cells. `places` says where their columns go. Of its own columns, which are in rising order, the
    run `inner` is eliminated and `outer` are left.
    """

    parts: list[int]
    places: list[Tensor]
    inner: slice
    outer: Tensor

    @property
    def eliminated(self) -> int:
        return self.inner.stop - self.inner.start

    @property
    def size(self) -> int:
        return self.eliminated + len(self.outer)


class _Group(NamedTuple):
    """Merged parts that have no front yet, with the count of the links among them."""

    parts: list[int]
    inner: int


class Dissection:
    """The tree of fronts for links between the cells `first` and `second`.

    The shared columns are those of the links, in the order in which they are eliminated, and then
    the `border`, which belongs to every cell.

    Attributes:
        columns: `(links,)`, that of each link.
    """

    def __init__(self, first: Indices, second: Indices, cells: int, border: int) -> None:
        pairs, pair, counts = np.unique(
            first * cells + second, return_inverse=True, return_counts=True
        )
        ends = np.stack(np.divmod(pairs, cells))
        self._parts = _tree(_merges(ends, counts, cells), cells, border)
        fronts = _meeting(ends, self._parts, cells)[pair] - cells
        self.columns = fronts.argsort(kind="stable").argsort()
        self._stops = np.bincount(fronts, minlength=len(self._parts)).cumsum()
        self._stops[-1:] += border

    def fronts(self, of_cells: list[Indices], like: Tensor) -> list[Front]:
        """Each front, given the shared columns of each cell in the cell's own order."""
        columns, fronts = list(of_cells), []
        for parts, (start, stop) in zip(
            self._parts, pairwise([0, *self._stops.tolist()]), strict=True
        ):
            given = [columns[part] for part in parts]
            own, places = np.unique(np.concatenate(given), return_inverse=True)
            columns.append(own[stop - start :])
            spread = to_device(places, like, torch.long).split_with_sizes([*map(len, given)])
            outer = to_device(columns[-1], like, torch.long)
            fronts.append(Front(parts, list(spread), slice(start, stop), outer))
        return fronts


def _tree(merges: Iterator[tuple[int, int, int, int]], cells: int, border: int) -> list[list[int]]:
    """The parts of each front. Small merges wait, and share the front of a later one."""
    fronts = list[list[int]]()

    def closed(group: _Group) -> _Group:
        if not group.inner:
            return group
        fronts.append(group.parts)
        return _Group([cells + len(fronts) - 1], 0)

    groups = {cell: _Group([cell], 0) for cell in range(cells)}
    for merged, (a, b, shared, outer) in enumerate(merges, cells):
        one, other = groups.pop(a), groups.pop(b)
        if one.inner + other.inner + shared + outer > _SMALL:
            one, other = closed(one), closed(other)
        groups[merged] = _Group(one.parts + other.parts, one.inner + other.inner + shared)
    last = [*groups.values()]
    if len(last) > 1:  # they share nothing but the border
        last = [*map(closed, last)]
    if border or last[0].inner:
        fronts.append([part for group in last for part in group.parts])
    return fronts


def _meeting(ends: Indices, fronts: list[list[int]], cells: int) -> Indices:
    """The first front that holds both cells of each pair `(2, pairs)`."""
    parents = np.arange(cells + len(fronts))
    for number, parts in enumerate(fronts, cells):
        parents[parts] = number
    while (is_lower := ends < ends[::-1]).any():
        ends = np.where(is_lower, parents[ends], ends)
    return ends[0]


def _merges(ends: Indices, counts: Indices, cells: int) -> Iterator[tuple[int, int, int, int]]:
    """Two groups, the links between them, and those that remain. New groups are numbered on."""
    neighbours: dict[int, Counter[int]] = {cell: Counter() for cell in range(cells)}
    for a, b, count in zip(*ends.tolist(), counts.tolist(), strict=True):
        neighbours[a][b] += count
        neighbours[b][a] += count
    sizes, members = [neighbours[cell].total() for cell in range(cells)], [1] * cells

    def offers(a: int) -> Iterator[tuple[int, int, int, int]]:
        for b, shared in neighbours[a].items():
            yield sizes[a] + sizes[b] - 2 * shared, members[a] + members[b], a, b

    waiting = [offer for cell in range(cells) for offer in offers(cell)]
    heapq.heapify(waiting)
    while waiting:
        outer, count, a, b = heapq.heappop(waiting)
        if a in neighbours and b in neighbours:
            yield a, b, neighbours[a][b], outer
            merged, around = len(sizes), neighbours.pop(a) + neighbours.pop(b)
            del around[a], around[b]
            neighbours[merged] = around
            sizes.append(outer)
            members.append(count)
            for other, shared in around.items():
                del neighbours[other][a], neighbours[other][b]
                neighbours[other][merged] = shared
            for offer in offers(merged):
                heapq.heappush(waiting, offer)
