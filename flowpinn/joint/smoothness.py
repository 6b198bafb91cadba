"""How smooth an unknown function is, by the evidence of the data (MacKay, 1992).

Its cosines have independent normal coefficients, whose variances are a² times the spectrum of a
Matérn process of length ℓ and order ν. The data give each (a, ℓ, ν) of a grid a marginal
likelihood. The variances are averaged under that, so that doubt about the smoothness widens the
band, where the likeliest alone would be too sure.
"""

import math
from itertools import product

import torch
from torch import Tensor

from flowpinn.joint.gaussian import Gaussian
from flowpinn.problem.series import HALF_WAVES, frequencies

_ORDERS = (1.5, 3.5, math.inf)  # from a function with one derivative to an analytic one
_LENGTHS, _LONGEST = 10, 2.5  # in half spans; over a longer one, the straight lines do as well
_SHORTEST = 3.0  # over the number of half waves: the cosines could not follow a shorter length
_AMPLITUDES = -5.0, 2.0, 57  # as powers of ten of the function's scale
_FIRST = 1.0, 3.5  # the length and the order before the data have had their say
_FAINTEST = 1e-12  # of that scale; a coefficient that may be no larger is as good as zero


def first_deviations(arguments: int) -> Tensor:
    """Those of the cosines' coefficients, over the function's scale."""
    return _spectrum(arguments, *_FIRST).sqrt()


def likely_deviations(arguments: int, known: Gaussian, scale: float) -> Tensor:
    """The same, from what the data say of those coefficients."""
    root, target = known.rows[:, :-1] * scale, known.rows[:, -1]
    shortest = math.log10(_SHORTEST / HALF_WAVES[arguments])
    lengths = torch.logspace(shortest, math.log10(_LONGEST), _LENGTHS).tolist()
    spectra = torch.stack([_spectrum(arguments, *each) for each in product(lengths, _ORDERS)])
    squares = torch.logspace(*_AMPLITUDES, dtype=torch.float64).square()
    basis, values, _ = torch.linalg.svd(root * spectra.sqrt()[:, None])
    totals = 1 + squares[:, None, None] * values.square()
    evidence = -(totals.log() + (target @ basis).square() / totals).sum(dim=2) / 2
    shares = evidence.flatten().softmax(dim=0).view_as(evidence)
    return (squares @ shares @ spectra).sqrt().clamp(min=_FAINTEST)


def _spectrum(arguments: int, length: float, order: float) -> Tensor:
    """The variances, which sum to 1."""
    rates = frequencies(arguments)
    squares = (length * rates).square().sum(dim=1)
    density = (
        (-squares / 2).exp()
        if order == math.inf
        else (1 + squares / (2 * order)) ** -(order + arguments / 2)
    )
    density = density / 2 ** (rates == 0).sum(dim=1)  # a constant has twice a cosine's square
    return density / density.sum()
