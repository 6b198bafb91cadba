"""How large the solution will be and how fast it will vary, judged from the conditions alone.

These are guesses. They condition the training, and the verdict never takes them on trust.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from flowpinn.geometry import Sample, Sampler, Stream, random_stream
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.frequencies import POINTS, estimate_frequencies, rms
from flowpinn.problem.given import flat_state, given_values, least_sizes
from flowpinn.problem.holding import held, held_guesses, sourced
from flowpinn.problem.symbols import State

if TYPE_CHECKING:
    from flowpinn.problem.problem import Problem

# Training absorbs a scale that is wrong by less than this factor, so only a worse one is corrected.
_TOLERATED = 100.0
_WORTHWHILE = 0.5  # a level that keeps more than this of every residual is no better than zero
# Each round closes a third of the gap in logarithms, which is stable for powers up to the fifth.
# The longest stride is for exponentials, and the rounds suffice for a gap of 10³⁰.
_ROUNDS, _RELAXATION, _LONGEST_STRIDE = 24, 1 / 3, 1e3


@dataclass(frozen=True)
class Scales:
    """Guesses at a solution, from which a model takes its units and first frequencies.

    Field f is expected to be `offsets[f] + sizes[f]·O(1)`, and to turn through about
    `frequencies[i]` radians per unit of axis i.
    """

    offsets: Tensor
    sizes: Tensor
    frequencies: Tensor


def estimate_scales(problem: "Problem") -> Scales:
    """Estimate the scales of a problem's solution. The reference takes no part."""
    guessed = _guessed(problem)
    flat, means = _flat_states(problem, guessed)
    flat = _moved(flat, _offsets_of(flat) + _implied_levels(flat, means))
    return _scales(problem, flat, guessed, nonlinear=True)


def first_order_scales(problem: "Problem") -> Scales:
    """The same from the conditions linearised about the stated values, with no correction."""
    guessed = _guessed(problem)
    return _scales(problem, _flat_states(problem, guessed)[0], guessed, nonlinear=False)


def flat_states(problem: "Problem") -> dict[Constraint, State]:
    """Points of each constraint, with every field constant at the mean of its stated values."""
    return _flat_states(problem, _guessed(problem))[0]


def _flat_states(
    problem: "Problem", guessed: Mapping[int, Tensor]
) -> tuple[dict[Constraint, State], list[list[float]]]:
    """The `flat_states`, and the `_stated_means` that they come from."""
    sampler = Sampler(random_stream(Stream.PROBE))
    samples = {c: c.sample(POINTS, sampler) for c in problem.constraints}
    stated = _stated_means(problem, samples, guessed)
    means = [fmean(found) if found else 0.0 for found in stated]
    offsets = torch.tensor(means, dtype=torch.float64).nan_to_num(0, 0, 0)
    flat = {c: flat_state(sample, c.derivative_set, offsets) for c, sample in samples.items()}
    return flat, stated


def unknown_scales(problem: "Problem", scales: Scales) -> Tensor:
    """For each unknown, the change that alters some residual as much as typical fields do."""
    guesses = torch.tensor([*problem.vocabulary.guesses.values()], dtype=torch.float64)
    flat = _moved(flat_states(problem), scales.offsets)
    changes = []
    for constraint, varied in _varied(flat, scales.sizes, scales.frequencies).items():
        typical = constraint.derivative_set.powers(scales.frequencies)[:, None] * scales.sizes
        state = replace(varied, unknowns=guesses)
        slopes = constraint.unknown_slopes(state)
        for term, (_, partials) in constraint.linearise(state).items():
            gain = (rms(partials.nan_to_num(0), dim=1) * typical).sum()
            changes.append(gain / rms(slopes[term].nan_to_num(0), dim=0))
    found = torch.stack(changes)
    found = found.where(found > 0, torch.inf).amin(dim=0)
    found = found.where(found.isfinite(), guesses.abs().where(guesses != 0, 1))
    for name, law in problem.laws.items():  # its terms are of order 1, in its span or out of it
        (level,) = problem.scalar_indices([name])
        found[level + 1 : level + len(law.coefficients)] = 1 if law.positive else found[level]
    return found


