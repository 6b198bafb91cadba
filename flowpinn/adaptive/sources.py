"""Boxes that resolve the sources of the equations, which takes no solve.

Gauss points that pass by a sharp source get its integral wrong, and that spoils the whole field.
Fits would only find such a source level by level, each at the cost of a factor.
"""

import torch
from torch import Tensor

from flowpinn.adaptive.marking import Indicators
from flowpinn.geometry.boxes import Boxes
from flowpinn.patches.layout import Layout
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.probes import projected
from flowpinn.patches.scaling import Terms
from flowpinn.patches.sites import Sites
from flowpinn.patches.trunk import Trunk
from flowpinn.problem.constraints import equations_in
from flowpinn.problem.given import flat_state
from flowpinn.problem.symbols import Coordinate
from flowpinn.transfer import to_device

# Of the strongest source in any cell. Gauss's rule is exact to twice the degree, so it then misses
# about the square of this.
_RESOLVED = 1e-3
# The faintest tail of a bell leads to its peak. But a point source leaves rounding in its equation.
_ROUNDING = 1e-8


def resolving_sources(layout: Layout, trunk: Trunk, boxes: Boxes, most: float) -> Boxes:
    """Halve the boxes in which a source has a large tail, the worst first, up to `most` boxes."""
    functions = (f for law in equations_in(layout.problem.constraints) for f in law.functions)
    if not any(isinstance(s, Coordinate) for f in functions for s in f.symbols.values()):
        return boxes
    faintest = _ROUNDING if layout.problem.sources else 1e-300
    while not (mesh := Mesh.of(layout, boxes)).cut.all():
        boxes, series = mesh.cells.boxes, _sources(mesh, trunk)
        series = series / series.norm(dim=2).amax(dim=0).clamp(min=faintest)[:, None]
        tails = Indicators.of_series(trunk, series)
        marks = tails.marks(tails.errors / _RESOLVED) & layout.can_halve(boxes)
        marks = tails.within(marks, tails.errors, most - len(boxes))
        if not marks.any():
            break
        boxes = boxes.halved(marks)
    return boxes


def _sources(mesh: Mesh, trunk: Trunk) -> Tensor:
    """The series `(boxes, terms, width)` of the residuals of flat fields, in each box's own units.

    Those of a cut box are zero, since they need not be defined all over it.
    """
    problem, like = mesh.layout.problem, trunk.like
    sizes, levels = to_device(problem.scales.sizes, like), to_device(problem.scales.offsets, like)
    halves, found = to_device(mesh.cells.frames.halves, like), []
    for site in Sites(mesh, trunk).in_whole_cells():
        state = flat_state(site.sample, site.constraint.named_derivatives, levels)
        terms = Terms.of(site, state, sizes)
        # A scale that varied within a cell would have a tail of its own.
        scales = terms.scales(halves).unflatten(0, (len(trunk.projection), -1)).mean(dim=0)
        own = projected(trunk, terms.residuals.nan_to_num(0, 0, 0)) * scales[..., None]
        boxes = to_device(mesh.cells.box[site.probe.cells[: len(own)]], like, torch.long)
        found.append(
            like.new_zeros(len(mesh.cells.boxes), *own.shape[1:]).index_copy(0, boxes, own)
        )
    return torch.cat(found, dim=1)
