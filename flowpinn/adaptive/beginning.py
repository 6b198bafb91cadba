"""The state from which an adaptive solve begins."""

from collections.abc import Mapping

import numpy as np
from torch import nn

from flowpinn.adaptive.approximation import approximated
from flowpinn.adaptive.marching import March
from flowpinn.adaptive.refining import Refinement
from flowpinn.adaptive.setting import Setting
from flowpinn.adaptive.strategy import OF_SIZE, Strategy
from flowpinn.patches.cells import Cells
from flowpinn.patches.probes import Piecewise
from flowpinn.transfer import to_device

# For each cell: the tolerance if the user names none, and its share of one that the user names.
# In time the errors of all slabs add up, and the equations may amplify them.
_STEADY, _STEADY_SHARE = 3e-10, 0.3
_MARCHING, _MARCHING_SHARE = 1e-10, 0.05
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
    usual, share = (_MARCHING, _MARCHING_SHARE) if layout.marches else (_STEADY, _STEADY_SHARE)
    local = usual if tolerance is None else min(share * tolerance, _LOOSEST)
    common = origin, shifts, boxes, sizes, OF_SIZE * sizes, local
    return (
        March(*common, origin=origin).begun(setting)
        if layout.marches
        else Refinement(*common, origin=origin)
    )
