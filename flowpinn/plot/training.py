"""The course of training."""

from itertools import accumulate

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from flowpinn.patches import Patches
from flowpinn.plot.canvas import legend, new_axes
from flowpinn.solution import Solution


def history(solution: Solution, *, ax: Axes | None = None) -> Axes:
    """Draw each term's mean square residual against the step, with the stages marked.

    That of a flow is measured on held-out points. That of patches is of their own scaled residuals,
    and a step is one fit: of a slab of time, or of all the cells after some were split.

    Args:
        solution: the solution whose history is drawn.
        ax: the Axes to draw on, which are returned. By default, a new figure is made.
    """
    ax = new_axes(scale=1.4) if ax is None else ax
    run, on_patches = solution.history, isinstance(solution.model, Patches)
    marker = "." if on_patches else ""  # they may take a single step
    entries: list[tuple[Artist, str]] = [
        (ax.plot(run.steps, losses, marker=marker)[0], term) for term, losses in run.losses.items()
    ]
    if any((losses > 0).any() for losses in run.losses.values()):
        ax.set_yscale("log")
    for end in accumulate(stage.steps for stage in run.stages[:-1]):
        ax.axvline(end, color="grey", linestyle=":")
    measure = "of the scaled residuals" if on_patches else "on held-out points"
    ax.set(xlabel="step", ylabel=f"mean square {measure}")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    names = [stage.name for stage in run.stages if stage.window in (None, 1)]
    ax.set_title(", then ".join(dict.fromkeys(names) if on_patches else names), fontsize="medium")
    if entries:
        legend(ax, entries)
    return ax
