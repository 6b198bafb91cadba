"""How large the solution will be and how fast it will vary, judged from the conditions alone."""

from dataclasses import dataclass, replace
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional

from flowpinn.derivatives import Basis, nested_derivatives, unit_index
from flowpinn.geometry import START, TIME, Sample, Sampler, Stream, random_stream
from flowpinn.problem.constraints import Constraint, equation_order
from flowpinn.problem.given import flat_state, given_values, initial_state
from flowpinn.problem.problem import Problem
from flowpinn.problem.symbols import State

_POINTS = 512
_HIGHEST_FREQUENCY = 200.0  # radians per half width; more is a singularity, not a wave


@dataclass(frozen=True)
class Scales:
    """Field f is expected to be `offsets[f] + sizes[f]·O(1)`, and to turn through about
    `frequencies[i]` radians per unit of axis i."""

    offsets: Tensor
    sizes: Tensor
    frequencies: Tensor


def estimate_scales(problem: Problem) -> Scales:
    """Estimate the scales of a problem's solution. The reference takes no part."""
    sampler = Sampler(random_stream(Stream.PROBE))
    samples = {c: c.sample(_POINTS, sampler) for c in problem.constraints}
    offsets = _offsets(problem, samples)
    flat = {c: flat_state(sample, c.basis, offsets) for c, sample in samples.items()}
    candidates = [1 / problem.domain.half_widths]
    for constraint, state in flat.items():
        candidates += _data_frequencies(constraint, state)
    candidates += _starting_rates(problem, offsets, sampler)
    candidates += _natural_rates(problem, flat)
    frequencies = torch.stack(candidates).nan_to_num(0, 0).amax(dim=0)
    frequencies = frequencies.minimum(_HIGHEST_FREQUENCY / problem.domain.half_widths)
    return Scales(offsets, _sizes(flat, offsets, frequencies), frequencies)


def rms(values: Tensor, dim: int | None = None) -> Tensor:
    return values.square().mean(dim).sqrt()


def _offsets(problem: Problem, samples: dict[Constraint, Sample]) -> Tensor:
    """The mean of each field's initial and boundary values."""
    means: list[list[float]] = [[] for _ in problem.fields]
    for given in given_values(problem.constraints):
        if not any(given.index):
            means[given.field].append(
                given.value.at(samples[given.constraint].points).mean().item()
            )
    offsets = [fmean(found) if found else 0.0 for found in means]
    return torch.tensor(offsets, dtype=torch.float64).nan_to_num(0, 0, 0)


def _data_frequencies(constraint: Constraint, flat: State) -> list[Tensor]:
    """‖∂g‖/‖g‖ along the region, where g is what constant fields leave of each residual."""
    points, normals = flat.sample.points, flat.sample.normals

    def leftovers(moved: Tensor) -> Tensor:
        residuals = constraint.residuals(replace(flat, sample=Sample(moved, normals)))
        return torch.stack([*residuals.values()], dim=1)

    dimension = points.shape[1]
    basis = Basis(dimension, (unit_index(dimension, axis) for axis in range(dimension)))
    if len(leftovers(points)) != len(points):  # a seam, which holds no data
        return []
    stack = nested_derivatives(leftovers, points, basis).detach()
    slopes = torch.stack([stack[basis.stream[unit_index(dimension, a)]] for a in range(dimension)])
    along = slopes * (1 - normals.T.square())[..., None]
    return [*(rms(along, dim=1) / rms(stack[0], dim=0)).T]


def _starting_rates(problem: Problem, offsets: Tensor, sampler: Sampler) -> list[Tensor]:
    """(‖∂ₜᵏu‖/‖u‖)^(1/k) at the start, with ∂ₜᵏu read off each equation of order k in time."""
    if TIME not in problem.axes:
        return []
    dimension, time = len(problem.axes), problem.axes.index(TIME)
    sample = problem.domain.sample((START,), _POINTS, sampler)
    rates = []
    for equation in (c for c in problem.constraints if not c.region):
        state = initial_state(problem, sample, equation.basis, offsets)
        spreads = rms(state.stack[0] - offsets, dim=0)
        for residual, partials in equation.linearise(state).values():
            for field, spread in enumerate(spreads):
                order = equation_order([equation], field, time)
                # A spread at rounding level is a constant start, which sets no scale for a rate.
                if order and spread > 1e-9 * offsets[field].abs():
                    stream = equation.basis.stream[unit_index(dimension, time, order)]
                    change = rms(residual) / rms(partials[stream, :, field])
                    rate = torch.zeros(dimension, dtype=torch.float64)
                    rate[time] = (change / spread) ** (1 / order)
                    rates.append(rate)
    return rates


def _natural_rates(problem: Problem, flat: dict[Constraint, State]) -> list[Tensor]:
    """For an ODE, the fastest oscillation or growth of its linearisation at the start."""
    if problem.axes != (TIME,):
        return []
    equations = [c for c in problem.constraints if not c.region]
    orders = [equation_order(equations, field, 0) for field in range(len(problem.fields))]
    rows = [
        functional.pad(partials.mean(dim=1), (0, 0, 0, max(orders) + 1 - len(partials)))
        for equation in equations
        for _, partials in equation.linearise(flat[equation]).values()
    ]
    # The state holds each field's derivatives below its order; the equations give the next one.
    lower = [(k, field) for field, order in enumerate(orders) for k in range(order)]
    if not lower or not (slopes := torch.stack(rows)).isfinite().all():
        return []
    leading = torch.stack([slopes[:, order, field] for field, order in enumerate(orders)], dim=1)
    highest = -leading.pinverse() @ torch.stack([slopes[:, k, field] for k, field in lower], dim=1)
    shifts = torch.eye(len(lower), dtype=torch.float64).roll(1, dims=1)
    companion = [
        highest[f] if k + 1 == orders[f] else shifts[at] for at, (k, f) in enumerate(lower)
    ]
    eigenvalues = torch.linalg.eigvals(torch.stack(companion))
    return [eigenvalues.imag.abs().maximum(eigenvalues.real).max()[None]]


def _sizes(flat: dict[Constraint, State], offsets: Tensor, frequencies: Tensor) -> Tensor:
    """How far each field must move to cancel what constant fields leave of the residuals.

    A field of unit size changes a residual by about its gain, Σ_α |∂r/∂(∂^α u)| ω^α.
    """
    demands, responses = [], []
    for constraint, state in flat.items():
        for residual, partials in constraint.linearise(state).values():
            demands.append(rms(residual))
            responses.append(constraint.basis.powers(frequencies) @ rms(partials, dim=1))
    leftovers = torch.stack(demands).nan_to_num(0, 0)[:, None]
    gains = torch.stack(responses).nan_to_num(0, 0)
    involved = gains > 0
    alone = involved & (involved.sum(dim=1, keepdim=True) == 1)
    sizes = torch.where(alone, leftovers / gains, 0).amax(dim=0)
    sizes = sizes.where(sizes > 1e-12 * offsets.abs(), 0)
    # A field with no data of its own, such as a pressure, must balance the fields that have some.
    for _ in sizes:
        drive = leftovers + (gains @ sizes)[:, None] - gains * sizes
        balance = torch.where(involved & (drive > 0), drive / gains, torch.inf).amin(dim=0)
        sizes = torch.where(balance.isfinite() & (sizes < 1e-9 * balance), balance, sizes)
    return sizes.where(sizes > 0, offsets.abs().where(offsets != 0, 1))
