"""Each residual on fresh points, in units of what a 100% error in the fields would cause."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from flowpinn.geometry import TIME, Sampler, Stream, random_stream
from flowpinn.objective.network import Network
from flowpinn.objective.noise import split_noise
from flowpinn.problem import (
    Constraint,
    Observations,
    Observed,
    Problem,
    State,
    estimate_scales,
    rms,
)

TOLERANCE = 3e-3
_BOUNDARY_POINTS = 1024
_LEAST_NOISE = 1e-5


def scoring_points(problem: Problem) -> int:
    """How many interior points a model is judged on."""
    return 1024 if len(problem.axes) == 1 else 4096


@dataclass(frozen=True)
class Reading:
    """One term. `relative` is its root mean square, less any `noise`, over its `yardstick`.

    `evenness` is mean |r| over the root mean square: 0.8 for noise, and small for a narrow peak.
    """

    constraint: Constraint
    relative: float
    yardstick: float
    peak: Tensor
    noise: float
    evenness: float


@dataclass(frozen=True)
class Readings:
    """`spreads` has the standard deviation of each field over the domain."""

    terms: Mapping[str, Reading]
    spreads: Tensor

    @property
    def worst(self) -> str:
        return max(self.terms, key=lambda term: self.terms[term].relative)

    @property
    def largest(self) -> float:
        return self.terms[self.worst].relative

    @property
    def average(self) -> float:
        """The sum of the terms' relative residuals, each measured by mean |r|."""
        return sum(reading.relative * reading.evenness for reading in self.terms.values())

    @property
    def noise(self) -> float:
        """The largest relative noise of any observations."""
        return max((r.noise / r.yardstick for r in self.terms.values() if r.noise), default=0.0)

    @property
    def noisy(self) -> bool:
        """Whether noise, not the conditions, is what is left of the loss."""
        return self.noise > max(3 * self.largest, _LEAST_NOISE)


class Gauge:
    """Reads every term, built-in ones included, on one set of points.

    The yardstick is Σ |∂r/∂(∂^α u)| U / L^α, for an error as large as the field's spread U that
    varies slowly, over the domain's half widths L. That is far too strict for fast waves and stiff
    terms. So where the network's own Jacobian will show what the residuals amount to, it is the
    size of the residual's parts, if that is larger.
    """

    def __init__(self, problem: Problem, network: Network, purpose: Stream, seed: int) -> None:
        self._network = network
        sampler, like = Sampler(random_stream(purpose, seed)), network.like
        count = scoring_points(problem)
        self._interior = problem.domain.sample((), count, sampler).to(like)
        scales = estimate_scales(problem)
        self._floors, self._sizes = scales.floors.to(like), scales.sizes.to(like)
        self._samples = {
            c: network.sample(
                c, count if c.is_equation else _BOUNDARY_POINTS, sampler, problem.breaks
            )
            for c in network.constraints(problem)
        }

    @torch.no_grad()
    def read(self) -> Readings:
        values = self._network.module(self._interior.points)
        # A constant field has no spread, so its level stands in, as far as the data call for one.
        means = values.mean(dim=0)
        levels = means.abs().minimum(self._sizes) / 10
        spreads = values.std(dim=0).maximum(levels).maximum(self._floors)
        terms = {}
        for constraint, sample in self._samples.items():
            state = self._network.state(sample, constraint.basis)
            for term, (residual, partials) in constraint.linearise(state).items():
                yardstick = _gains(constraint, partials) @ spreads
                noise, size = 0.0, rms(residual).item()
                if isinstance(constraint, Observed):
                    noise, size = _split(constraint, term, state, residual, yardstick.item())
                elif self._network.is_supple:
                    yardstick = yardstick.maximum(_parts(state, partials, means))
                ratio = (size / yardstick).item() if size else 0.0
                peak = sample.points[residual.abs().argmax()]
                evenness = (residual.abs().mean() / rms(residual)).nan_to_num(1).item()
                relative = math.inf if math.isnan(ratio) else ratio
                terms[term] = Reading(constraint, relative, yardstick.item(), peak, noise, evenness)
        return Readings(terms, spreads)


def _split(
    observed: Observed, term: str, state: State, residual: Tensor, spread: float
) -> tuple[float, float]:
    assert isinstance(state.sample, Observations)
    filled = state.sample.factors[:, list(observed.series).index(term)] > 0
    places = state.sample.points[filled] / observed.domain.half_widths.to(residual)
    return split_noise(residual[filled], places, observed.series[term].noise, spread)


def _parts(state: State, partials: Tensor, means: Tensor) -> Tensor:
    """The size of the parts that must cancel in a residual: Σ |∂r/∂(∂^α u) · ∂^α (u - ū)|."""
    varying = torch.cat([state.stack[:1] - means, state.stack[1:]])
    return rms(partials * varying, dim=1).sum()


def _gains(constraint: Constraint, partials: Tensor) -> Tensor:
    """The residual that a slow error of unit size causes, for each field."""
    domain, basis = constraint.domain, constraint.basis
    gains = basis.powers(1 / domain.half_widths).to(partials)[:, None] * rms(partials, dim=1)
    if constraint.is_equation and TIME in domain.axes:
        # An evolution equation sums its residual over time, however large its other terms are.
        orders = partials.new_tensor(basis.indices)[:, domain.axes.index(TIME), None]
        gains = gains * (orders == (orders * (gains > 0)).max())
    return gains.sum(dim=0)
