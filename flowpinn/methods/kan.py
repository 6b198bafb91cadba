"""A Kolmogorov-Arnold network on fixed knots."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from flowpinn.geometry import Stream, random_stream
from flowpinn.methods.parts import check_size
from flowpinn.problem import Problem

_INTERVALS = 5  # between -1 and 1
_SPACING = 2 / _INTERVALS
_SPLINES = _INTERVALS + 3


class KAN(nn.Module):
    """A Kolmogorov-Arnold network, whose edges are trained splines.

    Each layer is y_o = b_o + Σ_i [α_oi silu(x_i) + β_oi Σ_m c_oim B_m(x_i)], where the B_m are the
    eight cubic B-splines on the knots -2.2, -1.8, …, 2.2. Inputs are not scaled, so beyond those
    knots only silu acts. Liu et al., arXiv:2404.19756.

    Args:
        problem: the problem that it is for, whose derivatives must be of second order at most.
        widths: the number of units in each hidden layer.
        seed: decides the first weights.
    """

    def __init__(self, problem: Problem, *, widths: Sequence[int] = (5, 5), seed: int = 0) -> None:
        super().__init__()
        if not isinstance(widths, Sequence) or not widths:
            raise TypeError(f"widths must list the hidden layers, as in (5, 5), not {widths!r}.")
        for width in widths:
            check_size(width, len(widths))
        if (
            order := max(constraint.derivative_set.order for constraint in problem.constraints)
        ) > 2:
            raise ValueError(
                f"Cubic splines have two continuous derivatives, but the problem needs {order}. "
                "Use a smooth model, such as fp.ResPINN."
            )
        rng = random_stream(Stream.FLOW, seed)
        sizes = pairwise([len(problem.axes), *widths, len(problem.fields)])
        self.layers = nn.Sequential(*(_Layer(inputs, outputs, rng) for inputs, outputs in sizes))

    def forward(self, points: Tensor) -> Tensor:
        """The fields `(N, fields)` at points `(N, axes)`."""
        return self.layers(points)


def splines(x: Tensor) -> Tensor:
    """B_m(x) = [(2 - d)₊³ - 4 (1 - d)₊³] / 6 on a new last axis, at d knots from its centre."""
    centres = torch.arange(_SPLINES, dtype=x.dtype, device=x.device) - (_SPLINES - 1) / 2
    offset = x[..., None] / _SPACING - centres
    distance = torch.where(offset < 0, -offset, offset)  # abs would hide B'' at a centre
    return ((2 - distance).relu() ** 3 - 4 * (1 - distance).relu() ** 3) / 6


class _Layer(nn.Module):
    """One layer of a KAN, with a spline from each input to each output."""

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator) -> None:
        super().__init__()
        spread = 0.25 * (2 * rng.normal(size=(outputs, inputs)) - 1)
        self.alpha = nn.Parameter(torch.from_numpy(inputs**-0.5 + spread))
        self.beta = nn.Parameter(torch.ones_like(self.alpha))
        knots = torch.linspace(-1, 1, _INTERVALS + 1, dtype=torch.float64)
        noise = torch.from_numpy(rng.uniform(-0.01, 0.01, (outputs, inputs, len(knots))))
        self.coefficients = nn.Parameter(noise @ splines(knots).pinverse().T)
        self.bias = nn.Parameter(torch.zeros(outputs, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        weights = (self.beta[..., None] * self.coefficients).flatten(1)
        curves = functional.linear(splines(x).flatten(1), weights)
        # torch.func cannot take every derivative of torch's own silu.
        return curves + functional.linear(x * x.sigmoid(), self.alpha, self.bias)
