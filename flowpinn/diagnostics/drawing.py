"""What the diagnostics' plots share."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from flowpinn.plot.canvas import legend, new_axes


def prepared(ax: Axes | None, xlabel: str, ylabel: str, log: bool = False) -> Axes:
    ax = new_axes(scale=1.3) if ax is None else ax
    ax.set(xlabel=xlabel, ylabel=ylabel, yscale="log" if log else "linear")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def spread(ax: Axes, values: np.ndarray) -> Line2D:
    """Draw `(steps, N)` values as their median and a band from the 10th to the 90th percentile."""
    steps = 1 + np.arange(len(values))
    defined = [row[~np.isnan(row)] for row in values]
    rows = [np.percentile(row, [10, 50, 90]) if len(row) else [np.nan] * 3 for row in defined]
    low, middle, high = np.array(rows).reshape(-1, 3).T
    (line,) = ax.plot(steps, middle, marker=".")
    ax.fill_between(steps, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    return line


def name_line(ax: Axes, line: Line2D, *words: str) -> None:
    """Add a line to the legend, so that several results can share the Axes."""
    line.set_label(", ".join(word for word in words if word) or line.get_label())
    if named := [each for each in ax.lines if not str(each.get_label()).startswith("_child")]:
        legend(ax, [(each, str(each.get_label())) for each in named])
