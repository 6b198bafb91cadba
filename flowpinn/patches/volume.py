"""Means over the cells of a mesh."""

import numpy as np
from torch import Tensor

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry.quadrature import gauss_rule
from flowpinn.geometry.solids.charts import Array
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.probes import PointProbe
from flowpinn.patches.trunk import Trunk
from flowpinn.transfer import to_device

_RULE = gauss_rule(7)  # enough for the two or three digits that a size or an error needs


class Volume:
    """Averages the fields of heads `(cells, fields, width)`.

    The features are orthonormal and the first is 1, so a whole cell needs no points.

    Attributes:
        shares: `(cells,)`, each cell's share of the mesh.
        total: the mesh's share of the bounding box of its problem.
    """

    def __init__(self, mesh: Mesh, trunk: Trunk) -> None:
        frames = (2 * mesh.cells.frames.halves / mesh.layout.widths).prod(axis=1)
        if (motion := mesh.cells.motion) is not None:
            ended = motion.ended(mesh.cells.boxes)
            frames = (frames + (2 * ended.halves / mesh.layout.widths).prod(axis=1)) / 2
        volumes, self._probe = frames * ~mesh.cut, None
        if mesh.cut.any():
            points, _, cells, weights = mesh.inside_cut_cells(_RULE)
            weights, at = weights * frames[cells], to_device(points, trunk.like)
            volumes = volumes + np.bincount(cells, weights, len(frames))
            self._probe = PointProbe(trunk, mesh.cells, cells, at, DerivativeSet(trunk.axes))
            self._weights = to_device(weights / volumes.sum(), trunk.like)
        self.total = float(volumes.sum())
        self.shares = to_device(volumes / self.total, trunk.like)
        self._whole = to_device(volumes / self.total * ~mesh.cut, trunk.like)

    def mean(self, heads: Tensor) -> Tensor:
        """`(fields,)`."""
        whole = self._whole @ heads[..., 0]
        return whole if self._probe is None else whole + self._weights @ self._probe.stack(heads)[0]

    def mean_square(self, heads: Tensor) -> Tensor:
        """`(fields,)`."""
        whole = self._whole @ heads.square().sum(dim=2)
        if self._probe is None:
            return whole
        return whole + self._weights @ self._probe.stack(heads)[0].square()

    def by_cut_cell(self, heads: Tensor) -> Array:
        """The mean square of all fields in each cell that is cut, and 0 in the others."""
        if self._probe is None:
            return np.zeros(len(heads))
        squares = (self._weights * self._probe.stack(heads)[0].square().sum(dim=1)).cpu().numpy()
        totals = np.bincount(self._probe.cells, squares, len(heads))
        return totals / self.shares.clamp(min=1e-300).cpu().numpy()

    def spread(self, heads: Tensor) -> Tensor:
        """The standard deviation of each field."""
        centred = heads.clone()
        centred[..., 0] -= self.mean(heads)
        return self.mean_square(centred).sqrt()
