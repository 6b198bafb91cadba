"""A runner's predictions over time. The runner never sees the solution that they are scored by."""

import os
import time

import numpy as np

_SPACING = 1.04  # of the times of two looks, which keeps their number logarithmic


class Log:
    """The clock starts at `launched`, before the process does, and stands still during a look."""

    def __init__(self, folder, launched, seconds):
        self.points, self.seconds = np.load(folder / "points.npy"), seconds
        self._folder, self._zero, self._last, self._looks = folder, launched, 0.0, 0

    @property
    def now(self):
        return time.time() - self._zero

    def look(self, predict, always=False):
        """Keep `predict(points)`, `(N, fields)`, if due; or end the process, if time is up."""
        now = self.now
        if now > self.seconds:
            os._exit(0)  # no peer can be stopped at a given time from inside its loop
        if always or now > min(_SPACING * self._last, self.seconds / _SPACING):
            values = np.asarray(predict(self.points))
            np.savez(self._folder / f"look-{self._looks:06}", seconds=now, values=values)
            self._zero, self._last, self._looks = time.time() - now, now, self._looks + 1
