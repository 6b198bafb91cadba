"""The rows of a large table in groups of neighbours."""

from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor


class Groups(NamedTuple):
    """The group of each row, and for each group the row that lies nearest to its middle."""

    members: Tensor
    leaders: Tensor

    @staticmethod
    def of(places: np.ndarray, kinds: np.ndarray, count: int) -> "Groups":
        """About `count` equal groups of `(N, axes)` places, none of which mixes two `kinds`.

        A count that is a power of two gives the leaves of a k-d tree.
        """
        leaf = max(len(places) // count, 1)
        order = scipy.spatial.KDTree(places, leafsize=leaf, compact_nodes=False).indices
        order = order[kinds[order].argsort(kind="stable")]
        steps = np.diff(np.arange(len(order)) * count // len(order)) | np.diff(kinds[order])
        starts, ranks = np.flatnonzero(np.r_[1, steps]), np.r_[0, (steps != 0).cumsum()]
        middles = np.add.reduceat(places[order], starts) / np.bincount(ranks)[:, None]
        distances = np.square(places[order] - middles[ranks]).sum(axis=1)
        nearest = np.flatnonzero(distances == np.minimum.reduceat(distances, starts)[ranks])
        members = np.empty_like(ranks)
        members[order] = ranks
        leaders = order[nearest[np.searchsorted(nearest, starts)]]
        return Groups(torch.from_numpy(members), torch.from_numpy(leaders))
