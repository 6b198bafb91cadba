"""The solve of patches: fit, estimate, mark and split, over the whole domain or slab by slab."""

from flowpinn.adaptive.adapt import Options, adapt
from flowpinn.adaptive.eigenmodes import find_modes

__all__ = ["Options", "adapt", "find_modes"]
