"""Benchmark problems. Each function returns a `Problem` with its reference."""

from types import MappingProxyType

from flowpinn.catalog import (
    _allen_cahn,
    _burgers,
    _cahn_hilliard,
    _convection,
    _ginzburg_landau,
    _gray_scott,
    _heat,
    _heat_tasks,
    _kdv,
    _kuramoto_sivashinsky,
    _navier_stokes,
    _poisson,
    _poisson_blocks,
    _rayleigh_taylor,
    _reaction,
    _schrodinger,
    _wave,
)
from flowpinn.catalog._allen_cahn import (
    allen_cahn,
    allen_cahn_2d,
    allen_cahn_case1,
    allen_cahn_case2,
)
from flowpinn.catalog._burgers import burgers_1d, burgers_2d
from flowpinn.catalog._cahn_hilliard import cahn_hilliard
from flowpinn.catalog._convection import advection, convection
from flowpinn.catalog._ginzburg_landau import ginzburg_landau
from flowpinn.catalog._gray_scott import gray_scott, gray_scott_2d
from flowpinn.catalog._heat import heat
from flowpinn.catalog._heat_tasks import heat_2d_cg, heat_2d_ms, heat_2d_vc, heat_nd
from flowpinn.catalog._kdv import kdv
from flowpinn.catalog._kuramoto_sivashinsky import kuramoto_sivashinsky
from flowpinn.catalog._navier_stokes import cavity, ns_2d_c, ns_2d_cg
from flowpinn.catalog._poisson import poisson_2d_c, poisson_2d_cg, poisson_3d_cg, poisson_nd
from flowpinn.catalog._poisson_blocks import poisson_2d_ms
from flowpinn.catalog._rayleigh_taylor import rayleigh_taylor
from flowpinn.catalog._reaction import reaction
from flowpinn.catalog._schrodinger import schrodinger
from flowpinn.catalog._wave import wave, wave_1d_c, wave_2d_cg

_EQUATIONS = (
    _convection,
    _reaction,
    _wave,
    _heat,
    _heat_tasks,
    _allen_cahn,
    _cahn_hilliard,
    _kuramoto_sivashinsky,
    _gray_scott,
    _schrodinger,
    _kdv,
    _ginzburg_landau,
    _burgers,
    _poisson,
    _poisson_blocks,
    _navier_stokes,
    _rayleigh_taylor,
)

ENTRIES = MappingProxyType({entry.name: entry for file in _EQUATIONS for entry in file.ENTRIES})
"""Each problem by name, with its recipe if it has one."""

__all__ = [
    "ENTRIES",
    "advection",
    "allen_cahn",
    "allen_cahn_2d",
    "allen_cahn_case1",
    "allen_cahn_case2",
    "burgers_1d",
    "burgers_2d",
    "cahn_hilliard",
    "cavity",
    "convection",
    "ginzburg_landau",
    "gray_scott",
    "gray_scott_2d",
    "heat",
    "heat_2d_cg",
    "heat_2d_ms",
    "heat_2d_vc",
    "heat_nd",
    "kdv",
    "kuramoto_sivashinsky",
    "ns_2d_c",
    "ns_2d_cg",
    "poisson_2d_c",
    "poisson_2d_cg",
    "poisson_2d_ms",
    "poisson_3d_cg",
    "poisson_nd",
    "rayleigh_taylor",
    "reaction",
    "schrodinger",
    "wave",
    "wave_1d_c",
    "wave_2d_cg",
]
