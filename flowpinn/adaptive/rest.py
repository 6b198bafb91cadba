"""The state from which a steady problem is turned up, if it cannot be solved in one stride."""

import torch

from flowpinn.adaptive.setting import Setting
from flowpinn.patches.probes import Piecewise
from flowpinn.problem.given import given_values

_KEPT = 1e-3  # of the way back to the first guess, so that a field keeps the sign of that


def at_rest(setting: Setting, guess: Piecewise) -> Piecewise:
    """A flat guess, with each field at the value that most of its walls have, if there is one.

    The mean of a cavity's walls is a wind through it, which is harder to solve for than its lid.
    """
    if len(guess.cells) > 1 or guess.heads[..., 1:].any():
        return guess
    heads, samples = guess.heads.clone(), setting.samples.by_constraint
    givens = [g for g in given_values(setting.layout.problem.constraints) if not any(g.index)]
    for field in {given.field for given in givens}:
        own = [given for given in givens if given.field == field and given.value.is_fixed]
        # Each piece of the boundary has as much say.
        by_piece = [
            given.value.at(points)[torch.linspace(0, len(points) - 1, 64).long()]
            for given in own
            for points in [samples[given.constraint].points] * len(given.constraint.region)
        ]
        values = torch.cat(by_piece) if by_piece else heads[0, field, :1]
        if 2 * (values == (usual := values.median())).sum() > len(values):
            heads[0, field, 0] = torch.lerp(usual.to(heads), heads[0, field, 0], _KEPT)
    return guess._replace(heads=heads)
