"""The limits of an adaptive solve: the user's time, and a bounded amount of work."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from flowpinn.adaptive.newton import Fit
from flowpinn.communicator import Communicator
from flowpinn.solution import StopReason

# Work is counted, not timed, so that a solve gives the same result on any machine. These rates
# make its unit about a second on a laptop.
_FLOPS, _ENTRIES, _CALL = 6e10, 3e8, 3e-4
_MOST_WORK = 40.0  # with the verdicts, that ends a hopeless solve within a few minutes
_FOR_THREE_AXES = 8  # times as much, since a single fit may take a tenth of that
_FITTING = 0.6  # of the user's time; the rest is for the verdict
_VERDICT = 3.0  # the time that a verdict takes, over that of the last round


class Left(NamedTuple):
    """What a budget has left."""

    seconds: float
    work: float


@dataclass
class Budget:
    """What a solve has spent since it `began`, by the communicator's clock.

    Attributes:
        must_finish: whether a rough solution of the whole is better than a good one of a part, as
            it is unless a checkpoint will go on from that part.
        axes: how many the problem has.
        work: since the first call, or since the last one that a limit ended.
        evaluations: passes through the conditions.
    """

    communicator: Communicator
    began: float
    deadline: float
    must_finish: bool
    axes: int
    work: float = 0.0
    evaluations: int = 0

    def charge(self, fit: Fit) -> None:
        pattern, calls = fit.linear.jacobian.pattern, _CALL * sum(map(len, fit.linear.terms))
        flops = 6 * pattern.size * pattern.width**2
        flops += sum(front.size**3 for front in pattern.fronts)
        flops *= 2 if pattern.border else 1  # unknowns may take a second factor, without the data
        passes = pattern.size * pattern.width / _ENTRIES + calls / 2
        self.work += (
            max(fit.factorisations, 1) * (flops / _FLOPS + 2 * calls) + fit.evaluations * passes
        )
        self.evaluations += fit.factorisations + fit.evaluations
        self.communicator.check_agreement("the cells or the steps", self.work)

    def exhausted(self) -> StopReason | None:
        if self._seconds_left() <= 0:
            return StopReason.SECONDS
        return StopReason.LIMIT if self.work >= self._most_work else None

    def nearest_limit(self) -> StopReason:
        """Whether it has used more of its work or of its time."""
        is_late = self.pressure() > self.work / self._most_work
        return StopReason.SECONDS if is_late else StopReason.LIMIT

    def cuts_fit_short(self) -> bool:
        """Never with a checkpoint, which could not go on from the middle of a fit."""
        return self.must_finish and self._seconds_left() <= 0

    def left(self) -> Left:
        """Time counts only if it must finish, since a checkpoint must get further in any time."""
        seconds = self._seconds_left() if self.must_finish else math.inf
        return Left(seconds, self._most_work - self.work)

    def room(self, before: Left) -> tuple[float, StopReason]:
        """How many times the cells of the round since `before` the next can have, and the limit.

        The cost of a round grows about as its cells squared, where the factor outweighs the rest.
        """
        left = self.left()
        # The verdict on the next round must fit in the user's time as well.
        with_verdict = (left.seconds + (1 / _FITTING - 1) * self._seconds) / (1 + _VERDICT)
        spent = (then - now for then, now in zip(before, left, strict=True))
        seconds, work = (
            math.sqrt(max(room, 0) / cost) if cost > 0 else math.inf
            for room, cost in zip([min(left.seconds, with_verdict), left.work], spent, strict=True)
        )
        return (seconds, StopReason.SECONDS) if seconds < work else (work, StopReason.LIMIT)

    def pressure(self) -> float:
        """The share that is used, of the work or of a time that must do for the whole."""
        is_timed = self.must_finish and self._seconds < math.inf
        late = 1 - self._seconds_left() / max(self._seconds, 1e-9) if is_timed else 0
        return max(self.work / self._most_work, late)

    @property
    def _seconds(self) -> float:
        return _FITTING * (self.deadline - self.began)

    @property
    def _most_work(self) -> float:
        """A user who gives more time than that gets the work that it holds."""
        usual = _MOST_WORK * (_FOR_THREE_AXES if self.axes > 2 else 1)
        return max(usual, self._seconds) if self._seconds < math.inf else usual

    def _seconds_left(self) -> float:
        return self._seconds - (self.communicator.now() - self.began)
