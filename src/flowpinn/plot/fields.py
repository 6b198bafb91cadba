"""Predictions beside the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from flowpinn.arguments import one_of
from flowpinn.geometry import TIME
from flowpinn.plot.canvas import legend, new_axes
from flowpinn.solution import Solution

_RESOLUTION = 256
_REFERENCE_STYLE: Mapping[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 0.8}


@dataclass(frozen=True)
class _Section:
    """The fields on a grid over the `free` axes, with the other coordinates held fixed."""

    free: dict[str, np.ndarray]
    caption: str
    predicted: dict[str, np.ndarray]
    reference: dict[str, np.ndarray]


def field(
    solution: Solution,
    name: str | None = None,
    *,
    at: Mapping[str, float] | None = None,
    axes: Any = None,
) -> Any:
    """Draw prediction, reference and absolute error, one row for each field, and return the Axes.

    Without a reference there is one column. `name` chooses one field. `at` fixes coordinates; past
    two free ones, time is held at its end and later axes at their middle.
    """
    problem = solution.problem
    names = list(problem.fields) if name is None else [one_of("name", name, problem.fields)]
    section = _section(solution, at or {}, most_free=2)
    shape = (len(names), 3 if section.reference else 1)
    axes = new_axes(*shape) if axes is None else axes
    if np.size(axes) != shape[0] * shape[1]:
        raise ValueError(f"This figure needs {shape[0]} × {shape[1]} Axes, not {np.size(axes)}.")
    for row, shown in zip(np.reshape(axes, shape), names, strict=True):
        predicted, exact = section.predicted[shown], section.reference.get(shown)
        panels = {"prediction": predicted}
        if exact is not None:
            panels |= {"reference": exact, "absolute error": np.abs(predicted - exact)}
        # One colour scale for prediction and reference, so that a wrong size shows.
        both = np.ma.masked_invalid([*panels.values()][:2])
        for ax, (title, values) in zip(row, panels.items(), strict=False):
            style = {"cmap": "viridis", "vmin": both.min(), "vmax": both.max()}
            _draw(ax, section, values, {"cmap": "magma"} if "error" in title else style)
            ax.set_title(f"{shown}: {title}{section.caption}", fontsize="medium")
        for ax in row[len(panels) :]:
            ax.set_axis_off()
    return axes


def slices(
    solution: Solution,
    times: Sequence[float] | None = None,
    name: str | None = None,
    *,
    at: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one field along its first free axis in space at some times, the reference dashed."""
    problem = solution.problem
    if TIME not in problem.axes or len(problem.axes) < 2:
        raise ValueError("Time slices need both time and space. Use fp.plot.field instead.")
    name = one_of("name", problem.fields[0] if name is None else name, problem.fields)
    ax = new_axes(scale=1.4) if ax is None else ax
    entries: list[tuple[Artist, str]] = []
    references: list[Artist] = []
    for time in np.linspace(*problem.domain.bounds[TIME], 5) if times is None else np.ravel(times):
        section = _section(solution, {**(at or {}), TIME: time}, most_free=1)
        ((axis, nodes),) = section.free.items()
        (line,) = ax.plot(nodes, section.predicted[name], linewidth=2)
        entries.append((line, section.caption.removeprefix(" at ")))
        if name in section.reference:
            references += ax.plot(nodes, section.reference[name], **_REFERENCE_STYLE)
        ax.set(xlabel=axis, ylabel=name)
    legend(ax, entries + [(line, "reference") for line in references[:1]])
    return ax


def _section(solution: Solution, at: Mapping[str, float], most_free: int) -> _Section:
    problem, bounds = solution.problem, solution.problem.domain.bounds
    fixed = {one_of("A key of `at`", axis, bounds): float(value) for axis, value in at.items()}
    if len(bounds) - len(fixed) > most_free and TIME in bounds:
        fixed.setdefault(TIME, bounds[TIME][1])
    open_axes = [axis for axis in bounds if axis not in fixed]
    if not open_axes:
        raise ValueError("`at` fixes every coordinate. Leave one free to plot along.")
    fixed |= {axis: sum(bounds[axis]) / 2 for axis in open_axes[most_free:]}
    free = {axis: np.linspace(*bounds[axis], _RESOLUTION) for axis in open_axes[:most_free]}
    grids = dict(zip(free, np.meshgrid(*free.values()), strict=True))
    shape = (_RESOLUTION,) * len(free)
    grids |= {axis: np.full(shape, value) for axis, value in fixed.items()}
    reference = {}
    if problem.reference is not None:
        points = torch.from_numpy(np.stack([grids[axis].ravel() for axis in bounds], axis=1))
        reference = {
            n: v.reshape(shape).numpy() for n, v in problem.reference_values(points).items()
        }
    caption = ", ".join(f"{axis} = {value:.3g}" for axis, value in fixed.items())
    return _Section(free, caption and f" at {caption}", solution(**grids), reference)


def _draw(ax: Axes, section: _Section, values: np.ndarray, style: Mapping[str, Any]) -> None:
    if len(section.free) == 1:
        ax.plot(*section.free.values(), values)
    else:
        mesh = ax.pcolormesh(*section.free.values(), values, rasterized=True, **style)
        ax.figure.colorbar(mesh, ax=ax)
    ax.set(**dict(zip(("xlabel", "ylabel"), section.free, strict=False)))
