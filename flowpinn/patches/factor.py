"""The triangular factor of a sparse Jacobian, on dense blocks.

A link is a row a + b, with one part in each of two cells. It is replaced by the two rows
√2 (a - λ) and √2 (b + λ), in a new column λ. The least sum of their squares is (a + b)², so the
problem is the same, but no row now involves two cells. All heads are then eliminated at once, in
batches. What remains is a system in λ alone, with some 25 columns for each face in place of some
100 for each cell, which is eliminated front by front.

Cholesky's method on JᵀJ is four times quicker than Householder's on J, but it squares a condition
number that fourth derivatives, thin cells or a missing condition raise past 10⁸. So it is tried
first, and its pivots tell whether it has kept enough digits. Both give the same triangle.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import pad

from flowpinn.patches.dissection import Front
from flowpinn.patches.jacobian import Batch, Jacobian, padded, thin_product

_ROOT_TWO = math.sqrt(2)
# The least share of its diagonal entry that a squared pivot may have. Pivots overstate the least
# singular value, so this leaves a step some three digits, which the next step refines.
_LEAST_PIVOT = 1e-10
_STRIP = 128  # rows of a symmetric product at a time; fewer would not keep BLAS at its speed


class _Step(NamedTuple):
    """The rows (R₁₁ R₁₂) of the factor for some eliminated columns."""

    triangle: Tensor
    coupling: Tensor


class Factor:
    """R with RᵀR = JᵀJ + diag(ridge)², for a positive `ridge` `(columns,)`."""

    def __init__(self, jacobian: Jacobian, ridge: Tensor, orthogonal: bool = False) -> None:
        self._jacobian = jacobian
        self._ridge, self._border_ridge = (part[..., 0] for part in jacobian.split(ridge[:, None]))
        self.is_orthogonal = orthogonal or not self._factorise(squared=True)
        """Whether it took Householder's method throughout, as it does if asked."""
        if self.is_orthogonal:
            self._factorise(squared=False)

    def solve(self, vectors: Tensor) -> Tensor:
        """(RᵀR)⁻¹ g for each column g of `(columns, K)`."""
        pattern = self._jacobian.pattern
        heads, unknowns = self._jacobian.split(vectors)
        shared = vectors.new_zeros(pattern.shared + 1, vectors.shape[1])
        border = slice(pattern.shared - pattern.border, pattern.shared)
        shared[border] = unknowns
        leaves = list(zip(pattern.batches, self._leaves, strict=True))
        fronts = list(zip(pattern.fronts, self._fronts, strict=True))
        own, inner = [], []
        for batch, (triangle, coupling) in leaves:
            own.append(solve_triangular(triangle.mT, heads[batch.cells], upper=False))
            pulls = thin_product(coupling.mT, own[-1]).flatten(0, 1)
            shared.index_add_(0, batch.columns.flatten(), -pulls)
        for front, (triangle, coupling) in fronts:
            inner.append(solve_triangular(triangle.mT, shared[front.inner], upper=False))
            shared.index_add_(0, front.outer, thin_product(coupling.mT, inner[-1]), alpha=-1)
        for front, (triangle, coupling) in reversed(fronts):
            rest = inner.pop() - thin_product(coupling, shared.index_select(0, front.outer))
            shared[front.inner] = solve_triangular(triangle, rest, upper=True)
        heads = torch.empty_like(heads)
        for batch, (triangle, coupling) in reversed(leaves):
            rest = own.pop() - thin_product(coupling, shared[batch.columns])
            heads[batch.cells] = solve_triangular(triangle, rest, upper=True)
        return torch.cat([heads.flatten(0, 1), shared[border]])

    def step(self, residuals: Tensor) -> Tensor:
        """The δ that minimises ‖r + J δ‖² + ‖ridge · δ‖², for each column r of `(rows, K)`."""
        return -self.solve(self._jacobian.transposed(residuals))

    def responses(self) -> Tensor:
        """The columns of (RᵀR)⁻¹ that belong to the unknowns."""
        picks = torch.ones_like(self._border_ridge).diag()
        return self.solve(torch.cat([picks.new_zeros(self._ridge.numel(), len(picks)), picks]))

    def _factorise(self, squared: bool) -> bool:
        """What is left of each part is R₂₂, or R₂₂ᵀR₂₂ if `squared`. False if digits were lost."""
        pattern, left = self._jacobian.pattern, dict[int, Tensor]()
        self._leaves, self._fronts = list[_Step](), list[_Step]()
        for batch in pattern.batches:
            # The trouble of a cut cell is its own, and need not slow the others.
            if not (found := self._squared_leaves(batch) if squared else None):
                step, rest = _reflected(self._leaves_of(batch), pattern.width)
                found = step, rest.mT @ rest if squared else rest
            self._leaves.append(found[0])
            for cell, rest in zip(batch.cells.tolist(), found[1], strict=True):
                count = pattern.border + pattern.link_counts[cell]
                left[cell] = rest[:count, :count]
        # Each link has two rows with the entry √2.
        own = self._jacobian.border.square().sum(dim=0)
        diagonal = torch.cat([own.new_full((pattern.shared - pattern.border,), 4), own])
        for number, front in enumerate(pattern.fronts, start=pattern.cells):
            parts, places = [left.pop(part) for part in front.parts], front.places
            if pattern.border and front is pattern.fronts[-1]:
                parts.append(self._border_ridge.pow(1 + squared).diag())
                places = [*places, torch.arange(front.size, device=own.device)[-pattern.border :]]
            if not squared:
                found = _reflected(_stacked(front, parts, places), front.eliminated)
            else:
                gram, count = _summed(front, parts, places), front.eliminated
                blocks = gram[:count, :count], gram[:count, count:], gram[count:, count:]
                if not (found := _cholesky(*blocks, diagonal[front.inner])):
                    return False
            self._fronts.append(found[0])
            left[number] = found[1]
        return True

    def _leaves_of(self, batch: Batch) -> Tensor:
        """Each cell's rows and its ridge, in the columns of its head, the border and its links.

        The rows that are not links have nothing in the last, so they shrink to a triangle first.
        """
        blocks, links = self._blocks(batch), batch.signs.shape[1]
        ridges = pad(self._ridge[batch.cells], (0, self._jacobian.pattern.border)).diag_embed()
        triangle = torch.linalg.qr(torch.cat([blocks[:, links:], ridges], dim=1), mode="r").R
        scales, signs = _ROOT_TWO ** batch.signs.abs()[..., None], _ROOT_TWO * batch.signs
        top = torch.cat([blocks[:, :links] * scales, signs.diag_embed()], dim=2)
        return torch.cat([top, pad(triangle, (0, links))], dim=1)

    def _blocks(self, batch: Batch) -> Tensor:
        """A batch's entries and then its border, of which each part of a link takes half."""
        jacobian, links = self._jacobian, batch.signs.shape[1]
        if not jacobian.pattern.border:
            return jacobian.blocks(batch)
        shares = padded(jacobian.border)[batch.rows]
        shares[:, :links] /= 1 + batch.signs.abs()[..., None]
        return torch.cat([jacobian.blocks(batch), shares], dim=2)

    def _squared_leaves(self, batch: Batch) -> tuple[_Step, Tensor] | None:
        """The same times its transpose, of which only the head's own block needs a product."""
        width, links = self._jacobian.pattern.width, batch.signs.shape[1]
        blocks, border = self._blocks(batch), self._jacobian.pattern.border
        halves = blocks[:, :links] * batch.signs[..., None]
        gram = (blocks.mT @ blocks).baddbmm_(halves.mT, halves)
        own, across, rest = gram, 2 * halves.mT, (2 * batch.signs.abs()).diag_embed()
        if border:
            own, (across, lower) = gram[:, :width, :width], across.split([width, border], dim=1)
            across = torch.cat([gram[:, :width, width:], across], dim=2)
            top = torch.cat([gram[:, width:, width:], lower], dim=2)
            rest = torch.cat([top, torch.cat([lower.mT, rest], dim=2)], dim=1)
        own.diagonal(dim1=1, dim2=2).add_(self._ridge[batch.cells].square())
        return _cholesky(own, across, rest, own.diagonal(dim1=1, dim2=2))


