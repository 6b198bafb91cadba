"""What the cuts leave of a tile: how much, and where among its parameters."""

import math
from itertools import product

import numpy as np
from numpy.polynomial import legendre

from flowpinn.geometry.sampling import probe_points
from flowpinn.geometry.solids.charts import Array, Columns, Interval, Level, cumulative, locate
from flowpinn.geometry.solids.solid import Overlap, Tile

_PROBES = 2**13
_GOOD_YIELD = 0.3
_MOST_CELLS = 2**14
_MOST_DIMENSIONS = 4
_MOST_NODES = 64  # of Gauss's rule along one axis, which then follows twenty waves
_NARROWEST = 2.0**-34
_SLIVER = 1e-12  # of a tile: any less is left by rounding
_HALVINGS_PER_PROBE = 4


class Cover:
    """Cells of a tile's parameters, outside which its cuts keep nothing.

    Drawing in the cells and rejecting the rest is exact for any cover. Cells are halved, and the
    empty ones dropped, until few points are wasted: so a short arc of a large circle is found, and
    a thin wall is drawn about as fast as a thick one.

    `rate` is the share of draws that pass the cuts, or 0 if nothing is left. If there are cuts,
    `hits` are some parameters `(n, dimension)` that pass.
    """

    def __init__(self, tile: Tile) -> None:
        self.tile, self.rate = tile, 1.0
        self._use(np.array([np.zeros(tile.dimension), np.ones(tile.dimension)])[None])
        if not tile.cuts:
            return
        probes = probe_points(_PROBES, tile.dimension)
        self._try(probes)
        if self.rate < _GOOD_YIELD and self.searchable:
            self._refine(probes)
        if self.rate and self._is_an_artefact():
            self.rate = 0.0

    @property
    def searchable(self) -> bool:
        knotted = all(chart.knots is not None for chart in self.tile.charts)
        return knotted and 0 < self.tile.dimension <= _MOST_DIMENSIONS

    @property
    def log_measure(self) -> float:
        return self.tile.log_measure + math.log(self._volume * self.rate)

    def spread(self, unit: Array) -> Array:
        """Map the unit cube evenly onto the cells. The first parameter also picks the cell."""
        if not self.tile.cuts or not self.tile.dimension:
            return unit
        # On the very rim of a tile, a cut could go either way.
        unit = unit.clip(1e-9, 1 - 1e-9)
        cell, unit[:, 0] = locate(self._shares, unit[:, 0])
        return self._low[cell] + unit * self._size[cell]

    def weighted(self, count: int) -> tuple[Columns, Columns, Array]:
        """Up to about `count` points, their outward normals, and weights for an integral.

        A whole box gets Gauss's rule. Anything else gets Sobol points.
        """
        tile, dimension = self.tile, self.tile.dimension
        is_box = not tile.cuts and all(isinstance(c, Interval | Level) for c in tile.charts)
        if is_box and 0 < dimension <= _MOST_DIMENSIONS:
            nodes, shares = legendre.leggauss(min(round(count ** (1 / dimension)), _MOST_NODES))
            picks = np.indices((len(nodes),) * dimension).reshape(dimension, -1).T
            unit, weights = (nodes[picks] + 1) / 2, (shares[picks] / 2).prod(axis=1)
        else:
            unit = self.spread(probe_points(2 ** round(math.log2(count)), dimension))
            weights = np.full(len(unit), self._volume / len(unit))
        points, normals = tile.place(unit)
        kept = tile.keeps(points, normals)
        return (
            {axis: column[kept] for axis, column in points.items()},
            {axis: tile.outward * column[kept] for axis, column in normals.items()},
            math.exp(tile.log_measure) * weights[kept],
        )

    def _use(self, cells: Array) -> None:
        """Adopt cells `(n, 2, dimension)`, each given by its lowest and highest corner."""
        self._low, self._size = cells[:, 0], cells[:, 1] - cells[:, 0]
        volumes = self._size.prod(axis=1)
        self._volume, self._shares = volumes.sum().item(), cumulative(volumes)

    def _try(self, probes: Array) -> None:
        unit = self.spread(probes)
        self.hits = unit[self.tile.keeps(*self.tile.place(unit))]
        self.rate = len(self.hits) / len(unit)

    def _refine(self, probes: Array) -> None:
        knots = [np.unique(each) for chart in self.tile.charts for each in chart.knots or ()]
        spans = [np.stack([each[:-1], each[1:]], axis=1) for each in knots]
        cells = np.array(list(product(*spans))).transpose(0, 2, 1)
        verdicts = judge(self.tile, cells)
        while self.rate < _GOOD_YIELD:
            for _ in range(_HALVINGS_PER_PROBE):
                cells, verdicts = cells[verdicts >= 0], verdicts[verdicts >= 0]
                doubtful = (verdicts == 0) & (np.ptp(cells, axis=1).min(axis=1) > _NARROWEST)
                if finished := not doubtful.any() or len(cells) > _MOST_CELLS:
                    break
                halves, judged = _halve(self.tile, cells[doubtful])
                cells = np.concatenate([cells[~doubtful], halves[judged >= 0]])
                verdicts = np.concatenate([verdicts[~doubtful], judged[judged >= 0]])
            if not len(cells):
                self.rate = 0.0
                return
            self._use(cells)
            self._try(probes)
            if finished:
                return

    def _is_an_artefact(self) -> bool:
        """Whether the rest is a sliver, or a point of tangency that shrinks with the cuts' step."""
        lasting = self.tile.keeps(*self.tile.place(self.hits), scale=1 / 16)
        return self._volume * self.rate < _SLIVER or bool(lasting.mean() < 0.5)


def _halve(tile: Tile, cells: Array) -> tuple[Array, Overlap]:
    """Halve each cell along a parameter that settles one half, or else along its longest side."""
    count, _, dimension = cells.shape
    halves = np.tile(cells, (dimension, 2, 1, 1, 1))
    for along in range(dimension):
        halves[along, 0, :, 1, along] = halves[along, 1, :, 0, along] = cells[..., along].mean(1)
    verdicts = judge(tile, halves.reshape(-1, 2, dimension)).reshape(dimension, 2, count)
    best = (abs(verdicts).sum(axis=1) + np.ptp(cells, axis=1).T / 2).argmax(axis=0)
    chosen = best, slice(None), np.arange(count)
    return halves[chosen].reshape(-1, 2, dimension), verdicts[chosen].ravel()


def judge(tile: Tile, cells: Array) -> Overlap:
    """1 for a cell that passes the cuts whole, -1 for one that fails whole, and otherwise 0."""
    # Just within the cell, since a chart may jump at a knot.
    low, high = np.nextafter(cells[:, 0], 1), np.nextafter(cells[:, 1], 0)
    picks = np.array(list(product([False, True], repeat=tile.dimension)))
    points, normals = tile.place(np.where(picks[:, None], high, low).reshape(-1, tile.dimension))
    verdicts = np.ones(len(cells), dtype=np.int8)
    for cut in tile.cuts:
        corners = {a: x.reshape(len(picks), -1) for a, x in cut.moved(points, normals).items()}
        reach = {axis: np.ptp(x, axis=0) / 2 for axis, x in corners.items()}
        centre = {axis: x.min(axis=0) + reach[axis] for axis, x in corners.items()}
        verdicts = np.minimum(verdicts, np.int8(cut.wanted) * cut.solid.overlap(centre, reach))
    return verdicts
