"""What the conditions leave open: a boundary, a start, or a whole field."""

from collections import Counter
from dataclasses import replace

import torch

from flowpinn.geometry import BOUNDARY, END, START, TIME, Sampler, Stream, random_stream
from flowpinn.problem.constraints import SUMS, Constraint, equations_in
from flowpinn.problem.problem import Problem
from flowpinn.problem.trial import trial_state

_POINTS = 32


def data_stand_in(problem: Problem) -> bool:
    """Whether data are all that determines some function: a field, a start or a boundary."""
    fields = len(problem.fields)
    if not problem.observed:
        return False
    equations = [c for c in equations_in(problem.constraints) if not c.is_implied]
    if sum(len(c.residuals(trial_state(c, fields, _POINTS))) for c in equations) < fields:
        return True
    return first_known_time(problem) is not None or _bare_piece(problem) is not None


def first_known_time(problem: Problem) -> float | None:
    """When the fields are first seen, if nothing gives their start and they vary in space."""
    regions = {piece for constraint in problem.constraints for piece in constraint.region}
    if TIME not in problem.axes or not problem.domain.space_axes or START in regions:
        return None
    time = problem.axes.index(TIME)
    times = [observed.observations.points[:, time].min().item() for observed in problem.observed]
    return min(times + [problem.domain.bounds[TIME][1]] * (END in regions), default=None)


def bare_boundary(problem: Problem) -> str | None:
    """A piece without a condition, across which an equation is of second order or more.

    Data or a cost may stand in for one, and so may a surplus elsewhere, as in a shooting problem.
    """
    return None if problem.soft else _bare_piece(problem)


@torch.no_grad()
def _bare_piece(problem: Problem) -> str | None:
    domain, fields = problem.domain, len(problem.fields)
    walls = domain.boundaries.get(BOUNDARY, ())
    covered = {piece for constraint in problem.constraints for piece in constraint.region}
    bare = [piece for piece in walls if piece not in covered]
    # An integral or a value elsewhere may stand for a condition on any piece.
    if not bare or len(problem.axes) == 1 or SUMS in covered:
        return None
    equations = equations_in(problem.constraints)
    counts: Counter[str] = Counter()
    for c in problem.constraints:
        counts.update(dict.fromkeys(c.region, len(c.residuals(trial_state(c, fields, _POINTS)))))
    needed = fields * max((equation.derivative_set.order for equation in equations), default=0) / 2
    if any(counts[piece] > needed for piece in walls):
        return None
    return next((p for p in bare if any(_crosses(c, p, fields) for c in equations)), None)


def _crosses(equation: Constraint, piece: str, fields: int) -> bool:
    """Whether the highest derivatives act along the normal there, as r·u_rr does not at r = 0."""
    inside, derivative_set = trial_state(equation, fields, _POINTS), equation.derivative_set
    wall = equation.domain.sample((piece,), _POINTS, Sampler(random_stream(Stream.PROBE)))[:_POINTS]
    if equation.parts and not len((wall := wall[equation.parts.holds(wall.points)]).points):
        return False
    state = replace(inside.rows(slice(len(wall.points))), sample=wall)
    highest = torch.tensor([sum(index) == derivative_set.order for index in derivative_set.indices])
    along = torch.stack([derivative_set.powers(normal) for normal in wall.normals], dim=1)[
        highest, :, None
    ]
    for there, usual in zip(
        *(equation.linearise(s).values() for s in (state, inside)), strict=True
    ):
        symbol = (there.partials[highest] * along).sum(dim=0).abs()
        floor = 1e-6 * usual.partials[highest].abs().amax(dim=(0, 1))
        if derivative_set.order >= 2 and there.partials.isfinite().all() and (symbol > floor).any():
            return True
    return False
