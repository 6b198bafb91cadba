"""The check that a problem is an eigenvalue problem, A u = λᵖ B u, and its power p."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from flowpinn.arguments import one_of
from flowpinn.errors import ProblemError
from flowpinn.geometry import TIME
from flowpinn.geometry.solids.charts import Array
from flowpinn.problem.constraints import Constraint
from flowpinn.problem.problem import Problem
from flowpinn.problem.scales import unknown_scales
from flowpinn.problem.trial import trial_state

_POINTS = 64
_POWERS = (1, 2, 4)  # as for an energy, a frequency, and the wavenumber of a beam
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Pencil:
    """How the unknown `name` enters: only as θ = λᵖ, for p = `power`, and linearly in that.

    `scale` is a change of λ that matters.
    """

    name: str
    guess: float
    power: int
    scale: float

    @staticmethod
    @torch.no_grad()
    def of(problem: Problem, name: str) -> "Pencil":
        if len(problem.scalars) != 1 or problem.soft or problem.vocabulary.substituted:
            raise ProblemError(
                "An eigenvalue problem has one unknown, as in unknowns={'lam': fp.Unknown(10.0)}, "
                "and no data, point source or positive field."
            )
        if swept := set(problem.axes) - {*problem.domain.space_axes, TIME}:
            raise ProblemError(
                f"An eigenvalue is one number, but would depend on the parameter {min(swept)}. "
                "Call eigenmodes for each value of that."
            )
        guess = problem.scalars[one_of("The eigenvalue", name, problem.unknowns)].guess
        scale = unknown_scales(problem, problem.scales).item()
        values = math.copysign(abs(guess) + scale, guess) * np.array([0.7, 1.1, 1.9, 3.7])
        found = torch.cat([_linear(c, problem, values) for c in problem.constraints], dim=1)
        changes, floors = found[1:] - found[0], _ROUNDING * found.abs().amax(dim=0)
        for power in _POWERS:
            steps = torch.from_numpy(values[1:] ** power - values[0] ** power)[:, None]
            if ((changes - steps / steps[-1] * changes[-1]).abs() <= floors).all():
                return Pencil(name, guess, power, scale)
        raise ProblemError(
            f"The conditions must be linear in {name}, or in its square or its fourth power. "
            "For a quadratic problem, make the unknown times a field a field of its own."
        )

    def theta(self, values: Array | float) -> Array:
        return np.asarray(values) ** self.power

    def values(self, thetas: Array | float) -> Array:
        """Of two roots, the one with the sign of the guess. A negative θ keeps its own."""
        roots = np.sign(thetas) * np.abs(thetas) ** (1 / self.power)
        return roots * (-1 if self.power > 1 and self.guess < 0 else 1)


def _linear(constraint: Constraint, problem: Problem, values: Array) -> Tensor:
    """Its residuals `(values, N)` on made-up fields, once they have proved linear in those."""
    trial = trial_state(constraint, len(problem.fields), _POINTS)

    def at(factor: float, value: float) -> Tensor:
        state = replace(trial, stack=factor * trial.stack, unknowns=trial.stack.new_tensor([value]))
        return torch.cat([*constraint.residuals(state).values()])

    found = torch.stack([at(1, value) for value in values])
    if at(0, values[0]).any():
        raise ProblemError(
            f"Condition {constraint.name!r} does not hold for fields that are zero, as it must in "
            "an eigenvalue problem. Remove any source or normalisation: each mode gets a norm of 1."
        )
    if not torch.allclose(at(-2, values[0]), -2 * found[0], _ROUNDING, 0):
        raise ProblemError(
            f"Condition {constraint.name!r} is not linear in the fields. Linearise it, or find one "
            "mode with fp.solve, from a guess and with an fp.Integral for its norm."
        )
    return found
