"""The solve that needs no tuning: a first try, and then remedies for as long as it falls short."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import nn

from flowpinn.geometry import TIME
from flowpinn.models import Model
from flowpinn.models.resizing import grown, quickened
from flowpinn.problem import Problem
from flowpinn.problem.windows import obstacle_to_windows
from flowpinn.solution import Solution
from flowpinn.training.attempts import Attempt, Attempts
from flowpinn.training.defaults import PATIENT
from flowpinn.training.failures import salvaging, unless_undefined
from flowpinn.training.interrupts import despite_interrupts
from flowpinn.training.resampling import RAD
from flowpinn.training.trainer import Trainer
from flowpinn.training.weighting import Huber
from flowpinn.verdict import TOLERANCE, Reason

_ENOUGH = 1e-5  # the estimated error under which a stall calls for no remedy
_SOLVED = 1e-7  # the residual under which any doubt lies with the problem, not with training
_ASTRAY = 1e-2  # the residual over which a new start is more promising than going on
_LEADING, _LEVEL, _YIELDING = 10.0, 1.0, 0.03  # the weights of data beside the equations
_OF_PRECISION = (Reason.UNDETERMINED_FIELD, Reason.LARGE_ERROR, Reason.UNSETTLED_UNKNOWN)
_NEW_STARTS = {
    "higher frequencies": ("sine", 3.0),
    "tanh units": ("tanh", 1.0),
    "lower frequencies": ("sine", 0.3),
}


class Escalation:
    """The default solve: a first try, and then remedies for as long as it falls short.

    With a `model` of the user's, which is trained in place, only remedies that keep it apply.
    """

    def __init__(
        self, problem: Problem, model: nn.Module | None, trainer: Trainer, deadline: float
    ) -> None:
        self._problem, self._given, self._build = problem, model, trainer.default_model
        self._trainer, self._attempts = trainer, Attempts(problem, trainer, deadline)
        self._inverse = bool(problem.unknowns and problem.observed)
        self._data_weight = _LEVEL
        self._lenient: Attempt | None = None
        self._patient: dict[str, Any] = {} if model is None else dict(PATIENT)

    def solve(self) -> Solution:
        model = self._new_model() if self._given is None else self._given
        if self._inverse:  # the equations are only as good as the guesses in them
            self._best = self._attempts.train(model, "", _LEADING, None, steps=30, tolerance=1e-4)
        else:
            self._best = self._attempts.train(model, "", _LEVEL, None, **self._patient)
        try:
            for remedy in self._remedies():
                if self._attempts.must_stop:
                    break
                with salvaging(self._best_so_far), unless_undefined():
                    remedy()
        except KeyboardInterrupt:
            self._attempts.note_interrupt()
        return despite_interrupts(lambda: self._attempts.solution(self._final_choice()))

    def _best_so_far(self) -> Solution | None:
        """After an exception. None if the failed run was training that very model."""
        latest = self._trainer.latest
        if latest is not None and latest.network.module is self._best.model:
            return None
        return self._attempts.solution(self._best)

    def _remedies(self) -> Iterator[Callable[[], None]]:
        """Each is chosen once the one before has run."""
        if self._inverse and not self._may_follow_noise:
            yield partial(self._reweigh, "", _LEVEL)
        if self._may_follow_noise:
            yield partial(self._reweigh, "less weight on noisy data", _YIELDING)
        ordinary = self._problem.axes == (TIME,)
        marchable = self._given is None and not obstacle_to_windows(self._problem)
        if marchable and ordinary and not self._accurate:
            yield self._march
        if not self._settled:
            yield self._resample
        if self._given is not None:
            return
        near = self._best.verdict.residual <= TOLERANCE
        if self._lost and self._best.peaked and not near:
            yield self._forgive_outliers
        # Past two axes each window costs as much as more width does, which suits a near miss.
        if marchable and not ordinary and self._lost and not (near and len(self._problem.axes) > 2):
            yield partial(self._march, "tanh" if self._best.peaked else "sine")
        for remedy in sorted(_NEW_STARTS, key=lambda r: not (self._best.peaked and "tanh" in r)):
            if self._lost and self._best.verdict.residual > _ASTRAY:
                yield partial(self._start_anew, remedy)
        before = self._best.verdict.residual
        if not self._settled:
            yield self._widen
        if not self._settled and self._best.verdict.residual < 0.7 * before:
            yield self._widen

    @property
    def _may_follow_noise(self) -> bool:
        readings = self._best.readings
        return readings is not None and readings.noise > max(readings.largest / 100, 10 * _ENOUGH)

    @property
    def _accurate(self) -> bool:
        verdict = self._best.verdict
        return verdict.converged and ((verdict.error or 0) <= _ENOUGH or self._best.noisy)

    @property
    def _settled(self) -> bool:
        return self._accurate or self._best.readings is None or self._hopeless

    @property
    def _hopeless(self) -> bool:
        """Whether the doubt lies with the problem or its data, so that no remedy can lift it."""
        verdict = self._best.verdict
        if verdict.reason is Reason.FORGOTTEN_START:
            return True
        if self._best.noisy and verdict.reason in (Reason.NOISE, Reason.UNDETERMINED_UNKNOWN):
            return True
        # A field that is only somewhat loose is pinned down by smaller residuals.
        amplified = verdict.reason in _OF_PRECISION and (verdict.deviation or 0) < 1
        return not verdict.converged and verdict.residual <= _SOLVED and not amplified

    @property
    def _lost(self) -> bool:
        return not self._settled and not self._best.verdict.converged

    def _reweigh(self, remedy: str, data_weight: float) -> None:
        """Go on with new weights for the terms, from the unknowns that were found."""
        best, self._data_weight = self._best, data_weight
        options = self._patient | {"damping": best.damping(1)}  # the minimum has moved
        self._best = self._attempts.train(best.model, remedy, data_weight, best, **options)

    def _resample(self) -> None:
        model = copy.deepcopy(self._best.model) if self._given is None else self._given
        attempt = self._try(model, "points by residual", self._best, patience=30, tolerance=None)
        self._best = attempt if self._given is not None else self._better(attempt)

    def _forgive_outliers(self) -> None:
        options = {"weighting": Huber(), "steps": 50, "patience": None}
        model = self._new_model()
        self._lenient = self._attempts.train(
            model, "Huber weights", self._data_weight, None, **options
        )

    def _march(self, activation: str = "sine") -> None:
        build = partial(self._build, seed=self._attempts.next_seed, activation=activation)
        self._best = self._better(self._attempts.march(build) or self._best)

    def _start_anew(self, remedy: str) -> None:
        activation, factor = _NEW_STARTS[remedy]
        model = quickened(self._new_model(activation=activation), factor)
        self._best = self._better(self._try(model, remedy, None, patience=24))

    def _widen(self) -> None:
        narrow = self._best.model
        assert isinstance(narrow, Model)
        wide = self._new_model(
            width=round(1.3 * narrow.flow.width), activation=narrow.flow.activation
        )
        options = {"patience": 20}
        self._best = self._better(
            self._try(grown(narrow, wide), "more width", self._best, **options)
        )

    def _new_model(self, **options: Any) -> Model:
        return self._build(self._problem, seed=self._attempts.next_seed, **options)

    def _try(self, model: nn.Module, remedy: str, after: Attempt | None, **options: Any) -> Attempt:
        return self._attempts.train(
            model, remedy, self._data_weight, after, resampling=RAD(), **options
        )

    def _better(self, attempt: Attempt) -> Attempt:
        return min(self._best, attempt, key=lambda each: each.rank)

    def _final_choice(self) -> Attempt:
        """If nothing met the conditions everywhere, prefer what meets them best on average."""
        best, lenient = self._best, self._lenient
        if lenient and lenient.readings and best.readings and not best.verdict.converged:
            return lenient if lenient.readings.average < best.readings.average else best
        return best
