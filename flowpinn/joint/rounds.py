"""Solving experiments in turn, each under a prior from the data of all the others.

A solved experiment gives a Gaussian likelihood of the common unknowns. With those of the others as
its prior, an experiment takes Gauss-Newton's step of the whole fit, and has the whole fit's
covariance. So each keeps its own domain, fields and model, and the cost grows only with their
number. The smoothness of an unknown function is one more factor of that prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from flowpinn.dispatch import Dispatch
from flowpinn.errors import ProblemError
from flowpinn.joint.common import Common, common_unknowns
from flowpinn.joint.gaussian import Gaussian
from flowpinn.joint.likelihood import Likelihood, likelihood
from flowpinn.models.windowed import ModelSource
from flowpinn.problem import Problem
from flowpinn.problem.prior import Prior
from flowpinn.solution import History, Solution, StopReason
from flowpinn.verdict import Reason

_MOST_ROUNDS = 12  # where three to five are usual
# A new prior calls for a new solve if it would move a result by the first share of its deviation,
# or change that by the second. A law's band rests on a smoothness that is itself far less sure.
_OF_NUMBERS, _OF_LAWS = (0.02, 0.003), (0.2, 0.1)
_NEGLIGIBLE = 1e-7  # of a result, which nobody would notice
_LAG, _UNSEEN = 0.5, 1e-3  # of a deviation, and of a result: what a converged solve may leave
_ROUGH = 1e-3  # the tolerance of a solve that only shows the span of a law
_SUPPOSED_NOISE = 1e-2  # of a series' spread, until a fit has shown it
_EXPLAINED_BY_LAWS = Reason.CONVERGED, Reason.MISFIT_OVER_NOISE, Reason.MISFIT_UNLIKE_NOISE
# With these, an experiment may say little, but what it says is right.
_SOUND = (
    Reason.CONVERGED,
    Reason.NOISE,
    Reason.FORGOTTEN_START,
    Reason.UNDETERMINED_UNKNOWN,
    Reason.OVER_TOLERANCE,
)


@dataclass
class _Experiment:
    """`prior` is the one under which its `solution` was found."""

    problem: Problem
    model: ModelSource | None
    start: Solution | None
    commons: list[Common]
    solution: Solution | None = None
    likelihood: Likelihood | None = None
    prior: Gaussian | None = None
    histories: list[History] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [name for common in self.commons for name in common.names]

    @property
    def columns(self) -> list[int]:
        return [column for common in self.commons for column in common.columns]

    def restate(self) -> None:
        """With the laws in their present form and span."""
        laws = {each.name: each.law for each in self.commons if each.law is not None}
        self.problem, self.likelihood, self.prior = self.problem.with_guesses(laws), None, None

    def would_change(self, prior: Gaussian) -> bool:
        if self.likelihood is None or self.prior is None:
            return self.prior is None  # a solve that got nowhere would get no further
        readings = torch.block_diag(*(common.readings() for common in self.commons))
        (old, old_root), (new, new_root) = (
            Gaussian.product([each, self.likelihood.gaussian]).moments(range(len(self.names)))
            for each in (self.prior, prior)
        )
        before, after = ((readings @ root).norm(dim=1) for root in (old_root, new_root))
        moves, widens = (readings @ (new - old)).abs(), (after - before).abs()
        has_laws = any(each.law for each in self.commons)
        move, widening = _OF_LAWS if has_laws else _OF_NUMBERS
        changes = (moves - move * after).maximum(widens - widening * after)
        # A likelihood holds only near where it was found, which a solve may have stopped short of.
        lags = (readings @ (new - self.likelihood.values)).abs() - _LAG * after
        changes = changes if has_laws else changes.maximum(lags - _UNSEEN)
        return bool(changes.max() > _NEGLIGIBLE)

    def under(self, prior: Gaussian) -> Problem:
        problem = self.problem
        rows = prior.among(problem.scalar_indices(self.names), len(problem.scalars)).rows
        series = {term: each for data in problem.observed for term, each in data.series.items()}
        noises = {term: _SUPPOSED_NOISE * each.spread for term, each in series.items()}
        noises |= self.likelihood.noises if self.likelihood else {}
        return problem.with_prior(
            Prior(problem.domain, problem.scalars.values(), rows[:, :-1], rows[:, -1], noises)
        )


class _Rounds:
    def __init__(
        self, experiments: Sequence[_Experiment], commons: Sequence[Common], dispatch: Dispatch
    ) -> None:
        self._experiments, self._commons, self._dispatch = experiments, commons, dispatch
        self._size = commons[-1].columns.stop

    def run(self) -> list[Solution]:
        for number in range(1, _MOST_ROUNDS + 1):
            solved = [self._advance(at, number) for at in range(len(self._experiments))]
            if not any(solved) or self._seconds_left() <= 0:
                break
            if number < _MOST_ROUNDS:
                self._plan()
        return self._concluded(is_settled=not any(solved))

    @property
    def _solutions(self) -> list[Solution]:
        return [each.solution for each in self._experiments if each.solution is not None]

    def _seconds_left(self) -> float:
        options, reasons = self._dispatch.options, (s.history.stop_reason for s in self._solutions)
        return (
            0
            if StopReason.INTERRUPTED in reasons
            else options.deadline - options.communicator.now()
        )

    def _solved(self, experiment: _Experiment, problem: Problem) -> Solution:
        """In its share of the time, from the latest values of the common unknowns."""
        options, last = self._dispatch.options, experiment.solution
        share = self._seconds_left() / (len(self._experiments) + 1)
        options = replace(options, deadline=options.communicator.now() + share)
        if any(each.law and each.deviations is None for each in experiment.commons):
            options = replace(options, tolerance=_ROUGH)
        dispatch, guesses = replace(self._dispatch, options=options), dict[str, float]()
        for common in experiment.commons:
            guesses |= zip(common.names, common.values.tolist(), strict=True)
        if last is not None:
            return dispatch.go_on(problem, last.model, last.scalars | guesses)
        return dispatch.solve(problem, experiment.model, experiment.start, guesses)

    def _data(self, but: _Experiment | None = None) -> list[Gaussian]:
        return [
            each.likelihood.gaussian.among(each.columns, self._size)
            for each in self._experiments
            if each is not but and each.likelihood is not None
        ]

    def _beliefs(self, but: Common | None = None, is_first: bool = False) -> list[Gaussian]:
        return [each.belief(self._size, is_first) for each in self._commons if each is not but]

    def _advance(self, at: int, number: int) -> bool:
        """Solve an experiment, unless its prior is much as it was."""
        experiment = self._experiments[at]
        others = self._data(but=experiment)
        beliefs = self._beliefs(is_first=len(others) + 1 < len(self._experiments) and number == 1)
        prior = Gaussian.product([*beliefs, *others]).marginal(experiment.columns)
        if not experiment.would_change(prior):
            return False
        solution = self._solved(experiment, experiment.under(prior))
        experiment.solution, experiment.prior = solution, prior
        experiment.histories.append(solution.history)
        experiment.likelihood = likelihood(solution, experiment.names)
        for common in experiment.commons if experiment.likelihood else ():
            common.values = common.values.new_tensor([solution.scalars[n] for n in common.names])
        return True

    def _plan(self) -> None:
        """Choose each law's span and smoothness for the next round."""
        moved = [each for each in self._commons if each.respanned(self._solutions)]
        for at in {at for each in moved for at in each.owners}:
            self._experiments[at].restate()
        for common in self._commons:
            if all(self._experiments[at].likelihood for at in common.owners):
                common.smooth(Gaussian.product([*self._data(), *self._beliefs(common)]), self._size)

    def _concluded(self, is_settled: bool) -> list[Solution]:
        """Each with the same values of what is shared, and with a verdict on the whole."""
        solutions, found = self._solutions, []
        unsound = [at for at, each in enumerate(solutions) if each.verdict.reason not in _SOUND]
        for at, (experiment, solution) in enumerate(zip(self._experiments, solutions, strict=True)):
            verdict, scalars = solution.verdict, solution.scalars
            reason, name = verdict.reason, experiment.commons[0].name
            if reason in _EXPLAINED_BY_LAWS and (sharp := self._saturated(experiment)):
                reason, name = Reason.SHARP_LAW, sharp
            elif verdict.converged and (unsound or not is_settled):
                reason = Reason.OTHER_EXPERIMENT if unsound else Reason.UNSETTLED_UNKNOWN
            if reason is not verdict.reason:
                doubt = reason.value.format(name=name, number=min(unsound, default=0))
                verdict = replace(verdict, reason=reason, doubt=doubt)
            if verdict.variations is not None:
                commons = sorted(experiment.commons, key=lambda each: -len(each.owners))
                shared = [name for each in commons if each.owners[1:] for name in each.names]
                variations = replace(verdict.variations, shared=shared, experiment=at)
                verdict = replace(verdict, variations=variations)
            for common in experiment.commons if is_settled else ():
                scalars |= zip(common.names, common.values.tolist(), strict=True)
            problem = solution.problem.with_prior(None)
            history = History.joined(experiment.histories)
            found.append(Solution(problem, solution.model, history, verdict, scalars))
        return found

    def _saturated(self, experiment: _Experiment) -> str | None:
        """The name of a law that its series cannot follow."""
        whole = Gaussian.product([*self._data(), *self._beliefs()])
        laws = (common for common in experiment.commons if common.law is not None)
        return next((c.name for c in laws if c.is_saturated(whole.moments(c.columns)[1])), None)


def solve_jointly(
    problems: Sequence[Problem],
    shared: Sequence[str],
    models: Sequence[ModelSource | None],
    starts: Sequence[Solution | None],
    dispatch: Dispatch,
) -> list[Solution]:
    """Fit experiments with these unknowns in common, and with any unknown functions."""
    if dispatch.options.checkpoint is not None or dispatch.through:
        raise ValueError(
            "Several experiments or an unknown function take several solves, and so no checkpoint "
            "and no through. To go on from an earlier result, pass it as start."
        )
    commons, experiments = [*common_unknowns(problems, shared)], []
    for at, (problem, model, start) in enumerate(zip(problems, models, starts, strict=True)):
        own = [common for common in commons if at in common.owners]
        if not (own and problem.observed):
            raise ProblemError(
                f"Experiment {at} has no {'data' if own else 'shared unknown'}, so it adds nothing "
                "to the fit. Solve it by itself."
            )
        experiments.append(_Experiment(problem, model, start, own))
        experiments[-1].restate()
    return _Rounds(experiments, commons, dispatch).run()
