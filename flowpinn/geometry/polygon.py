"""The inside of a closed line of straight edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowpinn.errors import ProblemError
from flowpinn.geometry.domain import TIME
from flowpinn.geometry.naming import checked_name
from flowpinn.geometry.shape import Shape
from flowpinn.geometry.solids.charts import Array
from flowpinn.geometry.solids.outline import Outline

_ROUNDING = 1e-11  # of a width
_USAGE = "as in Polygon([(0, 0), (1, 0), (0, 1)]) or Polygon(r=[0, 1, 0], z=[0, 0, 1])"


class Polygon(Shape):
    """The inside of a closed line of straight edges that does not cross or touch itself.

    Write `Polygon([(0, 0), (1, 1), (1, -1)])` for the axes x and y, or name the axes, as in
    `Polygon(r=[0, 1, 0], z=[0, 0, 1])`.

    Args:
        vertices: `(E, 2)`, in order around it either way. The last may repeat the first.
        name: the name by which a condition selects all its edges.
        edges: a name, or None, for the edge from each vertex to the next.
        **columns: in place of `vertices`, their coordinates along each of two named axes.
    """

    def __init__(
        self,
        vertices: ArrayLike | None = None,
        *,
        name: str | None = None,
        edges: Sequence[str | None] | None = None,
        **columns: ArrayLike,
    ) -> None:
        if len(columns) != (2 if vertices is None else 0):
            raise ProblemError(f"A Polygon needs either its vertices or two axes, {_USAGE}.")
        if TIME in columns:
            raise ProblemError(
                "A Polygon lies in space. To add time, write Polygon(…) * fp.Box(t=(0, 1))."
            )
        axes, corners = tuple(columns) or ("x", "y"), _corners(vertices, list(columns.values()))
        _require_simple(corners)
        names = _edge_names(edges, len(corners), name)
        super().__init__(axes, Outline(axes, corners, names, checked_name(name)), {})


def _corners(vertices: Any, columns: list[Any]) -> Array:
    """`(E, 2)`, without a closing vertex."""
    try:
        corners = np.asarray(np.transpose(columns) if columns else vertices).astype(np.float64)
    except (TypeError, ValueError):
        corners = np.empty(0)
    if corners.shape[1:] != (2,) or len(corners) < 3 or not np.isfinite(corners).all():
        raise ProblemError(f"A Polygon needs three or more pairs of finite numbers, {_USAGE}.")
    closed = (abs(corners[-1] - corners[0]) <= _ROUNDING * np.ptp(corners, axis=0)).all()
    return corners[:-1] if closed else corners


def _edge_names(edges: Sequence[str | None] | None, count: int, name: object) -> list[str | None]:
    if edges is None:
        return [None] * count
    if not isinstance(edges, list | tuple) or len(edges) != count:
        raise ProblemError(
            f"edges must be a list with a name or None for each of the {count} edges, "
            f"not {edges!r}."
        )
    if name is not None and name in edges:
        raise ProblemError(f"{name!r} names both the Polygon and an edge. Rename one of them.")
    return [checked_name(edge) for edge in edges]


def _require_simple(corners: Array) -> None:
    widths = np.ptp(corners, axis=0)
    starts = (corners - corners[0]) / np.where(widths > 0, widths, 1)
    if np.linalg.matrix_rank(starts, tol=_ROUNDING) < 2:
        raise ProblemError("A Polygon needs some area, but its vertices lie on one line.")
    ends = np.roll(starts, -1, axis=0)
    if (repeated := np.flatnonzero((starts == ends).all(axis=1))).size:
        raise ProblemError(
            f"The Polygon repeats the vertex {tuple(corners[repeated[0]].tolist())}. Give it once."
        )
    low, high = np.minimum(starts, ends), np.maximum(starts, ends) + _ROUNDING
    # An edge that folds back on its neighbour also touches the next one, so neighbours are skipped.
    for edge in range(len(corners) - 2):
        later = slice(edge + 2, len(corners) - (edge == 0))
        a, b, c, d = starts[edge], ends[edge], starts[later], ends[later]
        meet = (
            ((low[later] <= high[edge]) & (low[edge] <= high[later])).all(axis=1)
            & (_turn(a, b, c) * _turn(a, b, d) <= 0)
            & (_turn(c, d, a) * _turn(c, d, b) <= 0)
        )
        if meet.any():
            first, second = (tuple(corners[at].tolist()) for at in (edge, edge + 2 + meet.argmax()))
            raise ProblemError(
                f"The Polygon crosses or touches itself, on the edges from {first} and from "
                f"{second}. List the vertices in order around it, and cut any hole with -."
            )


def _turn(a: Array, b: Array, c: Array) -> Array:
    """1 if c is to the left of the line from a to b, -1 if to the right, and 0 if on it."""
    along, to = b - a, c - a
    cross = along[..., 0] * to[..., 1] - along[..., 1] * to[..., 0]
    return np.sign(cross) * (abs(cross) > _ROUNDING * np.linalg.norm(along, axis=-1))
