"""A sparse Jacobian in which each row involves the head of one cell, or of two."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry.boxes import Indices
from flowpinn.patches.dissection import Dissection
from flowpinn.transfer import to_device

if TYPE_CHECKING:
    from flowpinn.patches.coupling import Coupling

_PADDING = 1.25  # cells are batched with those that have up to this many times their rows
_BATCH_ENTRIES = 2**20  # so that a batch stays in the cache while it is factorised


class Batch(NamedTuple):
    """Cells whose rows are padded to one count, so that they can be worked on together.

    Attributes:
        cells: `(G,)`.
        rows: `(G, R)`, each row's place in the residuals. Padding has the place past their end.
        signs: `(G, L)`, for the first rows, which are links: 1 in one of their cells and -1 in the
            other. Padding has 0.
        columns: `(G, border + L)`, the shared columns of the border and of those links.
        span: its part of the Jacobian's entries.
    """

    cells: Tensor
    rows: Tensor
    signs: Tensor
    columns: Tensor
    span: slice


class Pattern:
    """Where a Jacobian has entries, and the order in which it is factorised.

    Row i involves the cell `first[i]`. If it is a *link*, it also involves `second[i]`, which is
    otherwise -1. Each cell has `width` columns, and a dense `border` of the unknowns follows them.
    `owners` `(2, rows)` has both cells of each row, or its one cell twice, and `slots` has the
    places of their parts among the entries.
    """

    def __init__(
        self, first: Indices, second: Indices, cells: int, width: int, border: int, like: Tensor
    ) -> None:
        self.rows, self.cells, self.width, self.border = len(first), cells, width, border
        self.owners = to_device(
            np.stack([first, np.where(second < 0, first, second)]), like, torch.long
        )
        links = np.flatnonzero(second >= 0)
        self.shared = border + len(links)
        # The parts of rows, sorted by cell, and within a cell with the links first.
        owners = np.r_[first[links], second[links], first[second < 0]]
        order = np.argsort(owners, kind="stable")
        rows = np.r_[links, links, np.flatnonzero(second < 0)][order]
        signs = np.repeat([1, -1, 0], [len(links), len(links), len(first) - len(links)])[order]
        dissection = Dissection(first[links], second[links], cells, border)
        columns = np.r_[dissection.columns, dissection.columns, np.zeros_like(first)][order]
        of_border = np.arange(len(links), self.shared)
        counts = np.bincount(owners, minlength=cells)
        link_counts = np.bincount(owners[: 2 * len(links)], minlength=cells)
        starts = counts.cumsum() - counts

        self.batches: list[Batch] = []
        bases, self.size = np.zeros(cells, dtype=np.int64), 0
        for members in _batches(counts + width + 2 * link_counts, width):
            height, most = max(counts[members].max(), 1), link_counts[members].max()
            at = np.minimum(starts[members, None] + np.arange(height), len(rows) - 1)
            is_row = np.arange(height) < counts[members, None]
            is_link = np.arange(most) < link_counts[members, None]
            shared = np.where(is_link, columns[at[:, :most]], self.shared)
            self.batches.append(
                Batch(
                    to_device(members, like, torch.long),
                    to_device(np.where(is_row, rows[at], self.rows), like, torch.long),
                    to_device(signs[at[:, :most]] * is_link, like),
                    to_device(np.c_[np.tile(of_border, (len(at), 1)), shared], like, torch.long),
                    slice(self.size, self.size + height * len(members)),
                )
            )
            bases[members] = self.size + height * np.arange(len(members))
            self.size += height * len(members)

        slots = np.zeros((2, self.rows), dtype=np.int64)
        slots[1 * (signs < 0), rows] = (bases - starts).repeat(counts) + np.arange(len(rows))
        self.slots = to_device(slots, like, torch.long)
        own = [columns[start : start + n] for start, n in zip(starts, link_counts, strict=True)]
        self.link_counts: list[int] = link_counts.tolist()
        self.fronts = dissection.fronts([np.concatenate([of_border, each]) for each in own], like)


def _batches(costs: Indices, width: int) -> list[Indices]:
    classes = (np.log(costs / costs.min()) / np.log(_PADDING)).astype(int)
    batches = []
    for members in (np.flatnonzero(classes == each) for each in np.unique(classes)):
        parts = 1 + costs[members].sum() * width // _BATCH_ENTRIES
        batches += np.array_split(members, min(parts, len(members)))
    return batches


class Jacobian:
    """The entries of a `Pattern`: `entries` `(slots, width)` and `border` `(rows, unknowns)`.

    A vector of its columns has the cells' heads, and then the unknowns. Products take several
    vectors at once, as the columns of a matrix. `couplings` add rows that reach beyond the pattern.
    """

    def __init__(self, pattern: Pattern, like: Tensor) -> None:
        self.pattern = pattern
        self.entries = like.new_zeros(pattern.size, pattern.width)
        self.border = like.new_zeros(pattern.rows, pattern.border)
        self.couplings: list[Coupling] = []

    def of_heads(self, rows: Tensor) -> "Jacobian":
        """A copy with zeros in the border, and in all but these rows."""
        other = copy.copy(self)
        other.entries, other.border = self.entries.clone(), torch.zeros_like(self.border)
        other.entries[self.pattern.slots[0, ~rows]] = 0
        other.couplings = [each for each in self.couplings if rows[each.span].all()]
        return other

    def less(self, other: "Jacobian") -> "Jacobian":
        """Its difference from another of the same pattern, with no border."""
        found = copy.copy(self)
        found.entries = self.entries - other.entries
        found.couplings = [*self.couplings, *(replace(c, outer=-c.outer) for c in other.couplings)]
        return found

    def blocks(self, batch: Batch) -> Tensor:
        """The entries of a batch, `(G, R, width)`."""
        return self.entries[batch.span].unflatten(0, batch.rows.shape)

    def times(self, vectors: Tensor) -> Tensor:
        """J x, from `(columns, K)` to `(rows, K)`."""
        heads, unknowns = self.split(vectors)
        product = padded(self.border @ unknowns)
        for batch in self.pattern.batches:
            parts = thin_product(self.blocks(batch), heads[batch.cells])
            product.index_add_(0, batch.rows.flatten(), parts.flatten(0, 1))
        for coupling in self.couplings:
            product[coupling.span] += coupling.times(heads.flatten(0, 1))
        return product[:-1]

    def transposed(self, vectors: Tensor) -> Tensor:
        """Jᵀ y, from `(rows, K)` to `(columns, K)`."""
        pattern, extended = self.pattern, padded(vectors)
        heads = vectors.new_empty(pattern.cells, pattern.width, vectors.shape[1])
        for batch in pattern.batches:
            heads[batch.cells] = thin_product(self.blocks(batch).mT, extended[batch.rows])
        for coupling in self.couplings:
            heads += coupling.transposed(vectors).view_as(heads)
        return torch.cat([heads.flatten(0, 1), self.border.T @ vectors])

    def split(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """`(columns, K)` as `(cells, width, K)` and `(unknowns, K)`."""
        own = self.pattern.cells * self.pattern.width
        return vectors[:own].unflatten(0, (self.pattern.cells, -1)), vectors[own:]


def thin_product(matrices: Tensor, vectors: Tensor) -> Tensor:
    """`matrices @ vectors`. For a few vectors, BLAS is several times quicker on the transposes."""
    return (vectors.mT @ matrices.mT).mT


def padded(rows: Tensor) -> Tensor:
    """With a last row of zeros, for the padding to point at."""
    return torch.cat([rows, rows.new_zeros(1, rows.shape[1])])
