"""How much the data, a cost and a prior count beside the equations.

Noise must not bend the equations, so data should count for little. But the cells leave an error τ,
and data that count for less are lost in it. At a weight w, a misfit m bends the
equations by w² m, and the unknowns hardly move once w is under τ. So w follows √(τ / m): exact data
count in full, and under noise both faults vanish as the cells are refined. A cost is such a misfit.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from flowpinn.geometry.solids.charts import Array
from flowpinn.patches.mesh import Mesh
from flowpinn.patches.scaling import smallness
from flowpinn.problem import Problem
from flowpinn.problem.prior import LEAST_NOISE, PRIOR

_MARGIN = 0.3  # keeps the bending under the cells' error, so that refinement does not chase it
_OVER_ERROR, _MOST_LEVEL = 3.0, 0.3  # while the cells are rough, so that the unknowns can move
_LEAST_LEVEL = 1e-6  # at a lower one, the data would be lost in rounding
_MOST_TRUST = 1e3  # by which a clean series may outweigh a noisy one
_SUPPOSED_MISFIT = 1e-2  # of the data's scales, against which a prior is weighed at first


def level_for(mesh: Mesh, errors: Array, misfit: float) -> float:
    """The weight w of data over their scale, for these relative errors of the cells and misfit."""
    error = float(
        np.linalg.norm(errors * smallness(torch.from_numpy(mesh.cells.frames.halves)).numpy())
    )
    level = _MARGIN * min(error / misfit, 1) ** 0.5 if misfit else _MARGIN
    return min(max(level, _OVER_ERROR * error, _LEAST_LEVEL), _MOST_LEVEL)


def data_weights(
    problem: Problem, sizes: Tensor, misfits: Mapping[str, float], level: float
) -> dict[str, float]:
    """The weight of each row of a term, in the user's units. The noisiest term gets the `level`.

    A row's weight is inverse to its misfit, as in a maximum likelihood, and 0 stands for unknown.
    The user's own weights rank the data among themselves, and not against the equations.
    """
    scales = term_scales(problem, sizes)
    shares = {term: misfits.get(term, 0) / scale for term, scale in scales.items()}
    largest = max(shares.values(), default=0)
    trusts = {
        t: largest / max(s, largest / _MOST_TRUST) if largest else 1 for t, s in shares.items()
    }
    stated = {t: series.weight for o in problem.observed for t, series in o.series.items()}
    heaviest, rows = max(stated.values()), sum(o.draw_size(0) for o in problem.observed)
    weights = {
        term: (weight / heaviest) ** 0.5 * min(level * trusts[term], max(level, 1)) / scales[term]
        for term, weight in stated.items()
    }
    weights[PRIOR] = level * max(largest or _SUPPOSED_MISFIT, LEAST_NOISE)
    return {term: weight / rows**0.5 for term, weight in weights.items()}


def term_scales(problem: Problem, sizes: Tensor) -> dict[str, float]:
    """What each observed quantity would be off by, if its field were off by its size."""
    rates, by_field, scales = 1 / problem.domain.half_widths, sizes.tolist(), {}
    for observed in problem.observed:
        for term, series in observed.series.items():
            if (symbol := series.symbol) is None:  # a formula, whose own values must tell
                scales[term] = series.spread
            else:
                gain = (rates ** torch.tensor(symbol.indices)).prod(dim=1).sum().item()
                scales[term] = gain * by_field[symbol.field]
    return scales