def _stated_means(
    problem: "Problem", samples: Mapping[Constraint, Sample], guessed: Mapping[int, Tensor]
) -> list[list[float]]:
    """For each field, the means of its initial, boundary and observed values."""
    means: list[list[float]] = [[] for _ in problem.fields]
    for given in given_values(problem.constraints):
        if not any(given.index):
            means[given.field].append(
                given.value.at(samples[given.constraint].points).mean().item()
            )
    for observed in problem.observed:
        values, shares = observed.observations.values, observed.observations.factors**2
        for series, mean in zip(observed.series.values(), (values * shares).mean(0), strict=True):
            if series.symbol and not any(series.symbol.indices[0]):
                means[series.symbol.field].append(mean.item())
    for field, guess in guessed.items():
        means[field] = [guess.mean().item()]
    return means


def _guessed(problem: "Problem") -> dict[int, Tensor]:
    """What a model would hold at some points, for each field that has a first guess."""
    if not problem.first_guesses:
        return {}
    return held_guesses(problem, problem.domain.fixed_points(POINTS, Stream.PROBE))


def _implied_levels(flat: Mapping[Constraint, State], stated: list[list[float]]) -> Tensor:
    """For a field with no stated value, the constant that the conditions on its level ask for, such
    as the ambient temperature of Robin walls. Zero unless it suits all of them better."""
    levels = torch.zeros(len(stated), dtype=torch.float64)
    if all(stated):
        return levels
    wishes: dict[int, dict[str, tuple[bool, float]]] = {}
    for constraint, state in flat.items():
        for term, (residual, partials) in constraint.linearise(state).items():
            # A constant moves both points of a pair.
            slopes = partials[0].view(-1, len(residual), len(levels)).sum(dim=0)
            fields = slopes.any(dim=0).nonzero().flatten().tolist()
            if len(fields) == 1 and not stated[fields[0]]:
                slope = slopes[:, fields[0]]
                level = (-(residual @ slope) / (slope @ slope)).item()
                wishes.setdefault(fields[0], {})[term] = constraint.is_equation, level
    for field, asked in wishes.items():
        # Walls come first: an equation is more often nonlinear, and has a forcing of its own.
        on_walls = [level for is_equation, level in asked.values() if not is_equation]
        levels[field] = fmean(on_walls or [level for _, level in asked.values()])
    levels = levels.nan_to_num(0, 0, 0)
    before, after = _leftovers(flat), _leftovers(_moved(flat, _offsets_of(flat) + levels))
    for field, asked in wishes.items():
        ratios = torch.stack([after[term] / before[term] for term in asked])
        levels[field] *= ratios.max() <= 1 and ratios.min() < _WORTHWHILE
    return levels


def _leftovers(states: Mapping[Constraint, State]) -> dict[str, Tensor]:
    return {term: rms(r) for c, state in states.items() for term, r in c.residuals(state).items()}


def _offsets_of(flat: Mapping[Constraint, State]) -> Tensor:
    return next(iter(flat.values())).stack[0, 0].clone()


def _moved(flat: Mapping[Constraint, State], offsets: Tensor) -> dict[Constraint, State]:
    return {c: flat_state(state.sample, c.derivative_set, offsets) for c, state in flat.items()}


def _varied(
    flat: Mapping[Constraint, State], sizes: Tensor, frequencies: Tensor
) -> dict[Constraint, State]:
    """The states with random values and derivatives of these sizes added."""
    rng, varied = random_stream(Stream.PROBE), {}
    for constraint, state in flat.items():
        typical = constraint.derivative_set.powers(frequencies)[:, None] * sizes
        noise = torch.from_numpy(rng.uniform(-1, 1, state.stack.shape))
        varied[constraint] = replace(state, stack=state.stack + noise * typical[:, None])
    return varied


def _scales(
    problem: "Problem",
    flat: Mapping[Constraint, State],
    guessed: Mapping[int, Tensor],
    nonlinear: bool,
) -> Scales:
    offsets = _offsets_of(flat)
    frequencies = estimate_frequencies(problem, flat, offsets)
    estimate = _SizeEstimate(flat, frequencies)
    sizes = estimate.corrected_sizes() if nonlinear else estimate.linear_sizes()
    for field, guess in guessed.items():
        sizes[field] = sizes[field].maximum(guess.std())
    for field, name in sourced(problem).items():  # what is held must cancel its part on the walls
        points = problem.domain.fixed_points(POINTS, Stream.PROBE)
        sizes[field] = sizes[field].fmax(held(problem, name, points, 0 * points[:, 0]).std())
    return Scales(offsets, sizes.maximum(least_sizes(problem)), frequencies)


