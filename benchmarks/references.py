"""How far the computed references can be trusted. Writes the tables of docs/benchmarks.md.

    python benchmarks/references.py FOLDER

FOLDER has PINNacle's .dat files. The first run takes some ten minutes.
"""

import dataclasses
import math
import sys
from pathlib import Path

import numpy as np
import torch

import flowpinn as fp
import ghia
from flowpinn.geometry import Stream
from pages import markdown, replace_table, short
from tasks import needs

COARSER = 2 / 3
FILES = {  # the times of a file's columns; or None, if those are fields
    "burgers_1d": ("burgers1d.dat", np.linspace(0, 1, 11)),
    "poisson_2d_c": ("poisson1_cg_data.dat", None),
    "poisson_2d_cg": ("poisson_boltzmann2d.dat", None),
    "heat_2d_vc": ("heat_darcy.dat", np.linspace(0, 5, 51)),
    "ns_2d_c": ("lid_driven_a4.dat", None),
    "ns_2d_cg": ("ns_0_obstacle.dat", None),
}


def problems(folder):
    for name, entry in fp.catalog.ENTRIES.items():
        if name == "cavity":
            yield from ((f"cavity({re})", entry.problem(re)) for re in (1000, 5000))
        else:
            yield name, entry.problem(**needs(name, folder))


def distances(values, truth):
    gaps = {field: (values[field] - u).norm() / u.norm() for field, u in truth.items()}
    return ", ".join(f"{field} " * (len(gaps) > 1) + short(gap) for field, gap in gaps.items())


def change_under_coarsening(problem):
    points = problem.domain.fixed_points(4096, Stream.SCORING)
    coarse = dataclasses.replace(problem, reference=problem.reference.refined(COARSER))
    return distances(coarse.reference_values(points), problem.reference_values(points))


def distance_of_file(problem, path, times):
    table = torch.from_numpy(np.loadtxt(path, comments="%", encoding="utf-8"))
    points, theirs = table.tensor_split([len(problem.domain.space_axes)], dim=1)
    if times is not None:
        column = torch.from_numpy(times).repeat(len(points))[:, None]
        points = torch.cat([column, points.repeat_interleave(len(times), dim=0)], dim=1)
    ours = problem.reference_values(points)
    return distances(dict(zip(ours, theirs.reshape(len(points), -1).T, strict=True)), ours)


def rows(folder):
    for name, problem in problems(folder):
        is_computed = hasattr(problem.reference, "refined")
        if is_computed or name in FILES:
            file, times = FILES.get(name, ("", None))
            yield [
                f"`{name}`",
                change_under_coarsening(problem) if is_computed else "exact",
                file and distance_of_file(problem, folder / file, times),
            ]


def cavity_rows():
    for reynolds in ghia.REYNOLDS:
        lids = (fp.catalog.cavity(reynolds, math.inf), fp.catalog.cavity(reynolds))
        yield [str(reynolds), *(f"{ghia.largest_gap(p.reference, reynolds):.3f}" for p in lids)]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    header = ["Reference", "Change under coarsening", "PINNacle's file is off by"]
    for table in (
        markdown(header, rows(Path(sys.argv[1]))),
        markdown(["Re", "Uniform lid", "Default lid"], cavity_rows()),
    ):
        print(table)
        replace_table("benchmarks.md", table)
