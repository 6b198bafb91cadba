"""Which cells are too coarse, and along which axes."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from flowpinn.adaptive.newton import Fit
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.trunk import Trunk

# A residual that is over this many times a cell's highest polynomials comes partly from elsewhere.
_OWN = 10.0
_ROUNDING = 1e-14  # of a field's values in a cell, which no smaller cell would improve on
_NOTICED = 30.0  # scouts that find this many times a cell's residual have found something new


class Errors(NamedTuple):
    """What is known of the error in each box, over the fields' sizes.

    Attributes:
        local: `(boxes,)`, its size within the box.
        spectrum: `(boxes, K)`, the shares of its square in the K highest polynomials.
        powers: `(K, axes)`, their degrees. Shrinking a box by s along an axis shrinks each by sᵖ.
        is_blind: `(boxes,)`, where the spectrum says nothing, so that every axis is suspect.
    """

    local: Array
    spectrum: Array
    powers: Array
    is_blind: Mask

    @staticmethod
    def of(fit: Fit, sizes: Tensor, findings: Tensor | None = None) -> "Errors":
        """From a fit's residuals and heads, and from what scouts or data show in each cell."""
        collocation = fit.linear.collocation
        mesh, trunk, heads = collocation.mesh, collocation.trunk, collocation.split(fit.vector)[0]
        heads = heads / sizes[:, None]
        squares = tails(trunk, heads)
        residuals, tail = fit.linear.by_cell(fit.residual).cpu().numpy(), np.sqrt(squares.sum(1))
        local = np.where(
            mesh.cut, residuals, np.sqrt(residuals * np.minimum(residuals, _OWN * tail))
        )
        is_blind = mesh.cut | (residuals > 1e3 * _OWN * tail)
        if findings is not None:
            found = findings.cpu().numpy()
            is_new = found > _NOTICED * residuals
            local, is_blind = np.where(is_new, found, local), is_blind | is_new
        local = local * (local > _ROUNDING * heads[..., 0].abs().amax(dim=1).cpu().numpy())
        worst = _worst_cells(mesh, local)
        spectrum = squares[worst] / np.maximum(tail[worst, None] ** 2, 1e-300)
        return Errors(local[worst], spectrum, trunk.powers[_is_high(trunk)], is_blind[worst])

    def after(self, factors: Array) -> Array:
        """The share of each error that is left if all boxes shrink by `factors` along the axes.

        It is `(boxes,)` for factors `(axes,)`, and `(boxes, n)` for `(n, axes)`.
        """
        return np.sqrt(self.spectrum @ (factors[..., None, :] ** (2 * self.powers)).prod(axis=-1).T)

    def halved(self) -> Array:
        """That share for each axis that could be halved, `(boxes, axes)`."""
        return self.after(1 - np.eye(self.powers.shape[1]) / 2)

    def marks(self, excess: Array) -> Mask:
        """The axes along which to halve each box whose error is `excess` times too large.

        One is the axis that gains most. Another joins it if that is not enough and it gains too.
        """
        left = self.halved()
        best = left.min(axis=1, keepdims=True)
        both = self.after(np.full(left.shape[1], 0.5))[:, None]
        helps = (
            (excess[:, None] * best > 1) & (left < np.maximum(0.25, 2 * best)) & (both < best / 2)
        )
        return (excess > 1)[:, None] & ((left == best) | helps | self.is_blind[:, None])


def tails(trunk: Trunk, heads: Tensor) -> Array:
    """The squared coefficients of the highest polynomials over all fields, `(cells, K)`."""
    return trunk.series(heads).square().sum(dim=1).cpu().numpy()[:, _is_high(trunk)]


def _is_high(trunk: Trunk) -> Mask:
    """Two degrees, since an even or an odd field has nothing in one of them."""
    return trunk.powers.sum(axis=1) >= trunk.complete - 1


def _worst_cells(mesh: Mesh, errors: Array) -> np.ndarray:
    order = np.lexsort([-errors, mesh.cells.box])
    return order[np.searchsorted(mesh.cells.box, np.arange(len(mesh.cells.boxes)))]
