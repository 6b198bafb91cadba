"""The unknowns that the rounds settle, each with its columns among all their scalars."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from flowpinn.arguments import as_listed
from flowpinn.errors import ProblemError
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.joint.gaussian import Gaussian
from flowpinn.joint.smoothness import first_deviations, likely_deviations
from flowpinn.problem import Law, Problem, Unknown
from flowpinn.problem.scales import unknown_scales
from flowpinn.problem.series import frequencies, terms
from flowpinn.solution import Solution

# In scales of an unknown: how far it may be from its guess while some data are yet to be heard, and
# a deviation that only keeps the algebra defined.
_NEAR, _VAGUE = 5.0, 1e6
_STEEP, _FLAT = 10.0, 1e-6  # the deviation of a law's straight lines, and of terms that must wait
_DRIFT = 0.15  # of its span, by which an end may be off before a law gets another
_SHORT, _UNFELT = 0.8, 1e-4  # of the highest frequency, and of a law's size
_POINTS, _NODES = 1024, {1: 65, 2: 17}


@dataclass
class Common:
    """A number or a function that some experiments have in common.

    Attributes:
        owners: the numbers of those experiments.
        stated: the number, or the function's level, with its bounds.
        scale: the change that would matter to the conditions.
        law: a function's form and span, and `deviations` are those of its cosines over `amplitude`.
    """

    name: str
    owners: list[int]
    names: list[str]
    columns: range
    values: Tensor
    stated: Unknown
    scale: float
    law: Law | None
    deviations: Tensor | None = None

    @property
    def amplitude(self) -> float:
        """The scale of a law's series, which for a positive one is that of a logarithm."""
        return 1.0 if self.law and self.law.positive else self.scale

    @property
    def _size(self) -> float:
        """The change of its `freed` value that counts as 100%."""
        is_bounded = any(map(math.isfinite, self.stated.limits))
        return 1.0 if is_bounded else max(self.scale, self.values[0].abs().item())

    def belief(self, size: int, is_first: bool) -> Gaussian:
        """What is supposed of it, apart from any data."""
        level = self.stated.freed(self.values[:1])
        deviations = torch.full_like(self.values, (_NEAR if is_first else _VAGUE) * self._size)
        if self.law is not None and self.deviations is None:
            deviations[1:] = _FLAT * self.amplitude
        elif self.law is not None and self.deviations is not None:
            deviations[1:] = _STEEP * self.amplitude
            deviations[-len(self.deviations) :] = self.deviations * self.amplitude
        means = torch.cat([level, 0 * self.values[1:]])
        return Gaussian.around(means, deviations, self.columns, size)

    def smooth(self, others: Gaussian, size: int) -> None:
        """Choose a law's smoothness, given the data and all that is believed of other unknowns."""
        if self.law is not None and self.deviations is not None:
            lines = len(self.values) - len(self.deviations)
            rest = Gaussian(self.belief(size, is_first=False).rows[:lines])
            known = Gaussian.product([others, rest]).marginal(self.columns[lines:])
            self.deviations = likely_deviations(len(self.law.of), known, self.amplitude)

    def readings(self) -> Tensor:
        """From its scalars to what users read, over its size: itself, or a law at some places."""
        if self.law is None:
            return self.values.new_ones(1, 1) / self._size
        table = self._terms()
        size = self._size + (table @ self.values[1:]).abs().max().item() * (not self.law.positive)
        return torch.cat([torch.ones_like(table[:, :1]), table], dim=1) / size

    def is_saturated(self, root: Tensor) -> bool:
        """Whether a law needs its shortest waves, given a root of its scalars' covariance.

        It would then need shorter ones too, and its band knows nothing of those.
        """
        assert self.law is not None
        rates = frequencies(len(self.law.of)).norm(dim=1)
        is_short = pad(rates > _SHORT * rates.max(), (1 + len(self.law.of), 0))
        readings = self.readings()
        needed = (readings @ (self.values * is_short)).abs().max()
        return bool(needed > max((readings @ root).norm(dim=1).median(), _UNFELT))

    def _terms(self) -> Tensor:
        assert self.law is not None
        count = len(self.law.of)
        nodes = torch.linspace(-1, 1, _NODES[count], dtype=torch.float64)
        return terms(torch.cartesian_prod(*[nodes] * count).view(-1, count), (0,) * count)

    def respanned(self, experiments: Sequence[Problem | Solution]) -> bool:
        """Give a law the span that these show, unless it nearly has that. It is then flat."""
        if (law := self.law) is None:
            return False
        found = [np.hstack([_seen(a, experiments[at]) for at in self.owners]) for a in law.of]
        if not all(map(len, found)):
            return False
        span = np.array([*map(_span, found)])
        if law.span is not None and (abs(span - law.span) <= _DRIFT * np.diff(span)).all():
            return False
        self.values = torch.cat([self.values[:1], 0 * self.values[1:]])
        law = law.with_coefficients(self.values.tolist())
        self.law = replace(law, span=tuple(map(tuple, span.tolist())))
        self.deviations = first_deviations(len(law.of))
        return True


