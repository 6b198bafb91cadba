"""Any model's fields as patches, from which a solve can start."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from flowpinn.adaptive.setting import Setting
from flowpinn.geometry.boxes import Boxes
from flowpinn.objective import Network
from flowpinn.patches import Patches
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.probes import Piecewise, nodes_of, projected
from flowpinn.patches.volume import Volume
from flowpinn.transfer import to_device

# A start only has to lead Gauss-Newton to the right solution.
_TOLERANCE, _MOST_BOXES = 1e-4, 64
_RIDGE = 1e-8  # on the squared heads of a cut cell, which its points may not determine


def approximated(setting: Setting, model: nn.Module, boxes: Boxes) -> Piecewise:
    """The model on these boxes or finer ones. Patches of the same domain keep their own."""
    layout, trunk = setting.layout, setting.trunk
    if isinstance(model, Patches) and _covers(setting, model.cells.boxes, boxes):
        cells = Mesh.of(layout, setting.seeder.conforming(model.cells.boxes)).cells
        source = model.piecewise
        return Piecewise(trunk, cells, source.on(trunk, cells))
    while True:
        mesh = Mesh.of(layout, boxes)
        heads, boxes = _fitted(setting, model, mesh), mesh.cells.boxes
        sizes = Volume(mesh, trunk).spread(heads).clamp(min=1e-300)
        is_rough = (trunk.tail(heads, sizes) > _TOLERANCE) & ~mesh.cut
        marks = np.bincount(mesh.cells.box, is_rough) > 0
        if not marks.any() or len(boxes) + 3 * marks.sum() > min(_MOST_BOXES, setting.most_cells):
            return Piecewise(trunk, mesh.cells, heads)
        boxes = boxes.halved(np.tile(marks[:, None], trunk.axes))


def _covers(setting: Setting, boxes: Boxes, seeds: Boxes) -> bool:
    """Whether another solve's boxes hold this domain, and are few enough to be solved at once."""
    layout = setting.layout
    bounds = np.array([boxes.low.min(axis=0), boxes.high.max(axis=0)])
    if (
        len(boxes) > setting.most_cells
        or (bounds != np.r_[layout.whole.low, layout.whole.high]).any()
    ):
        return False
    meshes = (Mesh.of(layout, each) for each in (setting.seeder.conforming(boxes), seeds))
    theirs, ours = (Volume(mesh, setting.trunk).total for mesh in meshes)
    return math.isclose(theirs, ours, rel_tol=1e-6)


def _fitted(setting: Setting, model: nn.Module, mesh: Mesh) -> Tensor:
    """The heads nearest to the model, which is asked only for points of each cell's own zone."""
    trunk, cells = setting.trunk, mesh.cells
    points, count = nodes_of(trunk, cells, np.arange(len(cells))), len(trunk.nodes[1])
    is_own = np.tile(~mesh.cut, count) | (
        setting.layout.zones(points) == np.tile(cells.zones, count)
    )
    points = np.where(is_own[:, None], points, np.tile(cells.anchors, (count, 1)))
    values = to_device(model(to_device(points, Network(model).like)), trunk.like)
    values = values.nan_to_num(0, 0, 0)
    heads = projected(trunk, values)
    if mesh.cut.any():
        cut = to_device(np.flatnonzero(mesh.cut), heads, torch.long)
        weights = to_device(is_own.reshape(count, -1).T * trunk.nodes[1], heads)[cut, :, None]
        table = trunk.at_nodes(((0,) * trunk.axes,))[:, 0]
        gaps = values.view(count, len(cells), -1).transpose(0, 1)[cut] - table @ heads[cut].mT
        gram = table.T @ (weights * table) + _RIDGE * torch.eye(trunk.width).to(heads)
        heads[cut] += torch.linalg.solve(gram, table.T @ (weights * gaps)).mT
    return heads
