"""The equations in residual space, for a network whose Jacobian is too wide to keep."""

from functools import reduce
from itertools import accumulate, combinations_with_replacement, pairwise

import torch
from torch import Tensor

from flowpinn.derivatives import Rows
from flowpinn.objective.chunked import Chunked
from flowpinn.objective.objective import Batch, Objective
from flowpinn.optim import Products

_TILE_ROWS = 128


class Layered(Chunked):
    """The equations in residual space, for a network whose Jacobian is too wide to keep.

    Keeps each layer's inputs and gradients, whose outer products are the rows of J.

    They take about 2·streams / width of its memory. JJᵀ is summed over the layers, tile by tile.
    Of several processes, each has all the rows, and a share of the tiles of JJᵀ.
    """

    def __init__(self, objective: Objective, batch: Batch) -> None:
        # A GPU needs large tiles to be kept busy, and a CPU small ones to stay in its cache.
        super().__init__(objective, batch, _TILE_ROWS * (1 if objective.network.like.is_cpu else 8))

    def linearise(self) -> tuple[Tensor, Products]:
        """r, with JJᵀ and the products with J at the present weights."""
        terms = [term for chunk in self._chunks for term in self._objective.factored(chunk)]
        parts, tiles = zip(*terms, strict=True)
        lengths, widths = [len(part) for part in parts], [rows.columns for rows in tiles[0]]
        spans = [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
        communicator = self._objective.communicator
        gram = parts[0].new_zeros(sum(lengths), sum(lengths))
        pairs = list(combinations_with_replacement(zip(spans, tiles, strict=True), 2))
        for (ours, tile), (theirs, other) in pairs[communicator.rank :: communicator.size]:
            block = reduce(Tensor.add_, map(Rows.inner, tile, other))
            gram[ours, theirs], gram[theirs, ours] = block, block.T

        def times(step: Tensor) -> Tensor:
            pieces = step.split(widths)
            by_tile = ([r.times(p) for r, p in zip(tile, pieces, strict=True)] for tile in tiles)
            return torch.cat([torch.stack(layers).sum(dim=0) for layers in by_tile])

        def transposed(vector: Tensor) -> Tensor:
            total = vector.new_zeros(sum(widths))
            for tile, part in zip(tiles, vector.split(lengths), strict=True):
                total += torch.cat([rows.transposed(part) for rows in tile])
            return total

        return torch.cat(parts), Products(communicator.sum(gram), transposed, times, wide=True)
