"""Estimates of how fast a solution varies along each axis, in radians per unit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy
import torch
from torch import Tensor

from flowpinn.derivatives import DerivativeSet, nested_derivatives, unit_index
from flowpinn.geometry import START, TIME, Sample, Sampler, Stream, random_stream
from flowpinn.problem.constraints import Constraint, Continuity, equation_order
from flowpinn.problem.exponents import exponents
from flowpinn.problem.given import initial_state
from flowpinn.problem.observed import Observed
from flowpinn.problem.soft import Observations
from flowpinn.problem.symbols import State

if TYPE_CHECKING:
    from flowpinn.problem.problem import Problem

POINTS = 512
_HIGHEST = 200.0  # radians per half width; more is a singularity, not a wave
_NEIGHBOURS = 4


def rms(values: Tensor, dim: int | None = None) -> Tensor:
    """The root mean square, of all the values or along one dimension."""
    return values.square().mean(dim).sqrt()


def estimate_frequencies(
    problem: "Problem", flat: Mapping[Constraint, State], offsets: Tensor
) -> Tensor:
    """The highest of several estimates, from the states of fields that are flat at `offsets`."""
    half_widths = problem.domain.half_widths
    candidates = [1 / half_widths]
    for constraint, state in flat.items():
        if isinstance(constraint, Observed):
            assert isinstance(state.sample, Observations)
            candidates += [
                rates / half_widths for rates in _of_observations(state.sample, half_widths)
            ]
        # What an equation leaves of a point source's singular part is a pole, or mere rounding.
        elif not (
            isinstance(constraint, Continuity) or (problem.sources and constraint.is_equation)
        ):
            candidates += _of_given_functions(constraint.located, state)
    # A first guess may be wrong by any factor, and then so is the rate that it implies.
    equations = [c for c in problem.constraints if c.is_equation and not c.has_unknowns]
    if TIME in problem.axes:
        candidates += _starting_rates(problem, equations, offsets)
    if problem.axes == (TIME,) or TIME not in problem.axes:
        candidates.append(_natural_rates(problem, flat))
    return torch.stack(candidates).nan_to_num(0, 0).amax(dim=0).minimum(_HIGHEST / half_widths)


def _of_observations(sample: Observations, half_widths: Tensor) -> list[Tensor]:
    """Between neighbours, (Δu)² is about 2 noise² + var(u) Σ ω² (Δx)², for x in half widths."""
    found = []
    for values, factors in zip(sample.values.T, sample.factors.T, strict=True):
        places, u = (sample.points / half_widths)[factors > 0].numpy(), values[factors > 0].numpy()
        if len(u) > 4 * _NEIGHBOURS and u.std():
            nearest = scipy.spatial.KDTree(places).query(places, k=_NEIGHBOURS + 1)[1]
            near = np.asarray(nearest)[:, 1:]
            gaps = (places[near] - places[:, None]).reshape(near.size, -1) ** 2
            changes = ((u[near] - u[:, None]).ravel() / u.std()) ** 2
            squares = scipy.optimize.nnls(np.c_[gaps, np.ones(near.size)], changes)[0][:-1]
            # Points cannot show a wave that is shorter than their spacing.
            finest = len(u) ** (1 / places.shape[1])
            found.append(torch.from_numpy(np.sqrt(squares).clip(max=finest)))
    return found


def _of_given_functions(constraint: Constraint, flat: State) -> list[Tensor]:
    """‖∂g‖/‖g‖ along the region, where g is what constant fields leave of each residual."""
    points, normals = flat.sample.points, flat.sample.normals

    def leftovers(moved: Tensor) -> Tensor:
        residuals = constraint.residuals(replace(flat, sample=Sample(moved, normals)))
        return torch.stack([*residuals.values()], dim=1)

    dimension = points.shape[1]
    derivative_set = DerivativeSet(
        dimension, (unit_index(dimension, axis) for axis in range(dimension))
    )
    stack = nested_derivatives(leftovers, points, derivative_set).detach()
    slopes = torch.stack(
        [stack[derivative_set.stream[unit_index(dimension, a)]] for a in range(dimension)]
    )
    along = slopes - normals.T[..., None] * (normals.T[..., None] * slopes).sum(dim=0)
    return [*(rms(along, dim=1) / rms(stack[0], dim=0)).T]


def _starting_rates(
    problem: "Problem", equations: list[Constraint], offsets: Tensor
) -> list[Tensor]:
    """(‖∂ₜᵏu‖/‖u‖)^(1/k) at the start, with ∂ₜᵏu read off each equation of order k in time."""
    dimension, time = len(problem.axes), problem.axes.index(TIME)
    sample = problem.domain.sample((START,), POINTS, Sampler(random_stream(Stream.PROBE)))
    rates = []
    for equation in equations:
        state = initial_state(problem, sample, equation.derivative_set, offsets)
        spreads = rms(state.stack[0] - offsets, dim=0)
        for residual, partials in equation.linearise(state).values():
            for field in partials.any(dim=1).any(dim=0).nonzero().flatten().tolist():
                spread, order = spreads[field], equation_order([equation], field, time)
                # A spread at rounding level is a constant start, which sets no scale for a rate.
                if order and spread > 1e-9 * offsets[field].abs():
                    stream = equation.derivative_set.stream[unit_index(dimension, time, order)]
                    change = rms(residual) / rms(partials[stream, :, field])
                    rate = torch.zeros(dimension, dtype=torch.float64)
                    rate[time] = (change / spread) ** (1 / order)
                    rates.append(rate)
    return rates


def _natural_rates(problem: "Problem", flat: Mapping[Constraint, State]) -> Tensor:
    """Along each axis, the fastest oscillation of the linearised equations; or growth, in time."""
    rates = []
    for axis, name in enumerate(problem.axes):
        roots = exponents(flat, axis)
        rates.append(roots.imag.abs().maximum(roots.real * (name == TIME)).max())
    return torch.stack(rates)