def common_unknowns(problems: Sequence[Problem], shared: Sequence[str]) -> Iterator[Common]:
    """Those that are shared, as the first problem with each states it, and every other function."""
    groups = [(name, _owners(name, problems)) for name in shared]
    known = {name for name, _ in groups}
    groups += [(n, [at]) for at, p in enumerate(problems) for n in p.laws if n not in known]
    start = 0
    for name, owners in groups:
        problem = problems[owners[0]]
        stated, law = problem.unknowns[name], problem.laws.get(name)
        scalars = {name: stated} if isinstance(stated, Unknown) else stated.scalars(name)
        values = torch.tensor([each.guess for each in scalars.values()], dtype=torch.float64)
        scale = unknown_scales(problem, problem.scales)[problem.scalar_indices([name])].item()
        columns = range(start, start := start + len(scalars))
        deviations = first_deviations(len(law.of)) if law and law.span else None
        common = Common(
            name, owners, [*scalars], columns, values, scalars[name], scale, law, deviations
        )
        if deviations is None:
            common.respanned(problems)
        yield common


def shared_names(problems: Sequence[Problem], shared: object) -> list[str]:
    names = [shared] if isinstance(shared, str) else shared
    stated = [*dict.fromkeys(name for problem in problems for name in problem.unknowns)]
    if not (isinstance(names, Sequence | set) and names and all(isinstance(n, str) for n in names)):
        raise ValueError(
            f"Name the unknowns that the experiments have in common, as in shared={stated[:2]}. "
            "With none in common, solve each by itself."
        )
    return sorted({as_listed(name, stated) for name in names})


def _owners(name: str, problems: Sequence[Problem]) -> list[int]:
    owners = [at for at, problem in enumerate(problems) if name in problem.unknowns]
    if len(owners) < min(len(problems), 2):
        raise ProblemError(
            f"{name!r} is an unknown of {len(owners)} of the experiments, so it cannot be shared. "
            "State it in each, by that name."
        )
    laws = [problems[at].laws.get(name) for at in owners]
    kinds = {
        (problems[at].scalars[name].limits, law and len(law.of))
        for at, law in zip(owners, laws, strict=True)
    }
    if len(kinds) > 1:
        raise ProblemError(
            f"The experiments state {name!r} with other bounds or arguments. Give all the same."
        )
    return owners


def _seen(name: str, experiment: Problem | Solution) -> np.ndarray:
    """Values that a quantity takes: in a solution, or else as far as a problem states them."""
    problem = experiment if isinstance(experiment, Problem) else experiment.problem
    if name in problem.axes:
        return np.array(problem.domain.bounds[name])
    if isinstance(experiment, Problem):
        return np.hstack([[], *(observed.rows_of(name)[1] for observed in problem.observed)])
    sampler = Sampler(random_stream(Stream.PROBE))
    readers = (each for each in problem.constraints if each.has_unknowns)
    points = torch.cat([each.sample(_POINTS, sampler).points for each in readers]).numpy()
    values = experiment.evaluate(name, **dict(zip(problem.axes, points.T, strict=True)))
    return values[np.isfinite(values)]


def _span(values: np.ndarray) -> tuple[float, float]:
    low, high = values.min(), values.max()
    margin = 0 if high - low > 1e-9 * abs(high) else abs(high) or 1  # a constant shows no span
    return low - margin, high + margin
