"""Published combinations of a network, a weighting rule and a schedule."""

from typing import TypedDict

from torch import nn

from flowpinn.arguments import whole_number
from flowpinn.geometry import START, Stream, random_stream
from flowpinn.methods.gated import ModifiedMLP
from flowpinn.methods.parts import Harmonics, glorot
from flowpinn.methods.plain import PINN
from flowpinn.problem import Problem
from flowpinn.training import Adam, Causal, ResidualAttention, Stage
from flowpinn.training.weighting import Weighting

_MODES = 10
_INITIAL_WEIGHT = 100
_INITIAL_POINTS = 512


class Recipe(TypedDict):
    """Arguments for `fp.solve(problem, **recipe)`."""

    model: nn.Module
    stages: list[Stage]
    weights: dict[str, float]


def causal_training(
    problem: Problem, *, steps: int = 300_000, width: int = 128, points: int = 25_600, seed: int = 0
) -> Recipe:
    """Build the arguments of `fp.solve(problem, **recipe)` for causal training.

    It is the Allen-Cahn set-up of Wang, Sankaran and Perdikaris, arXiv:2203.07404: four tanh layers
    on ten harmonics, with `fp.Causal` weights for each time of a fixed grid. They have ε = 100 for
    100 times; ε is scaled here so that a time's weight does not depend on how many there are. See
    `fp.Causal` for their patent notice.

    Args:
        problem: the problem that it is for.
        steps: the number of Adam steps. Their rate starts at 1e-3, and falls by a tenth in every
            5,000.
        width: the number of units in each hidden layer.
        points: the number of points for each equation.
        seed: decides the first weights.

    Returns:
        A dict with the `model`, the `stages` and the `weights`, which count initial values
        100-fold.
    """
    inputs = Harmonics(problem, _MODES, constant=True)
    model = PINN(problem, width=width, depth=4, embedding=inputs)
    glorot(model, random_stream(Stream.FLOW, seed), normal=True, bias=0)
    times = round(whole_number("points", points) ** (1 / len(problem.axes)))
    return _recipe(problem, model, Causal(100 * 100 / times, times), "grid", steps, points)


def enhanced_rba(
    problem: Problem, *, steps: int = 300_000, width: int = 128, points: int = 25_600, seed: int = 0
) -> Recipe:
    """Build the arguments of `fp.solve(problem, **recipe)` for residual-based attention.

    It is the Allen-Cahn set-up of Anagnostopoulos et al. (2024), doi:10.1016/j.cma.2024.116805: a
    `ModifiedMLP` on ten harmonics, with `fp.ResidualAttention` on fixed points. It has their
    optional start, in which the first step sets the weights in full.

    Args:
        problem: the problem that it is for.
        steps: the number of Adam steps. Their rate starts at 1e-3, and falls by a tenth in every
            5,000.
        width: the number of units in each hidden layer.
        points: the number of points for each equation.
        seed: decides the first weights.

    Returns:
        A dict with the `model`, the `stages` and the `weights`, which count initial values
        100-fold.
    """
    model = ModifiedMLP(problem, width=width, modes=_MODES, seed=seed)
    return _recipe(problem, model, ResidualAttention(), "latin", steps, points)


def _recipe(
    problem: Problem, model: nn.Module, rule: Weighting, sampler: str, steps: int, points: int
) -> Recipe:
    """Both take Adam from 1e-3, which falls by a tenth in 5,000 steps, and a heavy soft start."""
    stage = Adam(
        steps,
        final_lr=1e-3 * 0.9 ** (whole_number("steps", steps, most=10**7) / 5000),
        points=points,
        boundary_points=_INITIAL_POINTS,
        sampler=sampler,
        resample_every=None,
        weighting=rule,
    )
    starts = [c.name for c in problem.constraints if c.region == (START,)]
    return Recipe(model=model, stages=[stage], weights=dict.fromkeys(starts, _INITIAL_WEIGHT))
