"""Where each condition is imposed on a mesh."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry import Sample
from flowpinn.geometry.boxes import Indices
from flowpinn.geometry.solids.charts import Array
from flowpinn.geometry.surfaces import Arc, Flat, Surface
from flowpinn.patches.mesh import Mesh, Pairs, Points
from flowpinn.patches.probes import NodeProbe, PointProbe, Probe, nodes_of
from flowpinn.patches.trunk import Trunk
from flowpinn.problem import Constraint
from flowpinn.problem.constraints import (
    JOINT,
    Continuity,
    PeriodicConstraint,
    Summary,
    equations_in,
)
from flowpinn.problem.interfaces import JointConstraint
from flowpinn.problem.pins import Pinned
from flowpinn.transfer import to_device

# A cell's walls and faces have far fewer rows than its inside, but errors enter through them.
_SURFACE_WEIGHT = 3.0


class Site(NamedTuple):
    """One constraint on some points.

    Attributes:
        sample: the points that its functions see. A `Continuity` has two for each row.
        probe: reads the heads there. At the start of a slab it reads only the second side, and
            `earlier` reads the first from the slab before.
        weights: `(rows,)`, whose squares sum to about 1 over a cell, or over one of its sides.
        groups: `(rows,)`, a number for each such cell or side, if its mean is to be held.
    """

    constraint: Constraint
    sample: Sample
    probe: Probe
    weights: Tensor
    groups: Tensor | None = None
    earlier: Probe | None = None


class Sites:
    """Makes the sites of a mesh for one trunk."""

    def __init__(self, mesh: Mesh, trunk: Trunk) -> None:
        self._mesh, self._trunk, self._layout = mesh, trunk, mesh.layout

    def of_conditions(self) -> Iterator[Site]:
        """The Gauss points of every condition that must hold, and of the faces between cells."""
        mesh, layout, rule = self._mesh, self._layout, self._trunk.rule
        problem = layout.problem
        yield from self.in_whole_cells()
        if mesh.cut.any():
            points = mesh.inside_cut_cells(rule)
            for equation in equations_in(problem.constraints):
                yield from self._on(equation, self._own(equation, points), weight=1)
        for constraint in problem.constraints:
            if isinstance(constraint, PeriodicConstraint):
                axis = problem.axes.index(constraint.axis)
                yield from self._paired(constraint, mesh.faces(axis, rule, wrapped=True))
            elif isinstance(constraint, Pinned):
                yield from self._on(constraint, self._own(constraint, self._pinned(constraint)))
            elif isinstance(constraint, Summary):
                yield from self._on(constraint, self._along(constraint.axes))
            elif walls := constraint.walls:
                points = Points.joined([self._on_wall(constraint, *each) for each in walls])
                yield from self._on(constraint, self._own(constraint, points))
        for axis, joint in enumerate(layout.continuities.faces):
            if np.ptp(mesh.cells.boxes.low[:, axis]):
                yield from self._joining(joint, mesh.faces(axis, rule))
        for level in layout.levels:
            for arc in (surface for surface in level.surfaces if isinstance(surface, Arc)):
                yield from self._joining(layout.continuities.curves, mesh.across(arc, rule))

    def after(self, earlier: Mesh) -> Iterator[Site]:
        """The start of a slab, which continues the one before."""
        assert self._layout.time is not None
        if joint := self._layout.continuities.faces[self._layout.time]:
            old, new = self._mesh.after(earlier, self._trunk.rule)
            points = to_device(old.points, self._trunk.like)
            past = PointProbe(
                self._trunk, earlier.cells, old.cells, points, joint.named_derivatives
            )
            for site in self._on(joint, new):
                yield site._replace(sample=Sample.inside(points.repeat(2, 1)), earlier=past)

    def scattered(self, samples: Mapping[Constraint, Sample]) -> Iterator[Site]:
        """Those of the given points that lie in the mesh's span, each with a weight of 1."""
        boxes, like = self._mesh.cells.boxes, self._trunk.like
        low, high = boxes.low.min(axis=0), boxes.high.max(axis=0)
        for constraint, sample in samples.items():
            if self._layout.marches:
                times, time = sample.points[:, self._layout.time], self._layout.time
                sample = sample[(low[time] <= times) & (times <= high[time])]
            if len(sample.points):
                cells, sample = self._mesh.locate(sample.points.numpy()), sample.to(like)
                wanted = constraint.named_derivatives
                probe = PointProbe(self._trunk, self._mesh.cells, cells, sample.points, wanted)
                yield Site(constraint, sample, probe, like.new_ones(len(cells)))

    def in_whole_cells(self) -> Iterator[Site]:
        """The equations, at the Gauss points of the cells that are not cut."""
        mesh, trunk = self._mesh, self._trunk
        equations = equations_in(mesh.layout.problem.constraints)
        for parts, alike in groupby(equations, lambda equation: equation.parts):
            if not len(whole := np.flatnonzero(~mesh.cut & mesh.within(parts))):
                continue
            sample = Sample.inside(to_device(nodes_of(trunk, mesh.cells, whole), trunk.like))
            weights = to_device(np.sqrt(trunk.nodes[1]).repeat(len(whole)), trunk.like)
            for equation in alike:
                probe = NodeProbe(trunk, mesh.cells, whole, equation.named_derivatives)
                yield Site(equation, sample, probe, weights, self._groups(probe.cells[:, None]))

    def _own(self, constraint: Constraint, points: Points) -> Points:
        """Those that lie in the parts to which a constraint keeps."""
        parts = constraint.parts
        return points if parts is None else points.at(self._mesh.within(parts)[points.cells])

    def _on_wall(self, constraint: Constraint, piece: str, wall: Surface) -> Points:
        found = self._mesh.on(wall, self._trunk.rule)
        if piece != JOINT or constraint.joint is None:
            return found
        # So that a function which switches there takes the branch of the constraint's own side.
        sample = Sample(torch.from_numpy(found.points), torch.from_numpy(found.normals))
        return found._replace(points=constraint.joint.beside(sample, -1).points.numpy())

    def _along(self, axes: Sequence[int]) -> Points:
        """Gauss points along these axes, once for each distinct stretch that a cell has."""
        cells, (nodes, shares) = self._mesh.cells, self._trunk.rule
        low, high = cells.frames.low, cells.frames.high
        ends = np.c_[np.zeros(len(cells)), low[:, axes], high[:, axes]]
        owners = np.unique(ends, axis=0, return_index=True)[1]
        points, weights = cells.anchors[owners], np.ones(len(owners))
        for axis in axes:
            rows, steps = np.divmod(np.arange(len(owners) * len(nodes)), len(nodes))
            owners, points, weights = owners[rows], points[rows], weights[rows] * shares[steps]
            points[:, axis] = low[owners, axis] + (high - low)[owners, axis] * nodes[steps]
        return Points(points, np.zeros_like(points), owners, weights)

    def _pinned(self, pin: Pinned) -> Points:
        """A plane's points on both its sides. Those of a point or a line, in one cell each."""
        mesh, whole, axes = self._mesh, self._layout.whole, self._layout.problem.axes
        place = {axes.index(axis): position for axis, position in pin.place.items()}
        if len(place) == 1 < len(axes):
            ((axis, position),) = place.items()
            planes = (Flat.across(axis, position, whole.low[0], whole.high[0], d) for d in (-1, 1))
            return Points.joined([mesh.on(plane, self._trunk.rule) for plane in planes])
        points, weights = np.array([[place.get(axis, 0) for axis in range(len(axes))]]), np.ones(1)
        for axis in set(range(len(axes))) - place.keys():
            boxes, (nodes, weights) = mesh.cells.boxes, self._trunk.rule
            ends = np.unique([boxes.low[:, axis], boxes.high[:, axis]])
            points = points.repeat((len(ends) - 1) * len(nodes), axis=0)
            points[:, axis] = (ends[:-1, None] + np.diff(ends)[:, None] * nodes).ravel()
            weights = np.tile(weights, len(ends) - 1)
        return Points(points, np.zeros_like(points), mesh.locate(points), weights)

    def _joining(self, smooth: Continuity | None, pairs: Pairs) -> Iterator[Site]:
        """Where the two sides differ by a stated interface, that holds in place of smoothness."""
        zones, layout = self._mesh.cells.zones, self._layout
        differences = zones[pairs[0].cells] ^ zones[pairs[1].cells]
        labels = self._mesh.labels[[pairs[0].cells, pairs[1].cells]]
        plain = labels[0] == labels[1]
        for joint in () if plain.all() else layout.problem.interfaces:
            if isinstance(joint, JointConstraint):
                for order in (1, -1):
                    on_it = np.asarray(np.equal(joint.labels[::order], labels.T).all(axis=1))
                    first, second = (side.at(on_it) for side in pairs[::order])
                    sample = Sample(*map(torch.from_numpy, (first.points, order * first.normals)))
                    yield from self._paired(joint, (first, second), joint.around(sample))
        for bit, level in enumerate(layout.levels):
            if level.interface is not None and (on_it := (differences >> bit) & 1 == 1).any():
                plain &= ~on_it
                first, second = pairs[0].at(on_it), pairs[1].at(on_it)
                swapped = (zones[first.cells] >> bit) & 1 == 1  # the negative side comes first
                cells = np.where(swapped, [second.cells, first.cells], [first.cells, second.cells])
                ordered = first._replace(cells=cells[0]), second._replace(cells=cells[1])
                sample = level.interface.sides(torch.from_numpy(first.points))
                yield from self._paired(level.interface, ordered, sample)
                values = layout.continuities.values(level.interface.jumping)
                yield from self._paired(values, ordered)
        yield from self._paired(smooth, (pairs[0].at(plain), pairs[1].at(plain)))

    def _paired(
        self, constraint: Constraint | None, pairs: Pairs, sample: Sample | None = None
    ) -> Iterator[Site]:
        both = Points.joined(list(pairs))._replace(weights=pairs[0].weights)
        for site in self._on(constraint, both) if constraint else ():
            yield site if sample is None else site._replace(sample=sample.to(self._trunk.like))

    def _on(
        self, constraint: Constraint, at: Points, weight: float = _SURFACE_WEIGHT
    ) -> Iterator[Site]:
        if len(at.cells):
            trunk, wanted = self._trunk, constraint.named_derivatives
            points = self._mesh.cells.placed(at.cells, at.points)
            sample = Sample(self._tensor(points), self._tensor(at.normals))
            probe = PointProbe(trunk, self._mesh.cells, at.cells, sample.points, wanted)
            rows = len(at.weights)
            groups = self._groups(np.c_[at.cells.reshape(-1, rows).T, np.sign(at.normals[:rows])])
            weights = self._tensor(weight * np.sqrt(at.weights))
            yield Site(constraint, sample, probe, weights, groups)

    def _groups(self, keys: Indices | Array) -> Tensor | None:
        """One number for all rows that have the same keys, none of which is under -1."""
        if self._layout.marches or self._layout.problem.soft:
            return None
        digits = keys.T.astype(np.int64) + 1
        merged = np.ravel_multi_index(tuple(digits), tuple(digits.max(axis=1) + 1))
        return to_device(np.unique(merged, return_inverse=True)[1], self._trunk.like, torch.long)

    def _tensor(self, values: Array) -> Tensor:
        return to_device(values, self._trunk.like)
