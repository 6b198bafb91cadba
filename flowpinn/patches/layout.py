"""What a problem's cells must respect: its walls, its interfaces and the seams of its functions."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry import TIME, Box
from flowpinn.geometry.boxes import Boxes, Indices
from flowpinn.geometry.quadrature import Quadrature
from flowpinn.geometry.solids.charts import Array, Mask
from flowpinn.geometry.surfaces import Arc, Flat
from flowpinn.patches.continuity import Continuities
from flowpinn.problem import Problem
from flowpinn.problem.coverage import data_stand_in
from flowpinn.problem.pins import Pinned
from flowpinn.problem.viscosity import inviscid_laws
from flowpinn.problem.windows import obstacle_to_marching

# Shares of an axis. A shape tells its inside from its outside to 1e-10, so a step across a wall is
# longer than that, and a box beside a curve longer still. Elsewhere only rounding sets a limit.
_GAP, _FINEST_IF_CURVED, _FINEST = 5e-10, 1e-8, 1e-14
_FINEST_NEAR_ZERO = 1e-18  # r^0.1 needs it for four digits; in smaller cells, rounding takes over
_SPARE = 3  # halvings that a solve leaves to its verdict, which tells the error of a point by them
_GAP_ROUNDINGS = 100  # far from the origin, a shape tells its sides apart only to 64 numbers
_ROUNDINGS = 1000  # so many numbers must lie across a box, for its Gauss points to be told apart


class Layout:
    """The surfaces of a problem, and what holds across them.

    Attributes:
        whole: the bounding box.
        flats: the pieces of planes on which boxes must end. The problem's seams have more.
        arcs: the curves that cut through boxes.
        quadrature: places Gauss points among those.
        continuities: what is continuous from one cell to the next.
        marches: whether its time can be solved one slab after another.
        is_inviscid: whether it marches a conservation law in which nothing smooths a front.
        may_move: whether the cells of a slab may follow its fronts.
        is_open: whether data alone determine some function.
        is_costly: whether each digit costs far more than the last, as it does on three axes, and
            at the kink where a control meets its bound.
        finest: `(axes,)`, the least width of a box.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, domain = problem, problem.domain
        low, high = domain.bounding_box
        self.whole, self.widths = Boxes(low[None], high[None]), high - low
        self.time = problem.axes.index(TIME) if TIME in problem.axes else None
        self.levels = problem.seams.levels
        surfaces = [s for wall in domain.walls.values() for s in wall]
        surfaces += [s for level in self.levels for s in level.surfaces]
        self.flats = [s for s in surfaces if isinstance(s, Flat)]
        pins = (c for c in problem.constraints if isinstance(c, Pinned) and len(c.place) == 1)
        for axis, position in (place for pin in pins for place in pin.place.items()):
            self.flats.append(Flat.across(problem.axes.index(axis), position, low, high))
        self.arcs = [s for s in surfaces if isinstance(s, Arc)]
        spacing = np.spacing(np.maximum(abs(low), abs(high)))
        self.gaps = np.maximum(_GAP * self.widths, _GAP_ROUNDINGS * spacing)
        self.quadrature = Quadrature(self.arcs, self.gaps)
        finest = (_FINEST_IF_CURVED if self.arcs else _FINEST) * self.widths
        self.finest = np.maximum(finest, _ROUNDINGS * spacing)
        self.continuities, self.marches = Continuities(problem), not obstacle_to_marching(problem)
        self.is_inviscid = len(low) == 2 and bool(inviscid_laws(problem))
        self.is_open = data_stand_in(problem)
        self.is_costly = len(low) > 2 or any(cost.is_bound for cost in problem.costs)
        is_plain = isinstance(domain, Box) and len(low) == 2 and not self.arcs
        self.may_move = self.marches and is_plain and not problem.remotes

    def can_halve(self, boxes: Boxes, spare: int = _SPARE) -> Mask:
        """Along which axes, `(boxes, axes)`, with as many halvings to `spare` after that.

        Near zero, numbers are dense enough for a box to be under `finest`.
        """
        spacings = np.spacing(np.maximum(abs(boxes.low), abs(boxes.high)))
        least = self.finest if self.arcs else _FINEST_NEAR_ZERO * self.widths
        least = np.maximum(least, np.minimum(_ROUNDINGS * spacings, self.finest))
        return boxes.halves > 2**spare * least

    def may_be_singular(self, boxes: Boxes, ends: Array) -> Mask:
        """Whether these ends of each box, 1, -1 or 0 for each axis, all lie on walls or seams.

        Elsewhere the problem is smooth, and what looks like a point is a front that clips a box.
        """
        places, is_on = np.where(ends > 0, boxes.high, boxes.low), ends == 0
        for flat in (*self.flats, *self.problem.seams.flats):
            is_on[:, flat.axis] |= places[:, flat.axis] == flat.position
        return is_on.all(axis=1)

    def zones(self, points: Array) -> Indices:
        """The zone of each point, or -1 outside the domain."""
        zones, domain = sides(level_functions(self.problem), points), self.problem.domain
        if isinstance(domain, Box):
            return zones
        return np.where(domain.contains(torch.from_numpy(points)).numpy(), zones, -1)


def level_functions(problem: Problem) -> list[Callable[[Tensor], Tensor]]:
    return [level.function for level in problem.seams.levels]


@torch.no_grad()
def sides(levels: Sequence[Callable[[Tensor], Tensor]], points: Array) -> Indices:
    """For each point, a number with one bit for each level that is positive there."""
    zones = np.zeros(len(points), dtype=np.int64)
    for bit, level in enumerate(levels if len(points) else ()):
        zones |= (level(torch.from_numpy(points)) > 0).numpy().astype(np.int64) << bit
    return zones
