"""Predictions beside the reference."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from flowpinn.arguments import one_of
from flowpinn.geometry import TIME
from flowpinn.plot.canvas import PLAIN, colour_bar, label, legend, new_axes
from flowpinn.plot.sections import Section, section
from flowpinn.plot.uncertainty import band, deviations, dots
from flowpinn.solution import Solution
from flowpinn.solution.evaluation import Named

_REFERENCE_STYLE: Mapping[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.8}
_SNAPSHOTS = 4


def field(
    solution: Solution,
    name: Named | None = None,
    *,
    at: Mapping[str, float] | None = None,
    axes: Any = None,
) -> Any:
    """Draw each field's prediction, and beside it any reference and the absolute error.

    One free axis gives lines, and two give maps, which are blank outside the shape. A prediction
    shows any data, and along a line its 95% band.

    Args:
        solution: the solution to draw.
        name: one field, or any other name or function of the names. By default, all fields.
        at: a number for each coordinate to fix. While over two are left free, parameters are held
            at their middle, then time at its end, and then the last axes at their middle.
        axes: the Axes to draw on, with a row for each field and three columns, or one column where
            there is no reference. By default, a new figure is made.

    Returns:
        The Axes, as `pyplot.subplots` gives them.
    """
    cut = section(solution, at or {}, 2, quantities := _quantities(solution, name))
    names = _names(solution, name, cut)
    shape = (len(names), 3 if cut.reference and not quantities else 1)
    axes = _panels(axes, shape, cut)
    bands = deviations(solution, cut, quantities) if len(cut.free) == 1 else {}
    for row, shown in zip(np.reshape(axes, shape), names, strict=True):
        predicted, exact = cut.predicted[shown], cut.reference.get(shown)
        panels = {"prediction": predicted}
        if exact is not None:
            panels |= {"reference": exact, "absolute error": np.abs(predicted - exact)}
        # One colour scale for prediction and reference, so that a wrong size shows.
        shared = _colours([*panels.values()][:2])
        for ax, (title, values) in zip(row, panels.items(), strict=False):
            _draw(ax, cut, values, {"cmap": "magma"} if "error" in title else shared)
            if len(cut.free) == 2:
                colour_bar(ax)
            caption = cut.caption and f" at {cut.caption}"
            ax.set_title(f"{shown}: {title}{caption}", fontsize="medium", **PLAIN)
        if shown in bands:
            (nodes,) = cut.free.values()
            band(row[0], nodes, predicted, bands[shown], row[0].lines[-1].get_color())
        dots(row[0], solution, cut, shown)
        for ax in row[len(panels) :]:
            ax.set_axis_off()
    return axes


def std(
    solution: Solution,
    name: Named | None = None,
    *,
    at: Mapping[str, float] | None = None,
    axes: Any = None,
) -> Any:
    """Draw the standard deviation that the noise in the data leaves in each field.

    A map also shows the places of the data.

    Args:
        solution: a fit to data.
        name: one field, or any other name or function of the names. By default, all fields.
        at: a number for each coordinate to fix, as for `field`.
        axes: the Axes to draw on, one for each field. By default, a new figure is made.

    Returns:
        The Axes, as `pyplot.subplots` gives them.
    """
    cut = section(solution, at or {}, 2, quantities := _quantities(solution, name))
    names, found = _names(solution, name, cut), deviations(solution, cut, quantities)
    if not found:
        raise ValueError("Only a fit to data has a standard deviation. Use fp.plot.field.")
    axes = _panels(axes, (len(names), 1), cut)
    for ax, shown in zip(np.ravel(axes), names, strict=True):
        _draw(ax, cut, found[shown], {"cmap": "magma"})
        if len(cut.free) == 2:
            colour_bar(ax)
            dots(ax, solution, cut, shown, "white")
        caption = cut.caption and f" at {cut.caption}"
        ax.set_title(f"{shown}: standard deviation{caption}", fontsize="medium", **PLAIN)
    return axes


def snapshots(
    solution: Solution,
    times: Sequence[float] | None = None,
    name: Named | None = None,
    at: Mapping[str, float] | None = None,
    axes: Any = None,
) -> Any:
    """Draw a plane in space at several times, with a row and one colour scale for each field.

    Args:
        solution: a solution on time and two or more axes of space.
        times: the times to draw. By default, four from the start to the end.
        name: one field, or any other name or function of the names. By default, all fields.
        at: a number for each other coordinate to fix, as for `field`.
        axes: the Axes to draw on, with a row for each field and a column for each time. By default,
            a new figure is made.

    Returns:
        The Axes, as `pyplot.subplots` gives them.
    """
    domain, at = solution.problem.domain, at or {}
    if TIME not in domain.axes or len(set(domain.space_axes) - set(at)) < 2:
        raise ValueError(
            "Snapshots need time and two free axes in space. Use fp.plot.slices or fp.plot.field."
        )
    quantities = _quantities(solution, name)
    cuts = [section(solution, held, 2, quantities) for held in _at(solution, times, _SNAPSHOTS, at)]
    names = _names(solution, name, cuts[0])
    shape = (len(names), len(cuts))
    axes = _panels(axes, shape, cuts[0], scale=0.75)
    for row, shown in zip(np.reshape(axes, shape), names, strict=True):
        shared = _colours([cut.predicted[shown] for cut in cuts])
        for ax, cut in zip(row, cuts, strict=True):
            _draw(ax, cut, cut.predicted[shown], shared)
            ax.set_title(f"{shown} at {cut.caption}", fontsize="medium", **PLAIN)
        colour_bar(row[-1])
    return axes


def slices(
    solution: Solution,
    times: Sequence[float] | None = None,
    name: Named | None = None,
    *,
    at: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one field along its first free axis in space, with a line for each of several times.

    Any reference is dashed. A fit also has its 95% bands, and the data at those times.

    Args:
        solution: a solution on time and space.
        times: the times to draw. By default, five from the start to the end.
        name: a field, or any other name or function of the names. By default, the first field.
        at: a number for each other coordinate to fix, as for `field`.
        ax: the Axes to draw on, which are returned. By default, a new figure is made.
    """
    problem = solution.problem
    if TIME not in problem.axes or len(problem.axes) < 2:
        raise ValueError("Time slices need both time and space. Use fp.plot.field instead.")
    quantities = _quantities(solution, name)
    cuts = [section(solution, held, 1, quantities) for held in _at(solution, times, 5, at or {})]
    name = _names(solution, name, cuts[0])[0]
    ax = new_axes(scale=1.4) if ax is None else ax
    entries: list[tuple[Artist, str]] = []
    references: list[Artist] = []
    for cut in cuts:
        ((axis, nodes),) = cut.free.items()
        (line,) = ax.plot(nodes, cut.predicted[name], linewidth=2)
        entries.append((line, cut.caption))
        if name in (bands := deviations(solution, cut, quantities)):
            band(ax, nodes, cut.predicted[name], bands[name], line.get_color())
        dots(ax, solution, cut, name, line.get_color())
        if name in cut.reference:
            references += ax.plot(nodes, cut.reference[name], **_REFERENCE_STYLE)
        label(ax, axis, name)
    legend(ax, entries + [(line, "reference") for line in references[:1]])
    return ax


