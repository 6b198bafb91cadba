"""How much the data count in each fit.

At first they lead, since the equations are only as good as the guesses in them. Then noisy data
yield, step by step, until the equations hold as if they were exact and no longer bend to the noise.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.adaptive.newton import Fit
from flowpinn.patches.judging import data_weight
from flowpinn.problem import Observed, Problem
from flowpinn.transfer import to_device
from flowpinn.verdict.readings import noise_in

_LEAD = 10.0


class Misfits(NamedTuple):
    """The misfits of a fit to its data.

    Attributes:
        noises, rests: by term, the deviation of the noise and of what that does not explain.
        unexplained: the largest of the rests, over its term's scale.
        findings: `(cells,)`, each cell's part of the rests, in the same units.
    """

    noises: dict[str, float]
    rests: dict[str, float]
    unexplained: float
    findings: Tensor

    @staticmethod
    def of(fit: Fit, sizes: Tensor) -> "Misfits":
        collocation = fit.linear.collocation
        scales = _scales(collocation.mesh.layout.problem, sizes)
        sites = [site for site in collocation.sites if isinstance(site.constraint, Observed)]
        noises, rests, findings = {}, {}, sizes.new_zeros(collocation.shape[0])
        for site, state in zip(sites, collocation.states(fit.vector, sites), strict=True):
            assert isinstance(site.constraint, Observed)
            owners = to_device(site.probe.cells, findings, torch.long)
            for term, misfits in site.constraint.residuals(state).items():
                found = noises[term], rests[term] = noise_in(
                    site.constraint, term, site.sample, misfits, scales[term]
                )
                share = (found[1] / scales[term]) ** 2 / max(found[0] ** 2 + found[1] ** 2, 1e-300)
                squares = torch.zeros_like(findings).index_add_(0, owners, share * misfits.square())
                findings = findings.maximum(
                    squares / owners.bincount(minlength=len(findings)).clamp(min=1)
                )
        unexplained = max((rests[term] / scales[term] for term in rests), default=0.0)
        return Misfits(noises, rests, unexplained, findings.sqrt())


def data_weights(
    problem: Problem, sizes: Tensor, noises: Mapping[str, float] | None, pull: float
) -> dict[str, float]:
    """Each term's weight, at which its noise counts as `pull`. Until that is known, data lead."""
    scales = _scales(problem, sizes)
    return {
        term: _LEAD * data_weight(observed, term, scales[term], 0)
        if noises is None
        else data_weight(observed, term, scales[term], noises[term], pull)
        for observed in problem.observed
        for term in observed.series
    }


def bending(
    problem: Problem, sizes: Tensor, noises: Mapping[str, float], weights: Mapping[str, float]
) -> float:
    """The residual that noise of these weights causes in the equations, and that no cell can cure."""
    scales = _scales(problem, sizes)
    return max((w * noises[t] * min(w * scales[t], 1) for t, w in weights.items()), default=0.0)


def _scales(problem: Problem, sizes: Tensor) -> dict[str, float]:
    """What each observed quantity would be off by, if its field were off by its size."""
    rates, by_field = 1 / problem.domain.half_widths, sizes.tolist()
    return {
        term: by_field[series.symbol.field]
        * (rates ** torch.tensor(series.symbol.indices)).prod(dim=1).sum().item()
        for observed in problem.observed
        for term, series in observed.series.items()
    }
