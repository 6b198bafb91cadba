"""Widening a residual network without changing its function."""

import torch

from flowpinn.models.layers import Linear
from flowpinn.models.model import Model


@torch.no_grad()
def grown(narrow: Model, wide: Model) -> Model:
    """Make a new, wider model compute what the narrow one does, in place.

    Its first units become the narrow model's. The others, at twice the usual frequencies, feed none
    of those until training finds a use for them.
    """
    wide.to(next(narrow.parameters()))
    next(layer for layer in wide.encoder.modules() if isinstance(layer, Linear)).weight.mul_(2)
    for small, large in zip(narrow.parameters(), wide.parameters(), strict=True):
        large[: len(small)] = 0
        large[tuple(map(slice, small.shape))] = small
    wide.embedding, wide.output = narrow.embedding, narrow.output
    return wide