def _quantities(solution: Solution, name: Named | None) -> dict[str, Named]:
    """What to evaluate beside the fields, by its title."""
    problem = solution.problem
    if callable(name):
        title = getattr(name, "__name__", "")
        return {title if title.isidentifier() and title not in problem.fields else "f(…)": name}
    if name is None or name in problem.fields:
        return {}
    if not (isinstance(name, str) and name in problem.vocabulary):
        one_of("name", name, [*problem.fields, *problem.derived])
    return {name: name}


def _names(solution: Solution, name: Named | None, cut: Section) -> list[str]:
    fields = solution.problem.fields
    if name is None:
        return list(fields)
    return (
        [name] if isinstance(name, str) else [each for each in cut.predicted if each not in fields]
    )


def _at(
    solution: Solution, times: Sequence[float] | None, count: int, at: Mapping[str, float]
) -> list[dict[str, float]]:
    """The coordinates to hold at each time, or at `count` times from start to end."""
    if TIME in at or (times is not None and not np.size(times)):
        raise ValueError("Give one or more times in `times`, and only other coordinates in `at`.")
    span = solution.problem.domain.bounds[TIME]
    return [
        {**at, TIME: t} for t in np.ravel(np.linspace(*span, count) if times is None else times)
    ]


def _panels(axes: Any, shape: tuple[int, int], cut: Section, scale: float = 1.0) -> Any:
    axes = new_axes(*shape, scale, cut.aspect) if axes is None else axes
    if np.size(axes) != shape[0] * shape[1]:
        raise ValueError(f"This figure needs {shape[0]} × {shape[1]} Axes, not {np.size(axes)}.")
    return axes


def _colours(grids: Sequence[np.ndarray]) -> dict[str, Any]:
    values = np.ma.masked_invalid(grids)
    return {"cmap": "viridis", "vmin": values.min(), "vmax": values.max()}


def _draw(ax: Axes, cut: Section, values: np.ndarray, style: Mapping[str, Any]) -> None:
    if len(cut.free) == 1:
        ax.plot(*cut.free.values(), values)
    else:
        ax.pcolormesh(*cut.free.values(), values, rasterized=True, **style)
    if cut.aspect:
        ax.set_aspect("equal")
    label(ax, *cut.free)
