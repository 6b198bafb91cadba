"""Each residual on fresh points, in units of what a 100% error in the fields would cause."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry import TIME, Sample, Sampler, Stream, random_stream
from flowpinn.problem import Constraint, Cost, Observations, Observed, Problem, Soft, rms
from flowpinn.problem.given import least_sizes
from flowpinn.problem.holding import fields_of, sourced
from flowpinn.verdict.magnitudes import Term, guessed_magnitudes, magnitudes, terms_at
from flowpinn.verdict.noise import split_noise
from flowpinn.verdict.subject import Subject

TOLERANCE = 3e-3
"""The relative residual under which the linearised equations can say what the error is."""
FAR_OFF = 0.1
"""A relative residual at which a model has not begun to solve its problem."""
BOUNDARY_POINTS, _FEWEST_POINTS = 1024, 256
# Past these, the cost of a point grows as their square, and there are that many fewer points.
_MANY_FIELDS, _MANY_AXES = 32, 24
_LEAST_NOISE = 1e-5  # less is the rounding of a table that was printed to five or six digits


def scoring_points(problem: Problem) -> int:
    """How many interior points a model is judged on."""
    full = 1024 if len(problem.axes) == 1 else 4096
    excess = max(len(problem.fields) / _MANY_FIELDS, len(problem.axes) / _MANY_AXES, 1)
    return max(int(full / excess**2), _FEWEST_POINTS)


@dataclass(frozen=True)
class Reading:
    """How well one term holds. `relative` is its root mean square, less `noise`, over `scale`.

    `peak` is the point of its largest residual.
    """

    constraint: Constraint
    relative: float
    scale: float
    peak: Tensor
    noise: float

    @property
    def misfit(self) -> float:
        """The root mean square with the noise. All of it may be noise, in rows too few to tell."""
        return math.hypot(self.noise, self.relative * self.scale)


@dataclass(frozen=True)
class Readings:
    """How well every term holds, with the `magnitudes` of the fields that this is relative to.

    A field whose magnitude is over its spread was found to be constant.

    Attributes:
        costs: the same for the terms of any cost, which need not be small.
        condensed: the rows of all soft constraints, as they were read.
    """

    terms: Mapping[str, Reading]
    magnitudes: Tensor
    means: Tensor
    spreads: Tensor
    costs: Mapping[str, Reading]
    condensed: Mapping[Constraint, Observations]

    @property
    def sizes(self) -> Tensor:
        """The magnitudes, or 1 for a field that is zero throughout."""
        return self.magnitudes.where(self.magnitudes > 0, 1)

    @property
    def rounding(self) -> Tensor:
        """That of each field's level, in its units, which no step can see."""
        return torch.finfo(self.means.dtype).eps / 4 * self.means.abs()

    @property
    def worst(self) -> str:
        return max(self.terms, key=lambda term: self.terms[term].relative)

    @property
    def largest(self) -> float:
        return self.terms[self.worst].relative

    @property
    def noise(self) -> float:
        """The largest relative noise of any observations."""
        noisy = (r for r in self.terms.values() if r.noise and r.scale)
        return max((reading.noise / reading.scale for reading in noisy), default=0.0)

    @property
    def noisy(self) -> bool:
        """Whether noise, not the conditions, is what is left of the loss."""
        return self.noise > max(3 * self.largest, _LEAST_NOISE)


