"""The limits of an adaptive solve: the user's time, and a bounded amount of work."""

from dataclasses import dataclass

from flowpinn.adaptive.newton import Fit
from flowpinn.communicator import Communicator

# Work is counted, not timed, so that a solve gives the same result on any machine. These rates
# make its unit about a second on a laptop.
_FLOPS, _ENTRIES, _CALL = 6e10, 3e8, 3e-4
_MOST_WORK = 40.0
_FITTING = 0.6  # of the user's time; the rest is for the verdict


@dataclass
class Budget:
    """What a solve has spent since it `began`, by the communicator's clock.

    Attributes:
        hurries: whether a rough solution of the whole is better than a good one of a part, as it
            is unless a checkpoint will go on from that part.
        evaluations: passes through the conditions.
    """

    communicator: Communicator
    began: float
    deadline: float
    hurries: bool
    work: float = 0.0
    evaluations: int = 0

    def charge(self, fit: Fit) -> None:
        pattern, calls = fit.linear.jacobian.pattern, _CALL * sum(map(len, fit.linear.terms))
        flops = 6 * pattern.size * pattern.width**2
        flops += sum((len(front.inner) + len(front.outer)) ** 3 for front in pattern.fronts)
        passes = pattern.size * pattern.width / _ENTRIES + calls / 2
        self.work += fit.factorisations * (flops / _FLOPS + 2 * calls) + fit.evaluations * passes
        self.evaluations += fit.factorisations + fit.evaluations

    def seconds_left(self) -> float:
        return self._seconds - (self.communicator.now() - self.began)

    def is_late(self) -> bool:
        return self.seconds_left() <= 0

    @property
    def is_spent(self) -> bool:
        return self.work >= _MOST_WORK

    def pressure(self) -> float:
        """The share that is used, of the work or of a time that must do for the whole."""
        timed = self.hurries and self._seconds < float("inf")
        late = 1 - self.seconds_left() / max(self._seconds, 1e-9) if timed else 0
        return max(self.work / _MOST_WORK, late)

    @property
    def _seconds(self) -> float:
        return _FITTING * (self.deadline - self.began)
