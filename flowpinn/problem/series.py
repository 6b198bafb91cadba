"""The series in which an unknown function is sought: straight lines, and cosines.

The arguments ξ run from -1 to 1 where the function is used. The cosines are those of an interval
`REACH` times as wide, so they impose nothing at the ends, and follow a smooth function to rounding.
With independent coefficients they are a stationary Gaussian process (Solin and Särkkä, 2020).
"""

import math
from functools import cache
from itertools import product
from typing import Any

import torch
from torch import Tensor

from flowpinn.derivatives import MultiIndex

REACH = 2.0
# By the number of arguments, the half waves over the wide interval. Each term is a dense column of
# the Jacobian, and these are 49 and 218.
HALF_WAVES = {1: 48, 2: 16}


@cache
def frequencies(count: int) -> Tensor:
    """Those of each cosine along each of so many arguments, in radians per unit of ξ."""
    most = HALF_WAVES[count]
    waves = (each for each in product(range(most + 1), repeat=count) if any(each))
    kept = sorted((each for each in waves if math.hypot(*each) <= most), key=sum)
    with torch.inference_mode(False):
        return torch.tensor(kept, dtype=torch.float64, device="cpu") * math.pi / (2 * REACH)


def terms(places: Tensor, index: MultiIndex) -> Tensor:
    """That derivative of each term at `(N, arguments)`. Lines come first, and all have mean 0."""
    rates, waves = frequencies(len(index)).to(places), places.new_ones(())
    for column, rate, order in zip(places.T, rates.T, index, strict=True):
        waves = waves * rate**order * (rate * (column[:, None] + REACH) + order * math.pi / 2).cos()
    if any(index):
        slopes = places.new_tensor([order == sum(index) == 1 for order in index])
        return torch.cat([slopes.expand_as(places), waves], dim=1)
    means = ((rates * REACH).cos() * (rates / math.pi).sinc()).prod(dim=1)
    return torch.cat([places, waves - means], dim=1)


class SeriesSum(torch.autograd.Function):
    """A derivative of the sum of those terms, whose own derivatives are such sums again.

    Autograd through the terms would keep a tensor `(N, terms)` for each unknown's column.
    """

    @staticmethod
    def forward(ctx: Any, places: Tensor, coefficients: Tensor, index: MultiIndex) -> Tensor:
        ctx.save_for_backward(places, coefficients)
        ctx.index, ctx.terms = index, terms(places, index)
        return ctx.terms @ coefficients

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        by_places = None
        if ctx.needs_input_grad[0]:
            raised = (
                tuple(order + (at == axis) for at, order in enumerate(ctx.index))
                for axis in range(len(ctx.index))
            )
            slopes = [SeriesSum.apply(*ctx.saved_tensors, index) for index in raised]
            by_places = gradient[:, None] * torch.stack(slopes, dim=1)
        return by_places, gradient @ ctx.terms if ctx.needs_input_grad[1] else None, None
