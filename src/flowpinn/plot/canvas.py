"""New Axes, and labels in which a user's names stay plain text."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes

PANEL_INCHES = (4.2, 3.2)


def new_axes(rows: int = 1, columns: int = 1, scale: float = 1.0) -> Any:
    """As `pyplot.subplots` returns them: one Axes, or an array."""
    from matplotlib import pyplot  # slow to import, and needed only for a figure of our own

    size = (scale * PANEL_INCHES[0] * columns, scale * PANEL_INCHES[1] * rows)
    return pyplot.subplots(rows, columns, figsize=size, layout="constrained")[1]


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """matplotlib would read a name with $ as a formula, and hide one that starts with _."""
    box = ax.legend([handle for handle, _ in entries], ["."] * len(entries), fontsize="small")
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=name, parse_math=False, usetex=False)
