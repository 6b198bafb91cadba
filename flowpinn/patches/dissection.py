"""The order in which the links between cells are eliminated.

Groups of cells are merged in pairs, always the pair that leaves the fewest links to the others.
That needs no geometry, and on a regular mesh it amounts to nested dissection from the bottom up.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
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
    cells. `places` says where their columns go. Of its own columns, `inner` are eliminated and
    `outer` are left.
    """

    parts: list[int]
    places: list[Tensor]
    inner: Tensor
    outer: Tensor


class _Group(NamedTuple):
    """Merged parts that have no front yet, with the count of the links among them."""

    parts: list[int]
    inner: int


def dissect(
    first: Indices, second: Indices, links: list[Indices], border: int, like: Tensor
) -> list[Front]:
    """The fronts for links between these cells, given the columns of each cell's `links`.

    The first `border` columns belong to every cell, and the last front eliminates them.
    """
    columns = [np.concatenate([np.arange(border), own]) for own in links]
    fronts: list[Front] = []

    def close(parts: list[int], is_last: bool = False) -> int:
        distinct, places, counts = np.unique(
            np.concatenate([columns[part] for part in parts]),
            return_inverse=True,
            return_counts=True,
        )
        is_inner = ((counts > 1) & (distinct >= border)) | is_last
        order = np.argsort(~is_inner, kind="stable")
        spread = to_device(order.argsort()[places], like, torch.long)
        inner, outer = (to_device(distinct[m], like, torch.long) for m in (is_inner, ~is_inner))
        fronts.append(
            Front(parts, list(spread.split([len(columns[p]) for p in parts])), inner, outer)
        )
        columns.append(distinct[~is_inner])
        return len(columns) - 1

    groups = {cell: _Group([cell], 0) for cell in range(len(links))}
    for merged, (a, b, shared, outer) in enumerate(_merges(first, second, len(links)), len(links)):
        pair = [groups.pop(a), groups.pop(b)]
        if pair[0].inner + pair[1].inner + shared + outer > _SMALL:
            pair = [_Group([close(group.parts)], 0) if group.inner else group for group in pair]
        groups[merged] = _Group(
            pair[0].parts + pair[1].parts, pair[0].inner + pair[1].inner + shared
        )
    if len(groups) > 1:  # they share nothing but the border
        groups = {at: _Group([close(g.parts)], 0) if g.inner else g for at, g in groups.items()}
    if border or any(group.inner for group in groups.values()):
        close([part for group in groups.values() for part in group.parts], is_last=True)
    return fronts


def _merges(first: Indices, second: Indices, cells: int) -> Iterator[tuple[int, int, int, int]]:
    """Two groups, the links between them, and those that remain. New groups are numbered on."""
    pairs, counts = np.unique(first * cells + second, return_counts=True)
    neighbours: dict[int, Counter[int]] = {cell: Counter() for cell in range(cells)}
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        a, b = divmod(pair, cells)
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
