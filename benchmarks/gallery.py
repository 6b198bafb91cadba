"""Draw the reference of each catalogue entry, and write docs/gallery.md.

python benchmarks/gallery.py FOLDER     FOLDER has PINNacle's two coefficient files
"""

import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image

import flowpinn as fp
from flowpinn.plot.canvas import colour_bar, label
from flowpinn.plot.sections import section
from pages import DOCS, markdown
from tasks import needs

COLUMNS = 4
FIELDS = {"gray_scott": "v", "gray_scott_2d": "v", "rayleigh_taylor": "theta"}
SECTIONS = {  # where the usual one shows little
    "poisson_3d_cg": {"z": 0.6},
    "heat_2d_vc": {"t": 4.5},
    "heat_2d_ms": {"t": 1},
    "burgers_2d": {"t": 0.3},
}
INTRODUCTION = """# Gallery

These are the reference solutions of the [catalogue](catalog.md), as drawn by
`python benchmarks/gallery.py FOLDER`. `flowpinn solve NAME` draws a solution beside one."""


class Exact(torch.nn.Module):
    """The reference as a model, with zero for the fields that it lacks."""

    def __init__(self, problem):
        super().__init__()
        self.problem = problem

    def forward(self, points):
        known = self.problem.reference_values(points)
        return torch.stack([known.get(f, 0 * points[:, 0]) for f in self.problem.fields], dim=1)


def draw(name, problem, path):
    cut = section(fp.Solution(problem, Exact(problem), None, None), SECTIONS.get(name, {}), 2)
    field = FIELDS.get(name, "u")
    figure = Figure((3.2, 2.6), layout="constrained")
    ax = figure.subplots()
    ax.pcolormesh(*cut.free.values(), cut.reference[field])
    ax.set_aspect("equal" if cut.aspect else "auto")
    ax.set_title(field + (cut.caption and f" at {cut.caption}"), fontsize="small")
    label(ax, *cut.free)
    colour_bar(ax)
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)  # a third of the size


def page():
    cells = [f"`{name}`<br>![{name}](images/gallery/{name}.png)" for name in fp.catalog.ENTRIES]
    cells += [""] * (-len(cells) % COLUMNS)
    return f"{INTRODUCTION}\n\n{markdown([''] * COLUMNS, np.reshape(cells, (-1, COLUMNS)))}\n"


def main(folder):
    (DOCS / "images" / "gallery").mkdir(exist_ok=True)
    for name, entry in fp.catalog.ENTRIES.items():
        problem = entry.problem(**needs(name, folder))
        draw(name, problem, DOCS / "images" / "gallery" / f"{name}.png")
    (DOCS / "gallery.md").write_text(page(), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit(__doc__)
    main(sys.argv[1])
