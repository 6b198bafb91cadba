"""How large the solution will be and how fast it will vary, judged from the conditions alone."""

from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor

from flowpinn.geometry import Sample, Sampler, Stream, random_stream
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.frequencies import POINTS, estimate_frequencies, rms
from flowpinn.problem.given import flat_state, given_values
from flowpinn.problem.problem import Problem
from flowpinn.problem.symbols import State


@dataclass(frozen=True)
class Scales:
    """Field f is expected to be `offsets[f] + sizes[f]·O(1)`, and to turn through about
    `frequencies[i]` radians per unit of axis i. A spread under `floors[f]` counts as constant."""

    offsets: Tensor
    sizes: Tensor
    frequencies: Tensor
    floors: Tensor


def estimate_scales(problem: Problem) -> Scales:
    """Estimate the scales of a problem's solution. The reference takes no part."""
    flat = flat_states(problem)
    offsets = flat[problem.constraints[0]].stack[0, 0].clone()
    frequencies = estimate_frequencies(problem, flat, offsets)
    sizes = _sizes(flat, offsets, frequencies)
    floors = 1e-3 * sizes
    for given in given_values(problem.constraints):
        if given.constraint.least_sizes is not None:
            floors = floors.maximum(given.constraint.least_sizes)
    return Scales(offsets, sizes.maximum(floors), frequencies, floors)


def flat_states(problem: Problem) -> dict[Constraint, State]:
    """Points of each constraint, with every field constant at its offset."""
    sampler = Sampler(random_stream(Stream.PROBE))
    samples = {c: c.sample(POINTS, sampler) for c in problem.constraints}
    offsets = _offsets(problem, samples)
    return {c: flat_state(sample, c.basis, offsets) for c, sample in samples.items()}


def unknown_scales(problem: Problem) -> Tensor:
    """For each unknown, the change that alters some residual as much as typical fields do."""
    scales, rng = estimate_scales(problem), random_stream(Stream.PROBE)
    guesses = torch.tensor([*problem.vocabulary.guesses.values()], dtype=torch.float64)
    changes = []
    for constraint, flat in flat_states(problem).items():
        typical = constraint.basis.powers(scales.frequencies)[:, None] * scales.sizes
        noise = torch.from_numpy(rng.uniform(-1, 1, flat.stack.shape))
        state = replace(flat, stack=flat.stack + noise * typical[:, None], unknowns=guesses)
        slopes = constraint.unknown_slopes(state)
        for term, (_, partials) in constraint.linearise(state).items():
            gain = (rms(partials.nan_to_num(0), dim=1) * typical).sum()
            changes.append(gain / rms(slopes[term].nan_to_num(0), dim=0))
    found = torch.stack(changes)
    found = found.where(found > 0, torch.inf).amin(dim=0)
    return found.where(found.isfinite(), guesses.abs().where(guesses != 0, 1))


def _offsets(problem: Problem, samples: dict[Constraint, Sample]) -> Tensor:
    """The mean of each field's initial, boundary and observed values."""
    means: list[list[float]] = [[] for _ in problem.fields]
    for given in given_values(problem.constraints):
        if not any(given.index):
            means[given.field].append(
                given.value.at(samples[given.constraint].points).mean().item()
            )
    for observed in problem.observed:
        values, shares = observed.observations.values, observed.observations.factors**2
        for symbol, mean in zip(observed.symbols, (values * shares).mean(dim=0), strict=True):
            if not any(symbol.indices[0]):
                means[symbol.field].append(mean.item())
    offsets = [fmean(found) if found else 0.0 for found in means]
    return torch.tensor(offsets, dtype=torch.float64).nan_to_num(0, 0, 0)


def _sizes(flat: dict[Constraint, State], offsets: Tensor, frequencies: Tensor) -> Tensor:
    """How far each field must move to cancel what constant fields leave of the residuals.

    A field of unit size changes a residual by about its gain, Σ_α |∂r/∂(∂^α u)| ω^α.
    """
    demands, responses, known = [], [], []
    for constraint, state in flat.items():
        for residual, partials in constraint.linearise(state).values():
            rounding = 1e-12 * rms(partials[0], dim=0) @ offsets.abs()
            demands.append(rms(residual) * (rms(residual) > rounding))
            known.append(not constraint.has_unknowns)
            responses.append(constraint.basis.powers(frequencies) @ rms(partials, dim=1))
    leftovers = torch.stack(demands).nan_to_num(0, 0)[:, None]
    gains = torch.stack(responses).nan_to_num(0, 0)
    involved = gains > 0
    alone = involved & (involved.sum(dim=1, keepdim=True) == 1) & torch.tensor(known)[:, None]
    sizes = torch.where(alone, leftovers / gains, 0).amax(dim=0)
    # A field with no data of its own, such as a pressure, must balance the fields that have some.
    for _ in sizes:
        drive = leftovers + (gains @ sizes)[:, None] - gains * sizes
        balance = torch.where(involved & (drive > 0), drive / gains, torch.inf).amin(dim=0)
        sizes = torch.where(balance.isfinite() & (sizes < 1e-9 * balance), balance, sizes)
    return sizes.where(sizes > 0, offsets.abs().where(offsets != 0, 1))
