"""Try whether an `ODEFlow` of the coordinates can lay fronts along the cells.

    python benchmarks/warps.py

The flow is trained on the reference itself, which no solve may see. So this is the most that such a
map could gain: the cells that polynomials need for the solution, with the map and without it.
"""

import json
from pathlib import Path

import numpy as np
import torch
from torch import nn

import flowpinn as fp
from flowpinn.geometry.boxes import Boxes
from flowpinn.patches.trunk import Trunk
from own import SINGULAR
from pages import markdown, replace_table, short
from process import commit

RESULT = Path(__file__).parent / "results" / "warps.json"
STEPS, POINTS, TABLE = 1500, 1024, 1025
TRUNK = Trunk(2, 12, torch.empty(0, dtype=torch.float64))


class Warp(nn.Module):
    """Moves points of the unit square by a flow. They slide along its sides, and never leave."""

    def __init__(self):
        super().__init__()
        self.encoder, self.head = nn.Linear(2, 24), nn.Linear(24, 2, bias=False)
        self.flow = fp.ODEFlow(width=24, activation="tanh")
        nn.init.zeros_(self.head.weight)

    def forward(self, points):
        shifts = self.head(self.flow(self.encoder(6 * points - 3))).tanh()
        return points + shifts * points * (1 - points)


def steep_front():
    problem = SINGULAR["nist_steep_front"]()
    return lambda points: problem.reference_values(points)["u"]


def burgers():
    """u at t = 0.2, when its fronts have formed."""
    problem = fp.catalog.burgers_2d()
    return lambda points: problem.reference_values(nn.functional.pad(points, (1, 0), value=0.2))[
        "u"
    ]


def trained(field):
    """It minimises the mean of |∂₁u ∂₂u|^½, which is zero for a front along either axis.

    The field is blurred less and less, since a thin front gives a gradient only beside itself.
    """
    line = torch.linspace(0, 1, TABLE, dtype=torch.float64)
    table = field(torch.cartesian_prod(line, line)).view(1, 1, TABLE, TABLE)
    torch.manual_seed(0)
    warp = Warp().double()
    optimiser = torch.optim.Adam(warp.parameters(), 3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for step in range(STEPS):
        reach = 0.1 * 0.1 ** (step / STEPS)
        offsets = reach / 2 * torch.cat([torch.eye(2), -torch.eye(2)])[:, None]
        places = warp((torch.rand(POINTS, 2).double() + offsets).clamp(0, 1).flatten(0, 1))
        grid = 2 * places.flip(1)[None, None] - 1
        values = nn.functional.grid_sample(table, grid, align_corners=True).view(2, 2, POINTS)
        loss = (((values[0] - values[1]) / reach).prod(dim=0).square() + 1e-4).pow(0.25).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return warp


@torch.no_grad()
def cells(field, tolerance):
    """How many it takes, if each is halved along the axis that leaves the smaller tail."""
    boxes, count = Boxes(np.zeros((1, 2)), np.ones((1, 2))), 0
    while len(boxes):
        points = boxes.centres[:, None] + boxes.halves[:, None] * TRUNK.nodes[0]
        heads = (
            field(torch.from_numpy(points).flatten(0, 1)).view(len(boxes), -1) @ TRUNK.projection
        )
        squares = TRUNK.tails(heads[:, None])
        is_coarse = squares.sum(axis=1) * (2 * boxes.halves).prod(axis=1) > tolerance**2
        best = (squares @ 0.25 ** TRUNK.powers[TRUNK.is_high]).argmin(axis=1)
        count += int((~is_coarse).sum())
        boxes = boxes[is_coarse].halved(best[is_coarse, None] == np.arange(2))
    return count


def measured(field, tolerance):
    warp = trained(field)
    counts = [cells(each, tolerance) for each in (field, lambda points: field(warp(points)))]
    return {"tolerance": tolerance, "plain": counts[0], "warped": counts[1]}


def table():
    rows = [
        [f"`{name}`", short(run["tolerance"]), str(run["plain"]), str(run["warped"])]
        for name, run in json.loads(RESULT.read_text())["runs"].items()
    ]
    return markdown(["Warped", "Error of a cell", "Cells without", "Cells with the flow"], rows)


if __name__ == "__main__":
    runs = {
        "nist_steep_front": measured(steep_front(), 1e-6),
        "burgers_2d": measured(burgers(), 1e-3),
    }
    RESULT.write_text(json.dumps({"commit": commit(), "runs": runs}, indent=1) + "\n")
    replace_table("benchmarks.md", table())
