"""Which cells are too coarse, and along which axes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowpinn.adaptive.newton import Fit
from flowpinn.geometry.boxes import Indices, Points
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.patches.coordinates import own_coordinates
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.scaling import balanced_stretches
from flowpinn.patches.trunk import Trunk
from flowpinn.transfer import to_device

# A residual that is over this many times a cell's highest polynomials comes partly from elsewhere.
_OWN = 10.0
# An error may hardly show in the residuals, as that of a pressure does not in a small cell.
# And residuals that leave no tail come from conditions that conflict, which no cell can mend.
_LEAST_OF_TAIL, _MOST_OF_TAIL = 0.05, 100.0
_ROUNDING = 1e-14  # of a field's values in a cell, which no smaller cell would improve on
# A second axis is split if that leaves under the first share, or the best leaves over the second.
_GAINS, _FALLS_SHORT = 0.25, 0.01
_LOPSIDED = 0.75  # of the way from a cell's centre to its side, where a singular point shows
_LEAKY = (
    0.01  # a known point with more leakage is still singular, however smooth the fit has made it
)
_NOTICED = 30.0  # other points that find this many times a cell's residual have found something new


class Indicators(NamedTuple):
    """What is known of the error in each box, over the fields' sizes.

    Attributes:
        errors: `(boxes,)`, its size within the box.
        spectrum: `(boxes, K)`, the shares of its square in the K highest polynomials.
        powers: `(K, axes)`, their degrees. Shrinking a box by s along an axis shrinks each by sᵖ.
        is_blind: `(boxes,)`, where the spectrum says nothing, so that every axis is suspect.
        leaks: `(boxes,)`, the part of it that is a net source, and so is felt elsewhere.
        foci: `(boxes, axes)`, 1 or -1 if its error comes from a singular point at that end, or 0.
        delays: `(boxes, axes)`, the halvings towards that point which a thin side sits out.
    """

    errors: Array
    spectrum: Array
    powers: Array
    is_blind: Mask
    leaks: Array
    foci: Array
    delays: Array

    @staticmethod
    def of(
        fit: Fit, sizes: Tensor, findings: Tensor | None, pull: float, points: Points = ()
    ) -> "Indicators":
        """From a fit's residuals and heads, and from the `findings` of other points in each cell.

        For a residual r and a tail t of the series, the error is r, or √(10 r t) if that is less.
        A cut cell's series means nothing, so its error is r. Residuals up to `pull` may come from
        the data, which leave the tail alone. `points` are the singular ones that are already known.
        """
        mesh, trunk, heads = (
            fit.linear.collocation.mesh,
            fit.fields.trunk,
            fit.fields.heads / sizes[:, None],
        )
        whole = np.sqrt(trunk.tails(heads).sum(axis=1))
        heads = heads / fit.linear.weighing.boosts[..., None]
        squares = trunk.tails(heads)
        tail = np.sqrt(squares.sum(axis=1))
        residuals = (
            (fit.linear.by_cell(fit.residual) / fit.linear.weighing.cell_weights).cpu().numpy()
        )
        own = np.sqrt(residuals * np.minimum(residuals, _OWN * tail))
        errors = np.where(
            mesh.cut, residuals, own.clip(_LEAST_OF_TAIL * tail, _MOST_OF_TAIL * tail)
        )
        errors = np.where(residuals < pull, np.minimum(errors, _OWN * tail) * ~mesh.cut, errors)
        is_blind = mesh.cut
        if findings is not None:
            found = findings.cpu().numpy()
            is_new = found > _NOTICED * residuals
            errors, is_blind = np.where(is_new, found, errors), is_blind | is_new
        errors = errors * (errors > _ROUNDING * heads[..., 0].abs().amax(dim=1).cpu().numpy())
        worst = _worst_cells(mesh, errors)
        spectrum = squares[worst] / np.maximum(tail[worst, None] ** 2, 1e-300)
        # Gauss's rule is exact to twice the degree, so it misses the square of what a series does.
        leakage = np.minimum(errors / np.maximum(trunk.middle(heads), 1e-300), 1) ** 2
        ends = mesh.cells.frames.ends_at(points)
        is_singular = ~mesh.cut & (trunk.is_rough(heads) | (ends.any(axis=1) & (leakage > _LEAKY)))
        centroids = _centroids(fit) if is_singular.any() else np.zeros_like(mesh.cells.anchors)
        foci = np.sign(centroids) * (abs(centroids) > _LOPSIDED) * is_singular[:, None]
        foci *= mesh.layout.may_be_singular(mesh.cells.frames, foci)[:, None]
        # Along a side, the residuals may come from a point at each of its ends.
        is_whole = 2 * mesh.cells.frames.halves == mesh.layout.widths
        is_unplaced = is_singular & (is_whole & (foci == 0)).any(axis=1) & foci.any(axis=1)
        is_blind, foci = is_blind | is_unplaced, foci * ~is_unplaced[:, None]
        foci = np.where(ends * is_singular[:, None], ends, foci)
        is_point = is_unplaced | (foci != 0).all(axis=1)
        delays = _delays(fit) * is_point[:, None] if is_point.any() else np.zeros_like(foci)
        # Elsewhere, a small cell that looks leaky only echoes a coarse neighbour.
        leaks = leakage * errors * foci.any(axis=1)
        by_box = (each[worst] for each in (is_blind, leaks, foci, delays))
        errors = errors * np.where(mesh.cut, 1, np.maximum(whole / np.maximum(tail, 1e-300), 1))
        return Indicators(errors[worst], spectrum, trunk.powers[trunk.is_high], *by_box)

    @staticmethod
    def of_series(trunk: Trunk, series: Tensor) -> "Indicators":
        """Of functions `(boxes, functions, width)` that are given, whose errors are their tails."""
        squares, none = trunk.tails(series), np.zeros((len(series), trunk.axes))
        totals = squares.sum(axis=1)
        spectrum, powers = (
            squares / np.maximum(totals, 1e-300)[:, None],
            trunk.powers[trunk.is_high],
        )
        return Indicators(np.sqrt(totals), spectrum, powers, totals < 0, 0 * totals, none, none)

    @staticmethod
    def of_spectra(mesh: Mesh, errors: Array, squares: Array, powers: Array) -> "Indicators":
        """Of errors by cell that are known, with their `squares` in polynomials of these powers."""
        worst, none = _worst_cells(mesh, errors), np.zeros_like(mesh.cells.boxes.low)
        spectrum = squares[worst] / np.maximum(squares[worst].sum(axis=1, keepdims=True), 1e-300)
        return Indicators(errors[worst], spectrum, powers, mesh.cut[worst], none[:, 0], none, none)

    def within(
        self, marks: Mask, priorities: Array, room: float, levels: Indices | int = 0
    ) -> Mask:
        """The most urgent marks that add no more than `room` boxes, with `levels` of grading."""
        order, graded = np.argsort(-priorities), marks & (self.foci != 0)
        added = 2 ** marks.sum(axis=1) - 1 + levels * (2 ** graded.sum(axis=1) - 1)
        fits = np.empty(len(order), dtype=bool)
        fits[order] = added[order].cumsum() <= room
        return marks & fits[:, None]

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
        is_needed = (excess[:, None] * best > 1) & (both < best / 2)
        helps = is_needed & ((left < _GAINS) | (best > _FALLS_SHORT))
        axes = (left == best) | helps | self.is_blind[:, None] | (self.foci != 0)
        return axes & (excess > 1)[:, None] & (self.delays == 0)


def _delays(fit: Fit) -> Array:
    """The halvings that make each cell square in the equations' own lengths, `(cells, axes)`.

    A point lies too near the neighbours of a thin cell, and those never get resolved.
    """
    halves = to_device(fit.linear.collocation.mesh.cells.frames.halves, fit.vector)
    stretches = [balanced_stretches(*equation, halves) for equation in fit.linear.equations]
    least = torch.stack(stretches).amin(dim=0).nan_to_num(1, 1).cpu().numpy()
    return np.log2(least / least.min(axis=1, keepdims=True)).round()


def _centroids(fit: Fit) -> Array:
    """Where each cell's squared residuals lie on average, in its own coordinates."""
    linear, cells = fit.linear, fit.linear.collocation.mesh.cells
    moments = np.zeros((len(cells), 1 + cells.anchors.shape[1]))
    squares = (fit.residual * ~linear.is_soft).square()
    for site, weights, span in zip(
        linear.collocation.sites, linear.weights, linear.spans, strict=True
    ):
        owners, by_point = site.probe.cells, squares[span].view_as(weights).sum(dim=1).cpu().numpy()
        local = own_coordinates(cells, owners, site.sample.points[-len(owners) :]).cpu().numpy()
        by_point = np.resize(by_point, len(owners))  # for both sides of a face
        for moment, factor in zip(moments.T, [1, *local.T], strict=True):
            moment += np.bincount(owners, by_point * factor, len(cells))
    return moments[:, 1:] / np.maximum(moments[:, :1], 1e-300)


def _worst_cells(mesh: Mesh, errors: Array) -> np.ndarray:
    order = np.lexsort([-errors, mesh.cells.box])
    return order[np.searchsorted(mesh.cells.box, np.arange(len(mesh.cells.boxes)))]
