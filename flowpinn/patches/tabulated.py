"""Patches as tables and a fixed sequence of operations on them, which a program can hold."""

import numpy as np
import torch
from torch import Tensor, nn

from flowpinn.patches.coordinates import frames_of, in_frames
from flowpinn.patches.model import Patches
from flowpinn.patches.probes import REACH
from flowpinn.patches.tree import Tree
from flowpinn.patches.trunk import Trunk


class TabulatedPatches(nn.Module):
    """The values of some `Patches` on the CPU, with no NumPy and no branch on the points.

    The series is summed one line of polynomials at a time, so that no point holds all its features.
    """

    def __init__(self, patches: Patches) -> None:
        super().__init__()
        cells, trunk, self.heads = patches.cells, patches.trunk, patches.heads
        tree = Tree.of(cells)
        self._tests, self._lower, self._cells = map(
            torch.from_numpy, (tree.tests, tree.lower, tree.cells)
        )
        self._depth, self._levels = tree.depth, [patches.levels[bit] for bit in tree.bits]
        self._frames = frames_of(cells, np.arange(len(cells)), self.heads)
        self._time = None if cells.motion is None else cells.motion.time
        self._line, series = Trunk(1, trunk.degree, trunk.like), trunk.series(self.heads)
        leading = trunk.powers[:, :-1]
        # The polynomials are in order of their total degree, and so of their last within a line.
        self._series = {
            tuple(powers): series[..., (leading == powers).all(axis=1)]
            for powers in np.unique(leading, axis=0).tolist()
        }

    def owners(self, points: Tensor) -> Tensor:
        """The cell of each point `(N, axes)`, or a near one if it lies in none."""
        places = points.double()
        bits = [(level(places) > 0).double()[:, None] for level in self._levels]
        places, nodes = (
            torch.cat([places, *bits], dim=1),
            torch.zeros(len(points), dtype=torch.long),
        )
        for _ in range(self._depth):
            tests = self._tests[nodes]
            nodes = self._lower[nodes] + ((tests[:, :-1] * places).sum(dim=1) >= tests[:, -1])
        return self._cells[nodes]

    def forward(self, points: Tensor) -> Tensor:
        owners = self.owners(points)
        own = in_frames(points, [part[owners] for part in self._frames], self._time)
        lines = self._line.tables(own.clamp(-REACH, REACH).reshape(-1, 1), [(0,)])
        *leading, last = lines.reshape(*points.shape, -1).unbind(dim=1)
        total = points.new_zeros(())
        for powers, series in self._series.items():
            term = (series[owners] * last[:, None, : series.shape[-1]]).sum(dim=-1)
            for line, power in zip(leading, powers, strict=True):
                term = term * line[:, power, None]
            total = total + term
        return total
