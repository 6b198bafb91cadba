import math
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flowpinn.catalog.computed import Computed, on_array
from flowpinn.catalog.entry import Entry
from flowpinn.errors import ProblemError
from flowpinn.geometry import Box
from flowpinn.models import ResPINN
from flowpinn.problem import Equation, Interface, Problem, Robin
from flowpinn.reference.elements import Elliptic
from flowpinn.reference.meshes import graded, lattice
from flowpinn.training import GaussNewton
from flowpinn.transfer import sent

_EDGES = (-10, -6, -2, 2, 6, 10)
_ADVICE = (
    "Get poisson_a_coef.dat and poisson_f_coef.dat from ref/ in https://github.com/i207M/PINNacle, "
    "and name their folder: poisson_2d_ms(folder), or `--set folder=…` for the command."
)


def poisson_2d_ms(folder: str | PathLike[str] | None = None) -> Problem:
    """-∇·(a∇u) = f on 5 × 5 blocks of unlike materials, with ∂ₙu + u = 0 around them.

    a and f come from two files in `folder`, which is a clone of PINNacle or its ref/. This is the
    conservative form. PINNacle trains on -aΔu = f, which has quite another solution.
    """
    if folder is None:
        raise ProblemError(f"poisson_2d_ms reads its coefficients from PINNacle. {_ADVICE}")
    levels = _table(Path(folder).expanduser(), "poisson_a_coef.dat", (5, 5))
    sources = _table(Path(folder).expanduser(), "poisson_f_coef.dat", (5, 5, 2, 2))
    if not (levels > 0).all():
        raise ProblemError(f"Every entry of poisson_a_coef.dat must be positive. {_ADVICE}")

    def a(x: Tensor, y: Tensor) -> Tensor:
        return sent(levels, x)[_block(x), _block(y)]

    def f(x: Tensor, y: Tensor) -> Tensor:
        across, up = (torch.sin(math.pi * ((z + 10) / 4 - _block(z))) for z in (x, y))
        factors = sent(sources, x)[_block(x), _block(y)]
        return factors[..., 0, 0] + factors[..., 1, 1] * across * up

    def flux(dx: int, dy: int) -> Callable[..., Tensor]:
        """a ∂ₙu over the a of both sides, so that poor conductors count as much as good ones."""
        return lambda x, y, u_n: a(x, y) * u_n / (a(x - dx, y - dy) + a(x + dx, y + dy))

    joints = {}
    for edge in _EDGES[1:-1]:
        joints[f"x = {edge}"] = Interface(lambda x, at=edge: x - at, flux=flux(1, 0))
        joints[f"y = {edge}"] = Interface(lambda y, at=edge: y - at, flux=flux(0, 1))
    elements = Elliptic(
        mesh=lambda refinement: lattice(*[_crowded(round(12 * refinement))] * 2),
        conductivity=on_array(a),
        source=on_array(f),
        exchange=1,
    )
    return Problem(
        Box(x=(-10, 10), y=(-10, 10)),
        fields=["u"],
        conditions={
            "conduction": Equation(lambda x, y, lap_u: lap_u + f(x, y) / a(x, y)),
            **joints,
            "cooling": Robin("boundary", u=(1, 1, 0)),
        },
        reference=Computed(elements, "xy"),
    )


def _block(x: Tensor) -> Tensor:
    return ((x + 10) / 4).floor().long().clamp(0, 4)


def _crowded(cells: int) -> np.ndarray:
    """Where four blocks meet, u is nearly discontinuous, so the lines are graded twice over."""
    lines = graded(_EDGES, 2 * cells)
    return lines - 4 / (2 * np.pi) * np.sin(2 * np.pi * (lines + 10) / 4) * 0.99


def _table(folder: Path, name: str, shape: tuple[int, ...]) -> Tensor:
    path = folder / "ref" / name if (folder / "ref").is_dir() else folder / name
    try:
        return torch.from_numpy(np.asarray_chkfinite(np.loadtxt(path)).reshape(shape))
    except (OSError, ValueError) as error:
        raise ProblemError(
            f"Cannot read {math.prod(shape)} numbers from {path} ({error}). {_ADVICE}"
        ) from None


ENTRIES = [
    Entry(
        poisson_2d_ms,
        partial(ResPINN, width=24, blocks=2),
        [GaussNewton(300, boundary_points=200)],
        seconds=280,
    )
]
