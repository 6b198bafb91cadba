"""Figures of a solution. Each function draws on the Axes it is given, or on new ones."""

from flowpinn.plot.fields import field, slices, snapshots, std
from flowpinn.plot.patches import cells
from flowpinn.plot.training import history
from flowpinn.plot.uncertainty import unknown

__all__ = ["cells", "field", "history", "slices", "snapshots", "std", "unknown"]
