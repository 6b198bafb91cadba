"""Integrals of fields on cells, by Gauss's rule in those same cells."""

from functools import partial

import numpy as np
import scipy
import torch
from torch import Tensor

from flowpinn.geometry import Domain
from flowpinn.geometry.cubature import Cubature, Nodes, Reach
from flowpinn.patches.cells import Cells
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.probes import PointProbe
from flowpinn.patches.trunk import Trunk
from flowpinn.problem.spread import Spread, Spreads, Surroundings


class Integrals:
    """The remote quantities of any heads on one mesh. See `Spreads` for `is_fine`."""

    def __init__(self, mesh: Mesh, trunk: Trunk, is_fine: bool) -> None:
        self._mesh, self._trunk, self._probes = mesh, trunk, dict[Spread, PointProbe]()
        self.cubature = Cubature(mesh.layout.problem.domain, mesh.cells.boxes, mesh.layout.arcs)
        self._spreads = Spreads(len(trunk.rule[0]), self.cubature, is_fine)

    def of(self, heads: Tensor) -> Surroundings:
        return Surroundings(self._spreads, partial(self._stack, heads))

    def pulled(self, spread: Spread, partials: Tensor) -> "scipy.sparse.csr_array":
        """The slopes `(M, heads)` of a spread's sums, given those of its terms by the fields."""
        probe, cells = self._probe(spread), len(self._mesh.cells)
        (streams, _, fields), nodes = partials.shape, len(probe.cells)
        units = torch.eye(streams).to(partials)[..., None, None].expand(-1, -1, nodes, 1)
        tables = probe.rows(units)[:, :, 0].cpu().numpy()
        sums, picks, factors = (
            each.cpu().numpy() for each in (spread.sums, spread.picks, partials)
        )
        keys, blocks = np.unique(sums * cells + probe.cells[picks], return_inverse=True)
        entries = np.zeros((len(keys), fields, self._trunk.width))
        for stream, field in np.argwhere(factors.any(axis=1)):
            places = factors[stream, :, field], (blocks, picks)
            weights = scipy.sparse.coo_array(places, (len(keys), nodes))
            entries[:, field] += weights @ tables[:, stream]
        starts = np.searchsorted(keys // cells, np.arange(spread.count + 1))
        rows = entries.reshape(len(keys), 1, -1), keys % cells, starts
        return scipy.sparse.bsr_array(rows, (spread.count, cells * rows[0].shape[2])).tocsr()

    def _stack(self, heads: Tensor, spread: Spread) -> Tensor:
        return self._probe(spread).stack(heads)

    def _probe(self, spread: Spread) -> PointProbe:
        if spread not in self._probes:
            points, mesh = spread.nodes.points, self._mesh
            owners, streams = mesh.locate(points.cpu().numpy()), spread.remote.derivative_set
            self._probes[spread] = PointProbe(self._trunk, mesh.cells, owners, points, streams)
        return self._probes[spread]


class MovingCubature(Cubature):
    """That of cells which follow a front, whose points follow it too."""

    def __init__(self, domain: Domain, cells: Cells) -> None:
        super().__init__(domain, cells.boxes, ())
        assert cells.motion is not None
        self._motion = cells.motion

    def placed(self, nodes: Nodes, reach: Reach) -> Nodes:
        time, boxes = self._motion.time, self.boxes
        if 1 - time not in reach.axes:
            return nodes
        own = boxes.find(nodes.points)
        growths = np.diff(self._motion.speeds[own])[:, 0] / (2 * boxes.halves[own, 1 - time])
        ages = (nodes.points[:, time] - boxes.low[own, time]) * (nodes.normals[:, 1 - time] == 0)
        points = self._motion.placed(boxes, own, nodes.points)
        return nodes._replace(points=points, weights=nodes.weights * (1 + growths * ages))
