"""The verdict on a finished model of either kind."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from flowpinn.geometry import Stream
from flowpinn.models.unknowns import Unknowns
from flowpinn.objective import Network, judge
from flowpinn.patches import Patches
from flowpinn.patches.cells import Cells
from flowpinn.patches.judging import judge_patches
from flowpinn.patches.layout import Layout
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.samples import Samples
from flowpinn.problem import Problem
from flowpinn.verdict import Verdict

_POINTS = 4096  # enough to find a gap of a thousandth of the domain


@torch.inference_mode(False)
def judge_model(
    problem: Problem, model: nn.Module, scalars: Mapping[str, float], tolerance: float | None
) -> Verdict:
    """Judge a model as it stands, with these values of the scalars. It is never changed."""
    found = problem.with_guesses(scalars)
    if not (isinstance(model, Patches) and model.carries_derivatives):
        return judge(problem, Network.of(found, model), tolerance=tolerance)
    layout = Layout(problem)
    if not _belong(model.cells, layout):
        doubt = "its patches now hold the cells of a problem with another shape or other interfaces"
        unjudged = Verdict.unfinished("", list(problem.unknowns))
        return replace(unjudged, doubt=doubt, tolerance=tolerance)
    if model.heads.dtype != torch.float64:  # the estimate's factor needs every digit
        model = copy.deepcopy(model).cpu().double()
    weights = Unknowns(found).to(model.heads) if scalars else None
    return judge_patches(layout, model, weights, Samples(problem, seed=0), 0, tolerance).verdict


def _belong(cells: Cells, layout: Layout) -> bool:
    """Whether these are the cells into which the problem's walls and seams divide their boxes.

    They are not, once the same model has been solved in place on another domain.
    """
    boxes, whole = cells.boxes, layout.whole
    if (boxes.low < whole.low).any() or (boxes.high > whole.high).any():
        return False
    points = layout.problem.domain.fixed_points(_POINTS, Stream.PROBE).numpy()
    owners = boxes[boxes.find(points)]
    if ((points < owners.low) | (points > owners.high)).any():
        return False
    own = Mesh.of(layout, boxes).cells
    return np.array_equal(own.box, cells.box) and np.array_equal(own.zones, cells.zones)
