"""Benchmark problems. Each function returns a `Problem` with its reference."""

from types import MappingProxyType

from flowpinn.catalog import (
    _allen_cahn,
    _cahn_hilliard,
    _convection,
    _gray_scott,
    _heat,
    _kuramoto_sivashinsky,
    _reaction,
    _schrodinger,
    _wave,
)
from flowpinn.catalog._allen_cahn import allen_cahn_2d, allen_cahn_case1, allen_cahn_case2
from flowpinn.catalog._cahn_hilliard import cahn_hilliard
from flowpinn.catalog._convection import advection, convection
from flowpinn.catalog._gray_scott import gray_scott
from flowpinn.catalog._heat import heat
from flowpinn.catalog._kuramoto_sivashinsky import kuramoto_sivashinsky
from flowpinn.catalog._reaction import reaction
from flowpinn.catalog._schrodinger import schrodinger
from flowpinn.catalog._wave import wave

_EQUATIONS = (
    _convection,
    _reaction,
    _wave,
    _heat,
    _allen_cahn,
    _cahn_hilliard,
    _kuramoto_sivashinsky,
    _gray_scott,
    _schrodinger,
)

ENTRIES = MappingProxyType({entry.name: entry for file in _EQUATIONS for entry in file.ENTRIES})
"""Each problem with its tuned recipe, by name."""

__all__ = [
    "ENTRIES",
    "advection",
    "allen_cahn_2d",
    "allen_cahn_case1",
    "allen_cahn_case2",
    "cahn_hilliard",
    "convection",
    "gray_scott",
    "heat",
    "kuramoto_sivashinsky",
    "reaction",
    "schrodinger",
    "wave",
]
