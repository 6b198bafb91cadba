"""The state from which an adaptive solve begins."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from flowpinn.adaptive.approximation import approximated
from flowpinn.adaptive.inverse import UNSEEN, Inversion
from flowpinn.adaptive.marching import March, least_share
from flowpinn.adaptive.optimisation import Optimisation
from flowpinn.adaptive.refining import Refinement
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.strategy import OF_SIZE, Strategy
from flowpinn.patches import Patches
from flowpinn.patches.probes import Piecewise
from flowpinn.problem.constraints import Constraint, equations_in
from flowpinn.problem.given import flat_state
from flowpinn.transfer import to_device


class _Aim(NamedTuple):
    """A cell's tolerance and its slack if the user names none, and its share of the user's."""

    tolerance: float
    slack: float
    share: float


# In time the errors of all slabs add up, and the equations may amplify them.
_STEADY, _MARCHING = _Aim(1e-9, 10, 0.3), _Aim(1e-10, 5, 0.05)
_LOOSER = 1e3  # where the cost of a digit grows far faster
_TILT, _BEND = 0.3, 0.05  # of a field's size, so that its slope is nowhere zero
_NUDGE = 0.05  # of its size, by which a field starts off its level under a cost
_PROBES = 32
_LOOSEST = 1e-5  # with larger errors, the highest derivatives are too rough to pass the verdict


def first_state(
    setting: Setting, start: nn.Module | None, guesses: Mapping[str, float], tolerance: float | None
) -> Strategy:
    """From the fields of `start`, or else from fields that are constant at their stated values."""
    layout, trunk, problem = setting.layout, setting.trunk, setting.layout.problem
    seeder = setting.seeder
    boxes = (
        seeder.conforming(layout.whole) if layout.marches and start is not None else layout.whole
    )
    boxes = boxes if layout.marches else seeder.first(trunk, setting.budget.left())
    if start is None:
        origin = _first_guess(setting)
    else:
        origin = approximated(setting, start, boxes)
        boxes = origin.cells.boxes
    sizes = to_device(problem.scales.sizes, trunk.like)
    shifts = to_device(setting.unknowns.shifts_for(guesses) if setting.unknowns else [], sizes)
    aim = _MARCHING if layout.marches else _STEADY
    loosest = _LOOSEST * (10 if trunk.axes > 2 or problem.costs else 1)
    local, slack = (
        (aim.tolerance * (_LOOSER if layout.is_costly else 1), aim.slack)
        if tolerance is None
        else (min(aim.share * tolerance, loosest), 1)
    )
    least = sizes * (least_share(setting) if layout.marches else OF_SIZE)
    common = origin, shifts, boxes, sizes, least, local
    if layout.marches:
        follows = isinstance(start, Patches) and _is_in_slabs(origin, layout.time)
        return March(*common, slack=slack, origin=origin, follows=follows).begun(setting)
    if problem.observed:
        state = Inversion(*common, slack=slack, origin=origin, unseen=UNSEEN * (tolerance is None))
        return state.warmed(setting) if isinstance(start, Patches) else state
    return (Optimisation if problem.costs else Refinement)(*common, slack=slack, origin=origin)


def _is_in_slabs(fields: Piecewise, time: int | None) -> bool:
    """Whether they lie in several slabs that are one cell thick, as those of a march do."""
    slabs = [cells.boxes.low[:, time] for _, cells in fields.cells.slabs(time)]
    return len(slabs) > 1 and not any(map(np.ptp, slabs))


def _first_guess(setting: Setting) -> Piecewise:
    """Constant fields, or gently curved ones if an equation says nothing of a constant.

    A p-Laplacian has no slope by any derivative there, and a division by u_x is not finite. A cost
    may be stationary there by symmetry, at a maximum from which no step would lead away.
    """
    problem, trunk = setting.layout.problem, setting.trunk
    guess = Piecewise.constant(trunk, setting.layout.whole, problem.scales.offsets)
    powers = trunk.powers[: trunk.width]
    if any(_is_degenerate(setting, each) for each in equations_in(problem.constraints)):
        squares = (powers == 2 * np.eye(trunk.axes)[:, None]).all(axis=2).any(axis=0)
        shape = _TILT * (powers.sum(axis=1) == 1) + _BEND * squares
    else:
        shape = _NUDGE * (powers.sum(axis=1) == 0) * bool(problem.costs)
    added = problem.scales.sizes[:, None] * torch.from_numpy(shape)
    return guess._replace(heads=guess.heads + to_device(added, guess.heads))


def _is_degenerate(setting: Setting, equation: Constraint) -> bool:
    sample, problem = setting.samples.by_constraint[equation][:_PROBES], setting.layout.problem
    state = flat_state(sample, equation.derivative_set, problem.scales.offsets)
    terms = equation.linearise(state).values()
    return not all(residual.isfinite().all() and partials.any() for residual, partials in terms)
