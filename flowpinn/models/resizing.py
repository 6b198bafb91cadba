"""Changing the size or the frequencies of a residual network."""

import torch

from flowpinn.models.layers import Linear
from flowpinn.models.model import Model


@torch.no_grad()
def quickened(model: Model, factor: float) -> Model:
    """Multiply the frequencies of a new model's first layer, in place."""
    first = next(layer for layer in model.encoder.modules() if isinstance(layer, Linear))
    first.weight.mul_(factor)
    return model


@torch.no_grad()
def grown(narrow: Model, wide: Model) -> Model:
    """Make a new, wider model compute what the narrow one does, in place.

    Its first units become the narrow model's. The others, at twice the usual frequencies, feed none
    of those until training finds a use for them.
    """
    quickened(wide.to(next(narrow.parameters())), 2)
    for small, large in zip(narrow.parameters(), wide.parameters(), strict=True):
        large[: len(small)] = 0
        large[tuple(map(slice, small.shape))] = small
    wide.embedding, wide.output = narrow.embedding, narrow.output
    return wide
