"""A runner's predictions over time. The runner never sees the solution that they are scored by."""

import os
import threading
import time

import numpy as np

_SPACING = 1.04  # of the times of two looks, which keeps their number logarithmic


class Log:
    """Two clocks, which both stand still while a prediction is evaluated and saved.

    The log is made once a runner has imported its library and warmed it up on a trivial task. The
    clock without start-up begins then, so it counts all that depends on the problem: stating it,
    meshing, and any compilation. The clock with start-up adds the time from `launched` until then.
    A run, or each rung of a ladder, has `seconds` on the first clock.
    """

    def __init__(self, folder, launched, seconds):
        self.points, self.seconds = np.load(folder / "points.npy"), seconds
        self._folder, self._startup, self._looks = folder, time.time() - launched, 0
        self.restart()

    @property
    def now(self):
        return time.perf_counter() - self._zero

    def restart(self):
        """Begin another run, as if the process had only just finished its start-up."""
        self._zero, self._last = time.perf_counter(), 0.0

    def look(self, predict, always=False):
        """Keep `predict(points)` if that is due, or end the process if time is up.

        A prediction has a column for each field, and then a constant one for each unknown.
        """
        now = self.now
        if now > self.seconds:
            os._exit(0)  # no peer can be stopped at a given time from inside its loop
        if always or now > min(_SPACING * self._last, self.seconds / _SPACING):
            path = self._folder / f"look-{self._looks:06}.npz"
            np.savez(path, seconds=[now, self._startup + now], values=predict(self.points))
            self._zero, self._last, self._looks = time.perf_counter() - now, now, self._looks + 1

    def climb(self, solve, rungs):
        """Time `solve(rung)`, which returns its `predict`, from scratch for each rung.

        The first rung that runs out of time ends the process, so the rungs should grow in cost.
        """
        for rung in rungs:
            watchdog = threading.Timer(self.seconds, os._exit, [0])
            watchdog.daemon = True
            watchdog.start()
            self.restart()
            predict = solve(rung)
            watchdog.cancel()
            self.look(predict, always=True)


def with_unknowns(fields, unknowns):
    """A prediction, from `(N, fields)` and a number for each unknown."""
    return np.column_stack([fields, *(np.full(len(fields), float(each)) for each in unknowns)])
