import math
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import one_of
from flowpinn.catalog._grading import towards
from flowpinn.catalog.computed import Computed, on_array
from flowpinn.catalog.entry import Entry
from flowpinn.errors import ProblemError
from flowpinn.geometry import Box
from flowpinn.problem import Condition, Equation, Interface, Pin, Problem, Robin
from flowpinn.reference.elements import Elliptic
from flowpinn.reference.meshes import Mesh, graded, lattice
from flowpinn.transfer import to_device

_EDGES = (-10, -6, -2, 2, 6, 10)
_ADVICE = (
    "Get poisson_a_coef.dat and poisson_f_coef.dat from ref/ in https://github.com/i207M/PINNacle, "
    "and name their folder: poisson_2d_ms(folder), or `--set folder=…` for the command."
)


def poisson_2d_ms(folder: str | PathLike[str] | None = None, form: str = "energy") -> Problem:
    """-∇·(a∇u) = f on 5 × 5 blocks of unlike materials, with ∂ₙu + u = 0 around them.

    a and f come from two files in `folder`, which is a clone of PINNacle or its ref/. This is the
    conservative equation. PINNacle trains on -aΔu = f, which has quite another solution.

    The "strong" `form` is the equation in each block, with interfaces. Its residuals have no finite
    square where four blocks meet, so heat leaks there. The "energy" form has a second field ψ, and
    asks that a∇u = (-∫f dx + ψ_y, -ψ_x), which is a flux that cannot leak.

    The blocks fill [-10, 10]². The reference is a finite-element solution for u, which needs
    scikit-fem.

    Args:
        folder: the folder with poisson_a_coef.dat and poisson_f_coef.dat. It must be given.
        form: "energy" or "strong".
    """
    conditions = _FORMS[one_of("form", form, _FORMS)]
    if folder is None:
        raise ProblemError(f"poisson_2d_ms reads its coefficients from PINNacle. {_ADVICE}")
    blocks = _Blocks(Path(folder).expanduser())
    elements = Elliptic(
        mesh=_mesh,
        degree=4,
        conductivity=on_array(blocks.a),
        source=on_array(blocks.f),
        exchange=1,
    )
    return Problem(
        Box(x=(-10, 10), y=(-10, 10)),
        fields=["u", "psi"] if form == "energy" else ["u"],
        conditions=conditions(blocks),
        reference=Computed(elements, "xy", ["u"]) if form == "energy" else Computed(elements, "xy"),
    )


class _Blocks:
    """The coefficients of a Poisson problem that changes from block to block.

    In a block, with ξ and η running from 0 to 1, a is constant and f = F + G sin πξ sin πη.
    """

    def __init__(self, folder: Path) -> None:
        self._levels = _table(folder, "poisson_a_coef.dat", (5, 5))
        self._sources = _table(folder, "poisson_f_coef.dat", (5, 5, 4))[..., ::3]
        if not (self._levels > 0).all():
            raise ProblemError(f"Every entry of poisson_a_coef.dat must be positive. {_ADVICE}")

    def a(self, x: Tensor, y: Tensor) -> Tensor:
        return to_device(self._levels, x)[_block(x), _block(y)]

    def f(self, x: Tensor, y: Tensor) -> Tensor:
        flat, hump = to_device(self._sources, x)[_block(x), _block(y)].unbind(dim=-1)
        return flat + hump * _angle(x).sin() * _angle(y).sin()

    def swept(self, x: Tensor, y: Tensor) -> Tensor:
        """∫f dx from the left side."""
        sources, i, j = to_device(self._sources, x), _block(x), _block(y)
        flat, hump = sources[i, j].unbind(dim=-1)
        flats, humps = (sources.cumsum(dim=0) - sources)[i, j].unbind(dim=-1)
        waves = (2 * humps + hump * (1 - _angle(x).cos())) * _angle(y).sin()
        return 4 * flats + 4 / math.pi * (flat * _angle(x) + waves)


def _strong(blocks: _Blocks) -> dict[str, Condition]:
    a, f = blocks.a, blocks.f

    def flux(dx: int, dy: int) -> Callable[..., Tensor]:
        """a ∂ₙu over the a of both sides, so that poor conductors count as much as good ones."""
        return lambda x, y, u_n: a(x, y) * u_n / (a(x - dx, y - dy) + a(x + dx, y + dy))

    joints = {}
    for edge in _EDGES[1:-1]:
        joints[f"x = {edge}"] = Interface(lambda x, at=edge: x - at, flux=flux(1, 0))
        joints[f"y = {edge}"] = Interface(lambda y, at=edge: y - at, flux=flux(0, 1))
    return {
        "conduction": Equation(lambda x, y, lap_u: lap_u + f(x, y) / a(x, y)),
        **joints,
        "cooling": Robin("boundary", u=(1, 1, 0)),
    }


def _energy(blocks: _Blocks) -> dict[str, Condition]:
    """Over √a, the squares of the residuals sum to the errors in energy of u and of the flux."""
    a, swept = blocks.a, blocks.swept

    def fourier(
        x: Tensor, y: Tensor, u_x: Tensor, u_y: Tensor, psi_x: Tensor, psi_y: Tensor
    ) -> dict[str, Tensor]:
        root = a(x, y).sqrt()
        return {"x": (psi_y - swept(x, y)) / root - root * u_x, "y": -psi_x / root - root * u_y}

    def cooling(x: Tensor, y: Tensor, u: Tensor, outward: Tensor) -> Tensor:
        root = a(x, y).sqrt()
        return outward / root + root * u

    return {
        "fourier": Equation(fourier),
        "sides": Equation(
            lambda x, y, u, psi_y: cooling(x, y, u, x.sign() * (psi_y - swept(x, y))),
            on=["x_min", "x_max"],
        ),
        "ends": Equation(
            lambda x, y, u, psi_x: cooling(x, y, u, -y.sign() * psi_x), on=["y_min", "y_max"]
        ),
        "level": Pin({"x": -10, "y": -10}, psi=0),
    }


_FORMS = {"energy": _energy, "strong": _strong}


def _angle(x: Tensor) -> Tensor:
    return math.pi * ((x + 10) / 4 - _block(x))


def _block(x: Tensor) -> Tensor:
    return ((x + 10) / 4).floor().long().clamp(0, 4)


def _mesh(refinement: float) -> Mesh:
    """Where four blocks meet, u is nearly discontinuous."""
    lines = towards(graded(_EDGES, 8 * refinement), _EDGES[1:-1], 9 * refinement)
    return lattice(lines, lines)


def _table(folder: Path, name: str, shape: tuple[int, ...]) -> Tensor:
    path = folder / "ref" / name if (folder / "ref").is_dir() else folder / name
    try:
        return torch.from_numpy(np.asarray_chkfinite(np.loadtxt(path)).reshape(shape))
    except (OSError, ValueError) as error:
        raise ProblemError(
            f"Cannot read {math.prod(shape)} numbers from {path} ({error}). {_ADVICE}"
        ) from None


ENTRIES = [Entry(poisson_2d_ms)]
