"""The cells of a solution on patches."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LogNorm
from matplotlib.path import Path

from flowpinn.geometry import Domain
from flowpinn.geometry.solids.charts import Array
from flowpinn.geometry.surfaces import Arc, Flat, Surface
from flowpinn.patches import Patches
from flowpinn.patches.cells import Cells
from flowpinn.plot.canvas import colour_bar, label, new_axes
from flowpinn.plot.sections import aspect_of
from flowpinn.problem import Problem
from flowpinn.solution import Solution

_PIXEL = 1 / 400  # of an axis: a narrower box would not show, so it is drawn as a line or a dot
_EDGE, _EDGE_PER_SHARE = 0.5, 25  # in points: a narrow box has thinner edges, lest they hide it
_LEAST_RANGE = 100  # of the scale of widths, so that cells of nearly one width look alike
_SEAM: Mapping[str, Any] = {"color": "red", "linestyle": "--", "linewidth": 1}


def cells(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """Draw the cells of a solution on patches, with the problem's interfaces dashed.

    On one axis, each cell's width is drawn over its place. On two, each box is clipped to the shape
    and coloured by its narrower side. Widths are on a logarithmic scale, and a box that is too thin
    to see is drawn as a line or a dot of its colour.

    Args:
        solution: a solution whose model is `Patches`, on one or two axes.
        ax: the Axes to draw on, which are returned. By default, a new figure is made.
    """
    if not isinstance(solution, Solution):
        raise TypeError(f"fp.plot.cells takes a Solution, not a {type(solution).__name__}.")
    if not isinstance(model := solution.model, Patches):
        raise TypeError(
            f"Only fp.Patches have cells, and this solution's model is a {type(model).__name__}. "
            "On one or two axes, fp.solve(problem) without a model or stages gives patches."
        )
    if len((problem := solution.problem).axes) > 2:
        raise ValueError(
            "fp.plot.cells draws one or two axes. The corners of these cells are "
            "solution.model.cells.frames.low and .high."
        )
    aspect = aspect_of(problem.domain, problem.axes)
    ax = new_axes(scale=1.4, aspect=aspect) if ax is None else ax
    if aspect:
        ax.set_aspect("equal")
    (_on_a_line if len(problem.axes) == 1 else _on_a_plane)(ax, problem, model.cells)
    count = f"{len(model.cells):,} cell{'s' * (len(model.cells) > 1)}"
    ax.set_title(f"{count} of degree {model.degree}", fontsize="medium")
    return ax


def _on_a_line(ax: Axes, problem: Problem, cells: Cells) -> None:
    boxes = cells.boxes
    widths = 2 * boxes.halves[:, 0]
    ax.hlines(widths, boxes.low[:, 0], boxes.high[:, 0], linewidth=2)
    ax.plot(np.r_[boxes.low[:, 0], boxes.high[:, 0]], np.tile(widths, 2), "|")
    for level in problem.seams.levels:
        for flat in (surface for surface in level.surfaces if isinstance(surface, Flat)):
            ax.axvline(flat.position, **_SEAM)
    ax.set(yscale="log", ylim=(_least(widths) / 2, 2 * widths.max()))
    label(ax, *problem.axes, "width of the cell")


def _on_a_plane(ax: Axes, problem: Problem, cells: Cells) -> None:
    domain, boxes = problem.domain, cells.boxes
    shares = boxes.halves / domain.half_widths.numpy()
    order = np.argsort(-shares.min(axis=1), kind="stable")  # the narrowest are drawn on top
    boxes, shares = boxes[order], shares[order]
    narrow, is_hidden = shares.min(axis=1), shares < _PIXEL
    colours: dict[str, Any] = {"cmap": "viridis", "norm": LogNorm(_least(narrow), narrow.max())}

    corners = boxes.centres[:, None] + boxes.halves[:, None] * [[-1, -1], [1, -1], [1, 1], [-1, 1]]
    corners = cells.placed(order.repeat(4), corners.reshape(-1, 2)).reshape(corners.shape)
    edges = np.minimum(_EDGE, _EDGE_PER_SHARE * narrow)
    tiles = PolyCollection(
        list(corners), array=narrow, edgecolors="black", linewidths=edges, **colours
    )
    ax.add_collection(tiles)
    colour_bar(ax, "narrower side, as a share of its axis")

    walls = [surface for wall in domain.walls.values() for surface in wall]
    seams = [_polyline(surface) for level in problem.seams.levels for surface in level.surfaces]
    ax.add_collection(LineCollection(list(map(_polyline, walls)), colors="black", linewidths=1))
    dashed = ax.add_collection(LineCollection(seams, **_SEAM))
    if any(isinstance(wall, Arc) for wall in walls):  # boxes end on all other walls
        for clipped in (tiles, dashed):
            clipped.set_clip_path(_outline(domain, walls), ax.transData)

    is_line, is_dot = is_hidden.sum(axis=1) == 1, is_hidden.all(axis=1)
    spans = corners[is_line, ::2]
    on_top: dict[str, Any] = colours | {"zorder": 3}
    ax.add_collection(LineCollection(list(spans), array=narrow[is_line], linewidths=2, **on_top))
    across, up = boxes.centres[is_dot].T
    ax.scatter(across, up, c=narrow[is_dot], s=24, linewidths=0, **on_top)
    ax.margins(0.02)  # for the lines and dots on the bounds
    ax.locator_params(nbins=5)
    ax.autoscale_view()
    label(ax, *problem.axes)


def _least(widths: Array) -> float:
    return min(widths.min(), widths.max() / _LEAST_RANGE)


def _polyline(surface: Surface) -> Array:
    """Its vertices `(V, 2)`, in the order that has its normals on the right."""
    if isinstance(surface, Flat):
        vertices, normal = np.array([surface.low, surface.high]), np.eye(2)[surface.axis]
        normal = surface.direction * normal
    else:
        middle = surface.parameters[[0, -1]].mean(keepdims=True)
        vertices, normal = surface.vertices, surface.place(middle)[1][0]
    across, up = vertices[-1] - vertices[0]
    return vertices if normal @ [up, -across] > 0 else vertices[::-1]


def _outline(domain: Domain, walls: list[Surface]) -> Path:
    """The walls joined into loops, which run one way around the shape and back around holes."""
    pieces, loops, units = list(map(_polyline, walls)), [], domain.half_widths.numpy()
    while pieces:
        loop = [pieces.pop()]
        while True:
            starts = np.array([piece[0] for piece in (loop[0], *pieces)])
            nearest = int(np.linalg.norm((starts - loop[-1][-1]) / units, axis=1).argmin())
            if nearest == 0:
                break
            loop.append(pieces.pop(nearest - 1))
        loops.append(Path(np.vstack([*loop, loop[0][:1]]), closed=True))
    return Path.make_compound_path(*loops)
