"""The report's pictures. Each is None if none of its cells was run."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from report.runs import Runs

Maps = Mapping[str, np.ndarray]

_WIDTH = 6.9  # inches, that of the page's text
_DECADES = 4


def seeds_by_model(panels: Mapping[str, Mapping[str, Mapping[str, Runs]]]) -> Figure | None:
    """One panel for each problem, one colour for each series, and one dot for each seed."""
    if not any(r.finished for panel in panels.values() for s in panel.values() for r in s.values()):
        return None
    figure, row = _grid(1, len(panels), 3.4, sharey=True)
    for axes, (title, panel) in zip(row[0], panels.items(), strict=True):
        for at, (name, series) in enumerate(panel.items()):
            dots = [(x, error) for x, runs in enumerate(series.values()) for error in runs.errors()]
            x, errors = np.reshape(dots, (-1, 2)).T
            style = {"color": f"C{at // 2}", "marker": "o", "fillstyle": ("none", "full")[at % 2]}
            axes.plot(x + 0.24 * (at % 2 - 0.5), errors, linestyle="", ms=4, label=name, **style)
        axes.set(yscale="log", xlim=(-0.5, len(series) - 0.5))
        axes.set_xticks(range(len(series)), list(series))
        axes.set_title(title, fontsize=9)
        axes.grid(axis="y", alpha=0.3)
    row[0][0].set_ylabel("relative L2 error off the grid", fontsize=8)
    legend = row[0][0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, fontsize=8, frameon=False)
    return figure


def error_by_modes(curves: Mapping[str, Mapping[int, Runs]]) -> Figure | None:
    if not any(runs.finished for curve in curves.values() for runs in curve.values()):
        return None
    figure, ((axes,),) = _grid(1, 1, 2.4)
    for name, curve in curves.items():
        errors = [np.nan if runs.lack else runs.error for runs in curve.values()]
        axes.loglog(list(curve), errors, "o-", label=name)
    axes.set_xticks(list(curve), map(str, curve))
    axes.set_xticks([], minor=True)
    axes.set_xlabel("modes m", fontsize=8)
    axes.set_ylabel("relative L2 error off the grid", fontsize=8)
    axes.legend(fontsize=8, frameon=False)
    return figure


def models_side_by_side(models: Mapping[str, Maps | None]) -> Figure | None:
    """Predictions above their errors, after the reference, all on the same two scales."""
    drawn = [maps for maps in models.values() if maps]
    if not drawn:
        return None
    figure, (top, bottom) = _grid(2, len(models) + 1, 2.0)
    values = _draw_values(top[0], drawn[0], "u", "reference", "reference")
    bottom[0].set_axis_off()
    peak = max(maps["u.log_error"].max() for maps in drawn)
    for above, below, (name, maps) in zip(top[1:], bottom[1:], models.items(), strict=True):
        if maps is None:
            _draw_absence(above, name)
            below.set_axis_off()
        else:
            _draw_values(above, maps, "u", "predicted", name)
            errors = _draw_errors(below, maps, "u", "", peak)
    for axes in (*top[1:], *bottom[1:]):
        axes.set(yticks=[], ylabel="")
    for axes in top:
        axes.set(xticks=[], xlabel="")
    _colour_bar(values, list(top))
    _colour_bar(errors, list(bottom), "log₁₀ |error|")
    return figure


def truth_prediction_error(rows: Sequence[tuple[str, Maps | None, str]]) -> Figure | None:
    """One row for each (title, maps, field)."""
    if not any(maps for _, maps, _ in rows):
        return None
    figure, grid = _grid(len(rows), 3, 1.6 * len(rows))
    for (left, middle, right), (title, maps, field) in zip(grid, rows, strict=True):
        if maps is None:
            _draw_absence(left, title)
            middle.set_axis_off()
            right.set_axis_off()
            continue
        _draw_values(left, maps, field, "reference", title)
        _colour_bar(_draw_values(middle, maps, field, "predicted", "HC-PINN"), [middle])
        peak = maps[f"{field}.log_error"].max()
        _colour_bar(_draw_errors(right, maps, field, "log₁₀ |error|", peak), [right])
    return figure


def snapshot(maps: Maps, at: int) -> Maps:
    """The maps over (x, y) at one of their times."""
    return {name: a[at] if a.ndim == 3 else a for name, a in maps.items() if name != "t"}


def _grid(rows: int, columns: int, height: float, **options: bool) -> tuple[Figure, np.ndarray]:
    figure = Figure((_WIDTH, height), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    for axes in grid.flat:
        axes.tick_params(labelsize=7)
    return figure, grid


def _draw(axes: Axes, maps: Maps, name: str, title: str, **colours: object) -> object:
    across, up = (axis for axis in maps if "." not in axis)
    axes.set_title(title, fontsize=8)
    axes.set_xlabel(across, fontsize=7, labelpad=0)
    axes.set_ylabel(up, fontsize=7, labelpad=0)
    return axes.pcolormesh(maps[across], maps[up], maps[name].T.astype(float), **colours)


def _draw_values(axes: Axes, maps: Maps, field: str, kind: str, title: str) -> object:
    reference = maps[f"{field}.reference"]
    limits = {"vmin": float(reference.min()), "vmax": float(reference.max())}
    return _draw(axes, maps, f"{field}.{kind}", title, cmap="viridis", **limits)


def _draw_errors(axes: Axes, maps: Maps, field: str, title: str, peak: float) -> object:
    limits = {"vmin": float(peak) - _DECADES, "vmax": float(peak)}
    return _draw(axes, maps, f"{field}.log_error", title, cmap="magma", **limits)


def _draw_absence(axes: Axes, title: str) -> None:
    axes.set_axis_off()
    axes.set_title(title, fontsize=8)
    axes.text(
        0.5, 0.5, "no result", ha="center", color="grey", fontsize=8, transform=axes.transAxes
    )


def _colour_bar(image: object, beside: list[Axes], label: str = "") -> None:
    bar = beside[0].figure.colorbar(image, ax=beside, pad=0.02, aspect=14)
    bar.ax.tick_params(labelsize=7)
    bar.set_label(label, fontsize=7)