class _SizeEstimate:
    """Finds how far each field must move to cancel what constant fields leave of the residuals.

    A field of unit size changes a residual by about its gain, Σ_α |∂r/∂(∂^α u)| ω^α.
    """

    def __init__(self, flat: Mapping[Constraint, State], frequencies: Tensor) -> None:
        self._flat, self._frequencies = flat, frequencies
        offsets = _offsets_of(flat)
        self._fallback = offsets.abs().where(offsets != 0, 1)
        self._residuals: list[Tensor] = []
        demands, responses, known = [], [], []
        for constraint, state in flat.items():
            for residual, partials in constraint.linearise(state).values():
                self._residuals.append(residual)
                rounding = 1e-12 * rms(partials[0], dim=0) @ offsets.abs()
                demands.append(rms(residual) * (rms(residual) > rounding))
                known.append(not constraint.has_unknowns)
                responses.append(
                    constraint.derivative_set.powers(frequencies) @ rms(partials, dim=1)
                )
        self._leftovers = torch.stack(demands).nan_to_num(0, 0)[:, None]
        self._gains = torch.stack(responses).nan_to_num(0, 0)
        involved = self._gains > 0
        alone = involved.sum(dim=1, keepdim=True) == 1
        self._own = involved & alone & torch.tensor(known)[:, None] & (self._leftovers > 0)
        self._linear = self._sizes(self._gains, self._leftovers)

    def linear_sizes(self) -> Tensor:
        """The sizes under the gains of the constant fields."""
        return self._linear.where(self._linear > 0, self._fallback)

    def corrected_sizes(self) -> Tensor:
        """The same, unless the gains are far from those at fields of these sizes.

        The gain of k in k·u is u, which a constant at the mean of u may put anywhere down to
        rounding. So the sizes are iterated until they agree with their own gains.
        """
        first = self.linear_sizes()

        def is_far(sizes: Tensor) -> Tensor:
            ratios = (sizes / first).maximum(first / sizes)
            return ratios > torch.where(self._linear > 0, _TOLERATED, 1)

        sizes, implied = first, self._implied_by(first)
        for _ in range(_ROUNDS if is_far(implied).any() else 0):
            stride = (implied / sizes) ** _RELAXATION
            sizes = sizes * stride.clamp(1 / _LONGEST_STRIDE, _LONGEST_STRIDE)
            implied = self._implied_by(sizes)
        return sizes.where(is_far(sizes), first)

    def _implied_by(self, sizes: Tensor) -> Tensor:
        """The sizes under the gains, and the nonlinear forcing, of fields that have these sizes."""
        responses = [
            constraint.derivative_set.powers(self._frequencies) @ rms(partials.nan_to_num(0), dim=1)
            for constraint, state in _varied(self._flat, sizes, self._frequencies).items()
            for _, partials in constraint.linearise(state).values()
        ]
        # An exponential may overflow, and must still give a size.
        gains = torch.stack(responses).clamp(max=1e100).maximum(self._gains)
        # Only fields with conditions of their own force the others, lest one feed on its own guess.
        anchored = self._own.any(dim=0)
        driven = _varied(self._flat, sizes * anchored, self._frequencies)
        residuals = (r for c, state in driven.items() for r in c.residuals(state).values())
        changes = [
            rms((residual - constant).nan_to_num(0, 0, 0))
            for residual, constant in zip(residuals, self._residuals, strict=True)
        ]
        forcing = self._leftovers + torch.stack(changes).detach()[:, None] * ~anchored
        implied = self._sizes(gains, forcing)
        return implied.where(implied > 0, sizes)

    def _sizes(self, gains: Tensor, forcing: Tensor) -> Tensor:
        """From gains and forcing `(terms, fields)`. Zero for a field that nothing moves."""
        sizes = torch.where(self._own, self._leftovers / gains, 0).amax(dim=0)
        # A field with no data of its own, such as a pressure, must balance those that have some.
        for _ in sizes:
            drive = forcing + (self._gains @ sizes)[:, None] - self._gains * sizes
            balance = torch.where((gains > 0) & (drive > 0), drive / gains, torch.inf).amin(dim=0)
            undersized = balance.isfinite() & (sizes < 1e-9 * balance)
            if not undersized.any():
                break
            sizes = balance.where(undersized, sizes)
        return sizes
