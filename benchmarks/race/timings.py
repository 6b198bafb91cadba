"""How soon a contestant reached an error.

A look is (seconds without start-up, seconds with start-up, error).
"""

import math
from statistics import median

LEVELS = (1e-3, 1e-6, 1e-9)
WITHOUT, WITH = 0, 1


def quickest(looks, error, clock=WITHOUT):
    """The time of the quickest rung, or the first look of a run, at or under this error."""
    return min((look[clock] for look in looks if look[2] <= error), default=math.inf)


def lasting(looks, error, clock=WITHOUT):
    """The time from which one run's error stays at or under this one."""
    since = math.inf
    for look in looks:
        since = min(since, look[clock]) if look[2] <= error else math.inf
    return since


def best(looks):
    return min((error for *_, error in looks if math.isfinite(error)), default=math.inf)


def final(looks):
    """The median error of the last five seconds, since it jumps from step to step."""
    finite = [(seconds, error) for seconds, _, error in looks if math.isfinite(error)]
    return median(error for seconds, error in finite if seconds >= finite[-1][0] - 5)


def sooner(ours, theirs, timed=quickest, clock=WITHOUT):
    """How many times sooner we reach the error at which a trained peer ends.

    A peer that has levelled off is timed to where it came within a quarter of that error, so it is
    charged neither for the rest of its time nor for a lucky dip later on.
    """
    level = 1.25 * final(theirs)
    reached = next(look for look in theirs if look[2] <= level)
    return reached[clock] / timed(ours, reached[2], clock)
