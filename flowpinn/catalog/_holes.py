"""Round holes, stated once for a problem's domain and for its reference's mesh."""

from collections.abc import Sequence
from functools import reduce
from operator import sub

import numpy as np

from flowpinn.geometry import Ball, Box, Shape
from flowpinn.reference.meshes import Hole


def drilled(box: Box, **holes: Sequence[Hole]) -> Shape:
    """The box less the holes, which are named by their keywords."""
    balls = (
        Ball(**dict(zip(box.axes, hole.centre, strict=True)), radius=hole.radius, name=name)
        for name, group in holes.items()
        for hole in group
    )
    return reduce(sub, balls, box)


def on_any(holes: Sequence[Hole], *x: np.ndarray) -> np.ndarray:
    """Whether points of the boundary belong to one of these holes."""
    points = np.stack(x, axis=-1)
    return np.any([hole.distance(points) < hole.radius / 100 for hole in holes], axis=0)
