"""Bands, and the data that they come from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from flowpinn.arguments import one_of
from flowpinn.plot.canvas import PLAIN, colour_bar, label, new_axes
from flowpinn.plot.sections import Section
from flowpinn.problem.expression import titled
from flowpinn.solution import Solution
from flowpinn.solution.evaluation import Named

_WIDTH = 1.96  # standard deviations on each side, which hold 95%
_NEAR = 0.02  # of a fixed axis's half width, within which an observation lies on a section
_MOST_DOTS, _NODES = 2000, 200


def unknown(solution: Solution, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw an unknown function over the values that its arguments take in the solution.

    A function of one argument is a line with its 95% band, and one of two is a map.

    Args:
        solution: the solution of a problem with an `UnknownFunction`.
        name: the name of that function. By default, the first.
        ax: the Axes to draw on, which are returned. By default, a new figure is made.
    """
    laws = {key: each for key, each in solution.unknowns.items() if callable(each)}
    if not laws:
        raise ValueError("This solution has no unknown function. Print it for its unknown numbers.")
    name = one_of("name", next(iter(laws)) if name is None else name, laws)
    law, ax = laws[name], new_axes(scale=1.2) if ax is None else ax
    nodes = [np.linspace(low, high, _NODES) for low, high in law.span or [(-1, 1)] * len(law.of)]
    if len(nodes) == 1:
        (line,) = ax.plot(*nodes, values := law(*nodes))
        band(ax, nodes[0], values, law.std(*nodes), line.get_color())
        label(ax, *law.of, name)
    else:
        ax.pcolormesh(*nodes, law(*np.meshgrid(*nodes)), rasterized=True)
        colour_bar(ax)
        label(ax, *law.of)
        ax.set_title(name, fontsize="medium", **PLAIN)
    return ax


def band(ax: Axes, nodes: np.ndarray, values: np.ndarray, std: np.ndarray, colour: Any) -> None:
    ax.fill_between(
        nodes, values - _WIDTH * std, values + _WIDTH * std, color=colour, alpha=0.25, lw=0
    )


def deviations(solution: Solution, cut: Section, quantities: Mapping[str, Named]) -> dict[str, Any]:
    """The standard deviation of each quantity that a section shows, if there are data."""
    if not solution.problem.observed or solution.verdict.variations is None:
        return {}
    places = dict(zip(cut.free, np.meshgrid(*cut.free.values()), strict=True)) | cut.fixed
    found = dict[str, Any]()
    for title, quantity in (quantities or {f: f for f in solution.problem.fields}).items():
        found |= titled(title, solution.std(quantity, **places))
    return found


def dots(ax: Axes, solution: Solution, cut: Section, name: str, colour: Any = "black") -> None:
    """The observations of a name: their values on a line, or their places on a plane."""
    domain = solution.problem.domain
    for observed in solution.problem.observed:
        points, values = observed.rows_of(name)
        columns, is_near = dict(zip(domain.axes, points.T, strict=True)), np.isfinite(values)
        for axis, position in cut.fixed.items():
            is_near &= abs(columns[axis] - position) <= _NEAR * np.ptp(domain.bounds[axis]) / 2
        rows = np.flatnonzero(is_near)
        if len(rows := np.random.default_rng(0).permutation(rows)[:_MOST_DOTS]):
            x, y = [*(columns[axis] for axis in cut.free), values][:2]
            ax.plot(x[rows], y[rows], ".", color=colour, markersize=3 / len(cut.free), scalex=False)
