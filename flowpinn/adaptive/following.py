"""How the sides of a slab's cells are to move, so that the fields change least within them."""

from dataclasses import replace

import numpy as np
import scipy
from torch import Tensor

from flowpinn.adaptive.setting import Setting
from flowpinn.derivatives import DerivativeSet
from flowpinn.geometry.boxes import Boxes
from flowpinn.geometry.solids.charts import Array
from flowpinn.patches.motion import Motion
from flowpinn.patches.probes import Piecewise, PointProbe
from flowpinn.transfer import to_device

# Doubling a cell's width costs as much as a change of the fields within it by this share squared.
_STIFFNESS = 1e-4
_MOST_SQUEEZE, _MOST_STRETCH = 0.6, 4.0  # of a cell's width, in one slab
_GAIN = 4.0  # with less, the cells lose more by being out of shape


def following(setting: Setting, before: Piecewise, boxes: Boxes, sizes: Tensor) -> Motion | None:
    """For the slab that starts where `before` ends. Sides on a wall or a seam stay.

    The speed v, linear in each cell, minimises Σ mean |u_t + v u_x|² + stiffness · (v_x)² over
    the cells. So a front takes its cells along, and the widest ones around it give way.
    It is None unless that lets a slab last far longer than the front would take to cross a cell.
    """
    time = setting.layout.time
    assert time is not None
    space, (nodes, weights) = 1 - time, setting.trunk.rule
    order = boxes.low[:, space].argsort()
    sides = np.r_[boxes.low[order, space], boxes.high[order[-1], space]]
    points = np.full((len(boxes), len(nodes), 2), boxes.low[0, time])
    points[..., space] = sides[:-1, None] + np.diff(sides)[:, None] * nodes
    rates, slopes = _derivatives(before, points.reshape(-1, 2), sizes)[[time, space]]
    drags, pushes = (
        weights * (slopes * other).sum(axis=1).reshape(len(boxes), -1) for other in (slopes, rates)
    )
    hats, springs = np.stack([1 - nodes, nodes]), _STIFFNESS / np.diff(sides) ** 2
    diagonal = _onto_sides(drags @ hats.T**2 + springs[:, None])
    is_free = ~np.isin(sides, setting.seeder.lasting(space))
    couplings = (drags @ hats.prod(axis=0) - springs) * is_free[:-1] * is_free[1:]
    forces = -_onto_sides(pushes @ hats.T) * is_free
    speeds = scipy.linalg.solveh_banded([np.r_[0, couplings], diagonal], np.nan_to_num(forces))
    motion = Motion(time, np.stack([speeds[:-1], speeds[1:]], axis=1)[order.argsort()])
    crossings = abs(motion.speeds).max(axis=1) / (2 * boxes.halves[:, space])
    return (
        motion
        if crossings.any() and crossings.max() * longest_motion(boxes, motion) > _GAIN
        else None
    )


def longest_motion(boxes: Boxes, motion: Motion) -> float:
    """The time after which some cell would be too far out of shape."""
    strains = np.diff(motion.speeds)[:, 0] / (2 * boxes.halves[:, 1 - motion.time])
    fastest = max(-strains.min() / _MOST_SQUEEZE, strains.max() / _MOST_STRETCH)
    return 1 / fastest if fastest else np.inf


def halted(slab: Piecewise) -> Piecewise:
    """The fields at a slab's end, in cells that stay where its own have got to."""
    if (motion := slab.cells.motion) is None:
        return slab
    ended = motion.ended(slab.cells.boxes)
    shift = 2 * ended.halves * (np.arange(2) == motion.time)
    later = replace(slab.cells, boxes=Boxes(ended.low + shift, ended.high + shift), motion=None)
    heads = slab.on(slab.trunk, later, np.arange(len(later)))
    return Piecewise(slab.trunk, replace(later, boxes=ended), heads)


def _derivatives(fields: Piecewise, points: Array, sizes: Tensor) -> Array:
    """Along each axis, over the fields' sizes: `(axes, N, fields)`."""
    wanted, at = DerivativeSet.exactly(2, [(1, 0), (0, 1)]), to_device(points, fields.heads)
    probe = PointProbe(fields.trunk, fields.cells, fields.cells.locate(points), at, wanted)
    stack = (probe.stack(fields.heads) / sizes).cpu().numpy()
    return stack[[wanted.stream[1, 0], wanted.stream[0, 1]]]


def _onto_sides(by_cell: Array) -> Array:
    """From each cell's parts for its lower and its upper side to their sums by side."""
    return np.r_[by_cell[:, 0], 0] + np.r_[0, by_cell[:, 1]]
