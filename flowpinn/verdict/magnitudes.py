"""The size against which each field's residuals and errors are measured.

It is the field's own spread. A constant field has none, and needs a floor in its place. But a floor
that is too high hides any residual, so a field gets one only if the conditions hold without its
variation, and no higher than the other fields make it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from flowpinn.problem import Constraint, Soft, State, rms
from flowpinn.problem.constraints import Prescribed
from flowpinn.problem.spread import dependences, far_gains

# A constant field is measured against its level, or near zero against this share of its size.
_OF_SIZE = 1e-3
_OF_LEVEL = 0.1  # a field that varies by more than this share of its level is not tried
# Without its variation, a residual may grow so many times, or to this share of the other fields'
# part in it: their errors may have been cancelling.
_GROWTH, _NEGLIGIBLE = 3.0, 1e-6
_ROUNDING = 100  # in units of the precision
_NEWTON_STEPS = 2  # from a level that is right to three digits, these reach rounding
_TRIALS = 3  # of ever fewer constant fields, after which none counts as constant


@dataclass(frozen=True)
class Term:
    """One residual `(N,)` at a state, with a summary of how it depends on the fields.

    Attributes:
        gains: |∂r/∂(∂^α u)| / L^α for the domain's half widths L, `(streams, fields)`. Their sum
            is the residual that a slow change of unit size in a field causes.
        parts: what must cancel in it, Σ_α |∂r/∂(∂^α u) · ∂^α (u - ū)|, for each field.
        slopes: the mean of ∂r/∂u, for each field.
    """

    constraint: Constraint
    state: State
    residual: Tensor
    gains: Tensor
    parts: Tensor
    slopes: Tensor


def terms_at(states: Mapping[Constraint, State], means: Tensor) -> dict[str, Term]:
    """Every term by name, for fields with the means ū."""
    terms = {}
    for constraint, state in states.items():
        rates = constraint.derivative_set.powers(1 / constraint.domain.half_widths).to(means)[
            :, None
        ]
        varying = torch.cat([state.stack[:1] - means, state.stack[1:]])
        far = dependences(constraint, state)
        distant = rms(far_gains(far, constraint.rows(state.sample)), dim=1) if far else None
        for at, (name, (residual, partials)) in enumerate(constraint.linearise(state).items()):
            gains, parts = rates * rms(partials, dim=1), rms(partials * varying, dim=1).sum(dim=0)
            if distant is not None:
                gains[0] += distant[at]
            slopes = partials[0].sum(dim=0) / len(residual)
            terms[name] = Term(constraint, state, residual, gains, parts, slopes)
    return terms


def guessed_magnitudes(means: Tensor, spreads: Tensor, sizes: Tensor) -> Tensor:
    """The largest that `magnitudes` could give, taking the guessed sizes on trust."""
    return spreads.maximum(_may_be_constant(means, spreads, sizes) * _floors(means, sizes))


def magnitudes(
    terms: Mapping[str, Term], means: Tensor, spreads: Tensor, sizes: Tensor, offsets: Tensor
) -> Tensor:
    """For each field, its spread, or its floor if it proves to be constant.

    The guessed `sizes` only suggest which fields to try, and can only lower a floor that the other
    fields set. Where they set none, the constant meets every condition exactly, and the guess
    stands. Otherwise its level counts from the stated `offsets`, so that no origin is favoured.
    """
    constant = _may_be_constant(means, spreads, sizes)
    for _ in range(_TRIALS):
        if not constant.any():
            break
        needed, balances = _without_variation(terms, constant, means, spreads)
        if not needed.any():
            levels = means - offsets * balances.isfinite()
            return spreads.maximum(constant * _floors(levels, sizes.fmin(balances)))
        constant &= ~needed
    return spreads


def _may_be_constant(means: Tensor, spreads: Tensor, sizes: Tensor) -> Tensor:
    return spreads < (_OF_LEVEL * means.abs().minimum(sizes)).maximum(_OF_SIZE * sizes)


def _floors(levels: Tensor, sizes: Tensor) -> Tensor:
    return levels.abs().clamp(_OF_SIZE * sizes, sizes)


def _without_variation(
    terms: Mapping[str, Term], constant: Tensor, means: Tensor, spreads: Tensor
) -> tuple[Tensor, Tensor]:
    """Try the conditions with some fields made constant.

    Returns which of those fields some condition needs to vary, and the size at which each field
    would weigh as much in some residual as the varying fields do.
    """
    flat, levels = _levelled(terms, constant, means)
    gains = torch.stack([term.gains.sum(dim=0) for term in flat.values()])
    parts = torch.stack([term.parts for term in flat.values()])
    others = ((gains * spreads).maximum(parts) * ~constant).sum(dim=1)
    balances = torch.where(others[:, None] > 0, others[:, None] / gains, torch.inf).amin(dim=0)
    reach = levels.abs() + balances.where(balances.isfinite(), spreads)
    roundings = _ROUNDING * torch.finfo(means.dtype).eps * gains @ reach
    needed = torch.zeros_like(constant)
    for (name, term), rest, rounding in zip(terms.items(), others, roundings, strict=True):
        allowed = rounding + _NEGLIGIBLE * rest
        if rest > 0 or _is_approximate(term.constraint):
            allowed = allowed + _GROWTH * rms(term.residual)
        suspects = constant & term.gains.any(dim=0)
        if suspects.any() and not rms(flat[name].residual) <= allowed:
            needed[term.parts.where(suspects, -1).argmax()] = True
    return needed, balances


def _levelled(
    terms: Mapping[str, Term], constant: Tensor, means: Tensor
) -> tuple[dict[str, Term], Tensor]:
    """The terms with those fields at constant levels, and the levels.

    A mean is off by the field's error. So Newton's method moves it to meet the conditions in which
    no varying field has a part, which a true constant meets exactly.
    """
    states, levels = {term.constraint: term.state for term in terms.values()}, means
    for steps_left in range(_NEWTON_STEPS, -1, -1):
        flat = terms_at({c: _flattened(s, constant, levels) for c, s in states.items()}, levels)
        exact = [
            term
            for term in flat.values()
            if term.slopes.any()
            and not (term.gains[:, ~constant].any() or _is_approximate(term.constraint))
        ]
        if not (exact and steps_left):
            break
        levels = levels - _newton_step(exact)
    return flat, levels


def _flattened(state: State, constant: Tensor, levels: Tensor) -> State:
    stack = state.stack * ~constant
    stack[0] += levels * constant
    return replace(state, stack=stack)


def _newton_step(terms: list[Term]) -> Tensor:
    """The change of levels that best explains the mean residuals, with each term counting alike."""
    rows = [torch.cat([t.slopes, t.residual.mean()[None]]) / t.gains[0].max() for t in terms]
    system = torch.stack(rows).cpu().double().nan_to_num(0, 0, 0)
    # In these units, the pseudo-inverse drops no field for being small.
    units = system[:, :-1].norm(dim=0).reciprocal().nan_to_num(0, 0)
    step = units * ((system[:, :-1] * units).pinverse() @ system[:, -1])
    return step.to(rows[0].dtype).to(rows[0].device)


def _is_approximate(constraint: Constraint) -> bool:
    """Whether its values have errors of their own, as data, a cost and a window's start do."""
    inexact = isinstance(constraint, Prescribed) and not constraint.exact
    return inexact or isinstance(constraint, Soft)
