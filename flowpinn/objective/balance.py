"""Which terms the loss needs, and their weights."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from flowpinn.errors import ProblemError
from flowpinn.geometry import Sampler, Stream, random_stream
from flowpinn.objective.network import Network
from flowpinn.objective.objective import Objective
from flowpinn.problem import Constraint, Cost, Problem, Soft, first_non_finite, rms
from flowpinn.problem.prior import PRIOR

_POINTS = 256
# A term's norm need only be roughly right, so those of a large system share fewer probes.
_PROBES, _FEWEST_PROBES, _ALL_PROBES = 16, 1, 128
_NEAR_ENOUGH = 1e-4  # for data that are, say, periodic to only as many digits as were typed
_ROUNDING = 1000  # in units of the precision


@torch.enable_grad()
def balanced_objective(problem: Problem, network: Network, seed: int = 0) -> Objective:
    """Weight each term by 1/‖J_i‖, the inverse Frobenius norm of its Jacobian block.

    A term is built into the model if its Jacobian is at rounding level, beside that of the
    quantities that it is made of. It is left out if it holds, and refused if it does not.
    """
    rng = random_stream(Stream.BALANCE, seed)
    sampler = Sampler(rng)
    interior = problem.domain.sample((), _POINTS, sampler).to(network.like)
    rounding = _ROUNDING * torch.finfo(network.like.dtype).eps
    scales = problem.scales
    sizes = scales.sizes.to(network.like)
    terms: dict[Constraint, list[str]] = {}
    weights: dict[str, float] = {}
    for constraint in network.constraints(problem):
        state = network.state(
            network.sample(constraint, _POINTS, sampler), constraint.derivative_set
        )
        typical = network.state(interior, constraint.derivative_set).stack
        residuals = constraint.residuals(state)
        probes = max(min(_PROBES, _ALL_PROBES // len(residuals)), _FEWEST_PROBES)
        for term, (residual, partials) in constraint.linearise(state).items():
            _require_finite(constraint, residual, partials, state.sample.points)
            ingredients = (rms(partials, dim=1)[:, None] * typical).transpose(0, 1)
            response = _jacobian_norm(network, residuals[term], probes, rng)
            full_response = _jacobian_norm(network, ingredients, probes, rng)
            full_size = (
                constraint.derivative_set.powers(scales.frequencies).to(partials)
                @ rms(partials, dim=1)
            ) @ sizes
            if response < rounding * full_response and not isinstance(constraint, Soft):
                # The model's own derivatives may be far larger than the solution's, and so may
                # their rounding errors.
                noise = rounding * (full_size + ingredients.detach().abs().sum(dim=(1, 2)).mean())
                _require_met(term, residual, _NEAR_ENOUGH * full_size + noise)
                continue
            # The floor keeps a term that the weights can barely move from swamping the others.
            weights[term] = 1 / (max(response, 1e-3 * full_response) or 1)
            terms.setdefault(constraint, []).append(term)
    for bound in (cost for cost in problem.costs if cost.is_bound):  # which has no slope as yet
        value = network.state(interior, bound.derivative_set).stack[0, :, bound.symbols[0].field]
        response = _jacobian_norm(network, bound.measure**0.5 * value, _PROBES, rng)
        weights[bound.name] = 1 / (response or 1)
    costs = [t for c in terms if isinstance(c, Cost) and not c.is_bound for t in terms[c]]
    weights |= dict.fromkeys(costs, min((weights[term] for term in costs), default=1))
    if problem.prior is not None:
        terms[problem.prior] = [PRIOR]
    return Objective(problem, network, terms, weights | _data_weights(problem, weights), seed)


def with_stated_weights(objective: Objective, stated: Mapping[str, float]) -> Objective:
    """The loss Σ λ_i mean(r_i²), with λ_i = 1 unless stated. Data keep their relative worth."""
    ones = dict.fromkeys(objective.weights, 1.0)
    shares = ones | _data_weights(objective.problem, ones)
    return replace(objective, weights={t: s * stated.get(t, 1) ** 0.5 for t, s in shares.items()})


def _data_weights(problem: Problem, balanced: Mapping[str, float]) -> dict[str, float]:
    """Each observation counts by its weight; or, among those with a known noise, by 1 / noise².

    The rows of a prior count as observations with a noise of 1.
    """
    claims: dict[bool, dict[str, float]] = {False: {}, True: {}}
    prior = problem.prior
    for observed in problem.observed:
        rows = len(observed.observations.points)
        for term, series in observed.series.items():
            noise = series.noise or (prior.noises[term] if prior else None)
            if term in balanced and noise:
                claims[True][term] = rows**0.5 / noise / balanced[term]
            elif term in balanced:
                claims[False][term] = series.weight**0.5
    weights = {
        term: balanced[term] * claim / max(group.values())
        for group in claims.values()
        for term, claim in group.items()
    }
    if prior is not None:
        weights[PRIOR] = prior.draw_size(0) ** 0.5 / max(claims[True].values(), default=1)
    return weights


def _jacobian_norm(
    network: Network, values: Tensor, probes: int, rng: np.random.Generator
) -> float:
    """‖∂values/∂θ‖ / √N, from ‖J‖² = E ‖Jᵀv‖² for random signs v, so J is never formed."""
    if not network.size or not values.requires_grad:
        return 0.0
    norms = []
    for _ in range(probes):
        signs = torch.from_numpy(rng.choice([-1.0, 1.0], values.shape)).to(values)
        norms.append(network.gradient((signs * values).sum(), retain_graph=True).norm().item())
    return math.hypot(*norms) / math.sqrt(probes * len(values))


def _require_met(term: str, residual: Tensor, tolerance: Tensor) -> None:
    if rms(residual) > tolerance:
        raise ProblemError(
            f"The model breaks {term!r} by up to {residual.abs().max():.3g}, whatever its weights, "
            "so it would converge to a wrong solution. Correct its output map; if that is not "
            "smooth across a periodic seam, use embedding='raw' or fp.HardConstraints(problem)."
        )


def _require_finite(
    constraint: Constraint, residual: Tensor, partials: Tensor, points: Tensor
) -> None:
    for what, values in (("residual", residual), ("slope", partials.abs().sum(dim=(0, 2)))):
        if found := first_non_finite(values, points, constraint.domain):
            raise ProblemError(
                f"Condition {constraint.name!r}: before training, its {what} is {found}. Look for "
                "a division by zero, or a log or root of a field that may start at or below zero: "
                "write torch.sqrt(u.abs()), say."
            )