class ResidualMonitor:
    """Measures the relative residual of every term, built-in ones included, on one set of points.

    A term's scale is Σ |∂r/∂(∂^α u)| U / L^α, for an error as large as the field's magnitude U that
    varies slowly, over the domain's half widths L. That is far too strict for fast waves and stiff
    terms. So where the model's own Jacobian will show what the residuals amount to, it is the
    size of the residual's parts, if that is larger.
    """

    def __init__(self, problem: Problem, subject: Subject, purpose: Stream, seed: int) -> None:
        self._problem, self._subject = problem, subject
        sampler, like = Sampler(random_stream(purpose, seed)), subject.like
        count = scoring_points(problem)
        self._interior = problem.domain.sample((), count, sampler).to(like)
        self._sizes, self._offsets = problem.scales.sizes.to(like), problem.scales.offsets.to(like)
        self._least = least_sizes(problem).to(like)
        self._samples = {
            c: subject.sample(
                c, count if c.is_equation else min(count, BOUNDARY_POINTS), sampler, problem.breaks
            )
            for c in subject.constraints(problem)
            if not isinstance(c, Soft)
        }

    @torch.no_grad()
    def read(self) -> Readings:
        subject = self._subject
        means, spreads = subject.moments(self._interior.points)
        for at, name in sourced(self._problem).items():
            # What a model holds may be nothing, or cancel the source's part and dwarf the field.
            state = subject.state(self._interior, DerivativeSet(len(self._problem.axes)))
            values = fields_of(self._problem, state)[name]
            spreads[at] = values[values.isfinite()].std()
        spreads = spreads.maximum(self._least)
        condensed: dict[Constraint, Observations] = {
            c: c.condensed(partial(misfits_of, subject)) for c in self._problem.soft
        }
        samples = {c: rows.to(subject.like) for c, rows in condensed.items()} | self._samples
        states = {
            c: subject.state(samples[c], c.derivative_set)
            for c in dict.fromkeys([*self._problem.constraints, *self._samples])
            if c in samples
        }
        terms = terms_at(states, means)

        def against(sizes: Tensor) -> Readings:
            readings = {name: self._reading(name, term, sizes) for name, term in terms.items()}
            costs = {n: r for n, r in readings.items() if isinstance(r.constraint, Cost)}
            others = {name: each for name, each in readings.items() if name not in costs}
            return Readings(others, sizes, means, spreads, costs, condensed)

        hopeful = against(guessed_magnitudes(means, spreads, self._sizes))
        if hopeful.magnitudes.equal(spreads):
            return hopeful
        if hopeful.largest > FAR_OFF:  # no floor could save it, so none is worth proving
            return against(spreads)
        return against(magnitudes(terms, means, spreads, self._sizes, self._offsets))

    def _reading(self, name: str, term: Term, sizes: Tensor) -> Reading:
        constraint, residual = term.constraint, term.residual
        scale, noise, size = _slow_gains(term) @ sizes, 0.0, rms(residual).item()
        if constraint.has_unknowns and not constraint.symbols:
            scale = rms(constraint.unknown_gains(term.state)[name])
        if isinstance(constraint, Observed):
            noise, size = noise_in(constraint, name, term.state.sample, residual, scale.item())
        elif self._subject.shows_own_errors and not isinstance(constraint, Cost):
            scale = scale.maximum(term.parts.sum())
        ratio = (size / scale).item() if size else 0.0
        peak = term.state.sample.points[residual.abs().argmax()]
        relative = math.inf if math.isnan(ratio) else ratio
        return Reading(constraint, relative, scale.item(), peak, noise)


def misfits_of(subject: Subject, constraint: Constraint, sample: Sample) -> dict[str, Tensor]:
    return constraint.residuals(subject.state(sample.to(subject.like), constraint.derivative_set))


def noise_in(
    observed: Observed, name: str, sample: Sample, misfits: Tensor, spread: float
) -> tuple[float, float]:
    """The deviation of the noise in a term of condensed data, and of the rest of its misfit."""
    assert isinstance(sample, Observations)
    filled = sample.factors[:, list(observed.series).index(name)] > 0
    places = sample.points[filled] / observed.domain.half_widths.to(misfits)
    if (stated := observed.series[name].noise) is not None:
        return split_noise(misfits[filled], places, stated / observed.crowding**0.5, spread)
    noise, rest = split_noise(misfits[filled], places, None, spread)
    return noise / observed.freedom**0.5, rest / observed.freedom**0.5


def _slow_gains(term: Term) -> Tensor:
    """The residual that a slow error of unit size causes, for each field."""
    constraint, gains = term.constraint, term.gains
    axes = constraint.domain.axes
    if constraint.is_equation and TIME in axes:
        # An evolution equation sums its residual over time, however large its other terms are.
        orders = gains.new_tensor(constraint.derivative_set.indices)[:, axes.index(TIME), None]
        gains = gains * (orders == (orders * (gains > 0)).max())
    return gains.sum(dim=0)
