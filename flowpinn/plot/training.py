"""The course of training."""

from itertools import accumulate

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from flowpinn.plot.canvas import legend, new_axes
from flowpinn.solution import Solution


def history(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """Draw each term's mean square on held-out points against the step, with the stages marked."""
    ax = new_axes(scale=1.4) if ax is None else ax
    run = solution.history
    entries: list[tuple[Artist, str]] = [
        (ax.semilogy(run.steps, losses)[0], term) for term, losses in run.losses.items()
    ]
    for end in accumulate(stage.steps for stage in run.stages[:-1]):
        ax.axvline(end, color="grey", linestyle=":")
    ax.set(xlabel="step", ylabel="mean square on held-out points")
    ax.set_title(
        ", then ".join(stage.name for stage in run.stages if stage.window in (None, 1)),
        fontsize="medium",
    )
    legend(ax, entries)
    return ax
