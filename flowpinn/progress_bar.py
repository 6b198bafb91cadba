"""The bar that shows a stage's progress, on a terminal or in a notebook."""

import sys
import warnings
from typing import Any


def progress_bar(name: str, done: int, total: int | None, shown: bool) -> Any:
    """A tqdm bar, which stays hidden where the output goes to a file or a pipe."""
    # In a notebook without ipywidgets this warns, and then gives a bar of text, which will do.
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        """A bar without the thread that tqdm would otherwise leave running."""

        monitor_interval = 0

    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return Bar(
        desc=name, initial=done, total=total, disable=not (shown and is_watched), leave=False
    )
