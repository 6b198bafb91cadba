"""What the data of one solved experiment say of its unknowns, whatever its prior was."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from flowpinn.joint.gaussian import Gaussian
from flowpinn.objective import Network
from flowpinn.problem.prior import LEAST_NOISE
from flowpinn.problem.unknown import freed, freed_slopes
from flowpinn.solution import Solution
from flowpinn.solution.evaluation import Evaluator
from flowpinn.solution.propagation import effects
from flowpinn.verdict.readings import noise_in


class Likelihood(NamedTuple):
    """A Gaussian in some `freed` unknowns, with the `values` and `noises` that it rests on."""

    gaussian: Gaussian
    values: Tensor
    noises: dict[str, float]


@torch.no_grad()
def likelihood(solution: Solution, names: Sequence[str]) -> Likelihood | None:
    """That of these scalars, with all else fitted to them. None if the solve got nowhere.

    If the variations of the scalars are D and those of the misfits r are Z, a change δ of the
    scalars gives the misfits r + Z D⁺ δ.
    """
    problem, scalars = solution.problem, solution.scalars
    if (variations := solution.verdict.variations) is None:
        return None
    evaluator = Evaluator(problem, Network(solution.model), scalars)
    count, noises, blocks = len(scalars), {}, []
    for observed in problem.observed:
        rows = observed.condensed(evaluator.misfits).to(evaluator.network.like)
        moves = torch.cat([*effects(evaluator, variations, observed, rows)], dim=1)[..., :count]
        for (term, misfit), own in zip(
            evaluator.misfits(observed, rows).items(), moves, strict=True
        ):
            noise = math.hypot(*noise_in(observed, term, rows, misfit, math.inf))
            noise = max(noise, LEAST_NOISE * observed.series[term].spread)
            noises[term] = noise * observed.crowding**0.5
            blocks.append(torch.cat([own, -misfit.cpu().double()[:, None]], dim=1) / noise)
    moves, targets = torch.cat(blocks).tensor_split([-1], dim=1)
    chosen = variations.unknowns[problem.scalar_indices(names), :count]
    unknowns = [problem.scalars[name] for name in names]
    found = chosen.new_tensor([scalars[name] for name in names])
    values, chosen = freed(unknowns, found), chosen * freed_slopes(unknowns, found)[:, None]
    sizes = chosen.norm(dim=1).clamp(min=1e-300)
    basis, triangle = torch.linalg.qr((chosen / sizes[:, None]).T)
    slopes = (
        torch.linalg.solve_triangular(triangle.T, moves @ basis, upper=False, left=False) / sizes
    )
    gaussian = Gaussian(torch.cat([slopes, targets + slopes @ values[:, None]], dim=1))
    if not gaussian.rows.isfinite().all():
        return None
    return Likelihood(gaussian.marginal(range(len(names))), values, noises)
