"""The solve of patches: fit, estimate, mark and split, over the whole domain or slab by slab."""

from flowpinn.adaptive.adapt import Options, adapt

__all__ = ["Options", "adapt"]
