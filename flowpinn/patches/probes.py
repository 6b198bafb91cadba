"""The linear map from the cells' heads to the fields and their derivatives at some points."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry.boxes import Boxes, Indices
from flowpinn.geometry.solids.charts import Array
from flowpinn.patches.cells import Cells
from flowpinn.patches.coordinates import Conversion, own_coordinates
from flowpinn.patches.trunk import Trunk
from flowpinn.transfer import to_device

# Polynomials of a high degree explode outside their cell, and a point on a wall may be far outside
# a tiny one. So past this many half widths from the centre, the fields stay as they are there.
REACH = 1.002


class Probe(ABC):
    """Reads heads `(cells, fields, width)` at N points, of which each lies in one of `cells`."""

    cells: Indices

    @abstractmethod
    def stack(self, heads: Tensor) -> Tensor:
        """The derivatives, `(streams, N, fields)`."""

    @abstractmethod
    def rows(self, partials: Tensor) -> Tensor:
        """From the partials `(terms, streams, N, fields)` by that stack to those by the heads.

        They are `(N, terms, fields, width)`, for the head of each point's own cell.
        """


class NodeProbe(Probe):
    """At the Gauss points of whole cells, which all share one table. The cells vary fastest."""

    def __init__(self, trunk: Trunk, cells: Cells, chosen: Indices, wanted: DerivativeSet) -> None:
        self._chosen = to_device(chosen, trunk.like, torch.long)
        self.cells = np.tile(chosen, len(trunk.nodes[1]))
        own = to_device(trunk.nodes[0].repeat(len(chosen), axis=0), trunk.like)
        self._conversion = Conversion.at(cells, self.cells, own, wanted)
        self._tables = trunk.at_nodes(self._conversion.indices)

    def stack(self, heads: Tensor) -> Tensor:
        values = self._tables.transpose(0, 1) @ heads[self._chosen].flatten(0, 1).T
        return self._conversion(values.reshape(len(values), -1, heads.shape[1]))

    def rows(self, partials: Tensor) -> Tensor:
        (terms, _, _, fields), (nodes, streams, _) = partials.shape, self._tables.shape
        by_point = self._conversion.transposed(partials).permute(2, 0, 3, 1)
        by_node = by_point.reshape(nodes, -1, streams)
        return (by_node @ self._tables).view(len(self.cells), terms, fields, -1)


class PointProbe(Probe):
    """At any points, each with a table of its own. Autograd can follow it to the points."""

    def __init__(
        self, trunk: Trunk, cells: Cells, owners: Indices, points: Tensor, wanted: DerivativeSet
    ) -> None:
        local = own_coordinates(cells, owners, points)
        within = local.clamp(-REACH, REACH)
        local = local + (within - local).detach() if local.requires_grad else within
        self._conversion = Conversion.at(cells, owners, local, wanted)
        self._tables = trunk.tables(local, self._conversion.indices)
        # Gauss points come in runs of one cell, whose head then need be fetched only once.
        run = len(trunk.rule[0])
        if len(owners) % run or (owners.reshape(-1, run) != owners[::run, None]).any():
            run = 1
        self.cells, self._owners = owners, to_device(owners[::run], points, torch.long)
        self._runs = self._tables.reshape(
            len(self._owners), run * self._tables.shape[1], trunk.width
        )

    def stack(self, heads: Tensor) -> Tensor:
        values = self._runs @ heads.index_select(0, self._owners).mT
        by_point = values.view(*self._tables.shape[:2], heads.shape[1])
        return self._conversion(by_point.transpose(0, 1))

    def rows(self, partials: Tensor) -> Tensor:
        by_point = self._conversion.transposed(partials).permute(2, 0, 3, 1)
        return (by_point.flatten(1, 2) @ self._tables).unflatten(1, by_point.shape[1:3])


def nodes_of(trunk: Trunk, cells: Cells, chosen: Indices) -> Array:
    """The Gauss points of these cells, in the order of a `NodeProbe`."""
    owners = np.tile(chosen, len(trunk.nodes[1]))
    return cells.placed(owners, _nodes_in(trunk, cells.frames[chosen]))


def _nodes_in(trunk: Trunk, boxes: Boxes) -> Array:
    return (boxes.centres + boxes.halves * trunk.nodes[0][:, None]).reshape(-1, trunk.axes)


class Piecewise(NamedTuple):
    """Fields on cells: in each, its head `(fields, width)` times the trunk's features."""

    trunk: Trunk
    cells: Cells
    heads: Tensor

    @staticmethod
    def constant(trunk: Trunk, whole: Boxes, levels: Tensor) -> "Piecewise":
        """Fields at these levels, in the one box `whole`."""
        heads, first = trunk.like.new_zeros(1, len(levels), trunk.width), np.zeros(1, np.int64)
        heads[..., 0] = to_device(levels, heads)
        return Piecewise(trunk, Cells(whole, first, first, whole.centres), heads)

    @staticmethod
    def joined(parts: Sequence["Piecewise"]) -> "Piecewise":
        cells = Cells.joined([part.cells for part in parts])
        return Piecewise(parts[0].trunk, cells, torch.cat([part.heads for part in parts]))

    def on(self, trunk: Trunk, cells: Cells, sources: Indices | None = None) -> Tensor:
        """The heads that carry these fields over to other cells, exactly where those were split.

        Each takes them from wherever its points lie, or from the one of its own `sources`. Beyond
        its frame a cell keeps the value at its edge, as a first guess at a later time should.
        """
        points, count = nodes_of(trunk, cells, np.arange(len(cells))), len(trunk.nodes[1])
        if cells.motion is not None:  # a later cell carries along what it starts from
            time, starts = cells.motion.time, _nodes_in(trunk, cells.frames)
            points = np.where(
                points[:, [time]] > self.cells.boxes.high[:, time].max(), starts, points
            )
        zones = np.tile(cells.zones, count) if self.cells.zones.any() else None
        owners = self.cells.locate(points, zones) if sources is None else np.tile(sources, count)
        within = to_device(self.cells.clipped(owners, points), self.heads)
        probe = PointProbe(self.trunk, self.cells, owners, within, DerivativeSet(trunk.axes))
        return projected(trunk, to_device(probe.stack(self.heads)[0], trunk.like))


def projected(trunk: Trunk, values: Tensor) -> Tensor:
    """The heads nearest to values `(N, fields)` at the Gauss points of all cells."""
    by_cell = values.unflatten(0, (len(trunk.projection), -1)).permute(1, 2, 0)
    # Without its mean, a field far from zero leaves no rounding in its high derivatives.
    heads = (by_cell - by_cell[..., :1]) @ trunk.projection
    heads[..., 0] += by_cell[..., 0]
    return heads
