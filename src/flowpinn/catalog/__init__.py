"""Benchmark problems. Each function returns a `Problem` with its reference."""

from types import MappingProxyType

from flowpinn.catalog.convection import ENTRY as _CONVECTION
from flowpinn.catalog.convection import convection
from flowpinn.catalog.heat import ENTRY as _HEAT
from flowpinn.catalog.heat import heat
from flowpinn.catalog.reaction import ENTRY as _REACTION
from flowpinn.catalog.reaction import reaction
from flowpinn.catalog.wave import ENTRY as _WAVE
from flowpinn.catalog.wave import wave

ENTRIES = MappingProxyType({entry.name: entry for entry in (_CONVECTION, _REACTION, _WAVE, _HEAT)})
"""Each problem with its tuned recipe, by name."""

__all__ = ["ENTRIES", "convection", "heat", "reaction", "wave"]
