"""The first boxes, from what the problem's statement shows before anything is solved."""

import numpy as np

from flowpinn.adaptive.budget import Left
from flowpinn.adaptive.sources import resolving_sources
from flowpinn.errors import ProblemError
from flowpinn.geometry.boxes import Boxes
from flowpinn.geometry.solids.charts import Array
from flowpinn.geometry.surfaces import Flat
from flowpinn.patches.layout import Layout
from flowpinn.patches.trunk import Trunk
from flowpinn.problem.constraints import PeriodicConstraint
from flowpinn.problem.exponents import exponents
from flowpinn.problem.scales import flat_states

_FIRST_SHARE = 0.25  # of the cells that a factor can hold, so that refinement has room
_SOURCES_SHARE = 0.7  # more for the sources, whose cells no solve could do without
_AMPLE = 20.0  # the seconds or the work that it takes to solve and judge so many
_ARCS = 3  # through one box; more would give it too many strips of points
_ARC_LEVELS = 8  # halvings for that, after which the arcs are taken to meet in a point
_RESOLVED = 0.4  # radians across half a box, for each degree, at which a wave is followed well


class Seeder:
    """Cuts boxes so that they respect a problem's surfaces."""

    def __init__(self, layout: Layout, most_cells: int) -> None:
        self._layout, self._most_cells, problem = layout, most_cells, layout.problem
        # The bounding box has a side even where the shape has none, so this is never empty.
        low, high = layout.whole.low[0], layout.whole.high[0]
        flats = [Flat.across(0, low[0], low, high), *layout.flats]
        counts = np.bincount([flat.axis for flat in problem.seams.flats], minlength=len(low)) + 1
        if np.delete(counts, [layout.time or 0] * layout.marches).prod() <= most_cells / 2:
            flats += problem.seams.flats  # with more, refinement must find those that matter
        self._axes = np.array([flat.axis for flat in flats])
        self._low, self._high = np.array([[flat.low, flat.high] for flat in flats]).swapaxes(0, 1)
        self._positions = np.array([flat.position for flat in flats])
        seams = (c for c in problem.constraints if isinstance(c, PeriodicConstraint))
        self._wraps = np.isin(problem.axes, [seam.axis for seam in seams])

    def positions(self, axis: int) -> Array:
        """Where the planes across an axis lie, in order."""
        return np.unique(self._positions[self._axes == axis])

    def lasting(self, axis: int) -> Array:
        """Those of them that have some length, as a kink in the initial values has not."""
        return self._positions[(self._axes == axis) & (self._high > self._low).any(axis=1)]

    def conforming(self, boxes: Boxes) -> Boxes:
        """Cut until no plane passes through a box, and none is its own periodic neighbour."""
        is_own = np.arange(boxes.low.shape[1]) == self._axes[:, None]
        finest, done = self._layout.finest[self._axes], []
        while len(boxes):
            low, high = boxes.low[:, None], boxes.high[:, None]
            # The plane of a kink in the initial values has no extent in time.
            meets = is_own | (((self._high > low) | (self._low == low)) & (self._low < high))
            below, above = (self._positions - end[:, self._axes] for end in (boxes.low, boxes.high))
            depths = np.minimum(below, -above)
            # The two sides of a slit may lie just `finest` apart.
            depths = (
                (depths > finest / 2) * meets.all(axis=2) * depths / boxes.halves[:, self._axes]
            )
            deepest, is_crossed = depths.argmax(axis=1), depths.any(axis=1)
            done.append(boxes[~is_crossed])
            boxes, planes = boxes[is_crossed], deepest[is_crossed]
            boxes = boxes.split(self._axes[planes], self._positions[planes])
        boxes = Boxes.joined(done)
        return boxes.halved(self._wraps & (2 * boxes.halves == self._layout.widths))

    def first(self, trunk: Trunk, left: Left) -> Boxes:
        """Boxes for the whole domain, fine enough for its curves, waves, thin layers and sources.

        A wave or an outflow layer that is not resolved spoils the whole field, and then the errors
        no longer show where it is. Both are solutions e^{λx} of the linearised equations.
        """
        layout, most = self._layout, _FIRST_SHARE * self._most_cells
        boxes, axes = self.conforming(layout.whole), len(layout.widths)
        if len(boxes) > self._most_cells:
            raise ProblemError(
                f"The walls and interfaces take {len(boxes):,} cells, and patches hold "
                f"{self._most_cells:,} of these fields. Simplify the shape, or pass a flow such as "
                "fp.ResPINN(problem)."
            )
        for _ in range(_ARC_LEVELS if layout.arcs else 0):
            is_crowded = layout.quadrature.arcs_through(boxes) > _ARCS
            if len(boxes) + 3 * is_crowded.sum() <= most:
                boxes = boxes.halved(
                    np.outer(is_crowded, np.isin(range(axes), layout.arcs[0].axes))
                )
        flat = flat_states(layout.problem)
        roots = [exponents(flat, axis).numpy() for axis in range(axes)]
        waves = np.array([abs(each.imag).max() for each in roots])
        if layout.problem.observed:  # they may show waves that no known coefficient does
            waves = np.maximum(waves, layout.problem.scales.frequencies.numpy())
        decays = [each.real * (2 * abs(each.real) > abs(each.imag)) for each in roots]
        from_low, from_high = np.array([[-d.min(), d.max()] for d in decays]).T * ~self._wraps
        while True:
            at_low, at_high = boxes.low == layout.whole.low, boxes.high == layout.whole.high
            rates = np.maximum(waves, np.maximum(at_low * from_low, at_high * from_high))
            marks = (rates * boxes.halves > _RESOLVED * trunk.complete) & layout.can_halve(boxes)
            if not marks.any() or (2 ** marks.sum(axis=1)).sum() > most:
                share = _SOURCES_SHARE * min(1, min(left) / _AMPLE)
                return resolving_sources(layout, trunk, boxes, share * self._most_cells)
            boxes = boxes.halved(marks)
