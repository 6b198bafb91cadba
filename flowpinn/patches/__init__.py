"""Fields on cells: their geometry, their least-squares problem, its factor and their verdict."""

from flowpinn.patches.model import Patches, obstacle_to_patches, suit_patches

__all__ = ["Patches", "obstacle_to_patches", "suit_patches"]
