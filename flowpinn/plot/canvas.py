"""New Axes, and labels in which a user's names stay plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes

PANEL_INCHES = (4.2, 3.2)
PLAIN: Mapping[str, Any] = {"parse_math": False, "usetex": False}
_MARGIN_INCHES = (1.3, 0.8)  # of a panel, for its labels, title and colour bar


def new_axes(
    rows: int = 1, columns: int = 1, scale: float = 1.0, aspect: float | None = None
) -> Any:
    """As `pyplot.subplots` returns them: one Axes, or an array. A flat `aspect` lowers them."""
    from matplotlib import pyplot  # slow to import, and needed only for a figure of our own

    width, height = (scale * inches for inches in PANEL_INCHES)
    if aspect:
        height = min(height, _MARGIN_INCHES[1] + aspect * (width - scale * _MARGIN_INCHES[0]))
    size = (width * columns, height * rows)
    return pyplot.subplots(rows, columns, figsize=size, layout="constrained")[1]


def colour_bar(ax: Axes, title: str = "") -> None:
    """For the latest mesh, and as tall as the Axes even where a fixed aspect has shrunk them."""
    inset = None
    if ax.get_aspect() != "auto":
        width = 0.05 * max(1.0, ax.get_data_ratio())
        inset = ax.inset_axes((1 + width, 0, width, 1))
    ax.figure.colorbar(ax.collections[-1], ax=ax, cax=inset, label=title)


def label(ax: Axes, *names: str) -> None:
    """Name the horizontal axis, and the vertical one if there are two names."""
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=False):
        axis.set_label_text(name, **PLAIN)


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """matplotlib would read a name with $ as a formula, and hide one that starts with _."""
    box = ax.legend([handle for handle, _ in entries], ["."] * len(entries), fontsize="small")
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=name, **PLAIN)
