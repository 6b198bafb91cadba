"""The state from which an adaptive solve begins."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from torch import nn

from flowpinn.adaptive.approximation import approximated
from flowpinn.adaptive.inverse import Inversion
from flowpinn.adaptive.marching import March
from flowpinn.adaptive.refining import Refinement
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.strategy import OF_SIZE, Strategy
from flowpinn.patches.cells import Cells
from flowpinn.patches.probes import Piecewise
from flowpinn.transfer import to_device


class _Aim(NamedTuple):
    """A cell's tolerance and its easing if the user names none, and its share of the user's."""

    tolerance: float
    easing: float
    share: float


# In time the errors of all slabs add up, and the equations may amplify them.
_STEADY, _MARCHING = _Aim(1e-9, 10, 0.3), _Aim(1e-10, 5, 0.05)
_LOOSEST = 1e-5  # with larger errors, the highest derivatives are too rough to pass the verdict


def first_state(
    setting: Setting, start: nn.Module | None, guesses: Mapping[str, float], tolerance: float | None
) -> Strategy:
    """From the fields of `start`, or else from fields that are constant at their stated values."""
    layout, trunk, problem = setting.layout, setting.trunk, setting.layout.problem
    boxes = setting.seeder.conforming(layout.whole) if layout.marches and start else layout.whole
    if not layout.marches:
        boxes = setting.seeder.first(trunk.complete, setting.most_cells // 4)
    if start is None:
        heads, first = (
            trunk.like.new_zeros(1, len(problem.fields), trunk.width),
            np.zeros(1, np.int64),
        )
        heads[..., 0] = to_device(problem.scales.offsets, heads)
        origin = Piecewise(trunk, Cells(layout.whole, first, first, layout.whole.centres), heads)
    else:
        origin = approximated(setting, start, boxes)
        boxes = origin.cells.boxes
    sizes = to_device(problem.scales.sizes, trunk.like)
    shifts = to_device(setting.unknowns.shifts_for(guesses) if setting.unknowns else [], sizes)
    aim = _MARCHING if layout.marches else _STEADY
    local, easing = (
        (aim.tolerance, aim.easing)
        if tolerance is None
        else (min(aim.share * tolerance, _LOOSEST), 1)
    )
    common = origin, shifts, boxes, sizes, OF_SIZE * sizes, local
    if layout.marches:
        return March(*common, easing=easing, origin=origin).begun(setting)
    return (Inversion if problem.observed else Refinement)(*common, easing=easing, origin=origin)