def _cholesky(
    own: Tensor, across: Tensor, rest: Tensor, diagonal: Tensor
) -> tuple[_Step, Tensor] | None:
    """Eliminate the first block of a symmetric matrix, unless that cancels its `diagonal`.

    It reads only the upper triangle, and leaves the result in `rest`. For a single matrix, only
    the upper triangle of that is right, which saves nearly half of the work.
    """
    lower, failed = torch.linalg.cholesky_ex(own.mT)
    pivots = lower.diagonal(dim1=-2, dim2=-1).square()
    if failed.any() or not (pivots >= _LEAST_PIVOT * diagonal).all():
        return None
    coupling = solve_triangular(lower, across, upper=False)
    if own.ndim > 2:
        return _Step(lower.mT, coupling), rest.baddbmm_(coupling.mT, coupling, alpha=-1)
    for start in range(0, len(rest), _STRIP):
        strip, later = slice(start, start + _STRIP), slice(start, None)
        rest[strip, later].addmm_(coupling[:, strip].T, coupling[:, later], alpha=-1)
    return _Step(lower.mT, coupling), rest


def _reflected(matrix: Tensor, count: int) -> tuple[_Step, Tensor]:
    """Eliminate the first `count` columns of a tall matrix."""
    triangle = torch.linalg.qr(matrix, mode="r").R
    top, rest = triangle[..., :count, :], triangle[..., count:, count:]
    return _Step(top[..., :count].clone(), top[..., count:].clone()), rest.clone()


def _stacked(front: Front, parts: list[Tensor], places: list[Tensor]) -> Tensor:
    transposed = parts[0].new_zeros(front.size, sum(map(len, parts)))
    blocks = transposed.split([len(part) for part in parts], dim=1)
    for block, columns, part in zip(blocks, places, parts, strict=True):
        block[columns] = part.T
    return transposed.T


def _summed(front: Front, parts: list[Tensor], places: list[Tensor]) -> Tensor:
    """A front's columns rise as its parent's do, so an upper triangle goes to an upper one."""
    total = parts[0].new_zeros(front.size, front.size)
    for columns, part in zip(places, parts, strict=True):
        rows = part.new_zeros(len(part), front.size).scatter_(1, columns.expand_as(part), part)
        total.index_add_(0, columns, rows)
    return total
