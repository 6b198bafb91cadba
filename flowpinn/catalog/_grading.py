"""Lines of a reference's mesh that close in on its singular points."""

from collections.abc import Sequence

import numpy as np

_RATIO = 0.3  # of each cell's width to the last, at which quartic elements still follow a power


def towards(lines: np.ndarray, places: Sequence[float], levels: float) -> np.ndarray:
    """With about `levels` more on each side of those at `places`, in geometric progression."""
    shares, added = _RATIO ** np.arange(1, round(levels) + 1), [lines]
    for at in (abs(lines - place).argmin() for place in places):
        neighbours = lines[max(at - 1, 0) : at + 2]
        added.append(lines[at] + np.outer(neighbours - lines[at], shares).ravel())
    return np.unique(np.concatenate(added))
